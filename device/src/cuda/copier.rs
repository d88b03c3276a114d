//! What the engine asks of the GPU. Nothing here allocates, loads or waits.

use std::ffi::c_void;

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS as FLUSH_OPTIONS,
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING as WRITES_ORDERING,
};
use cudarc::driver::sys::CUflushGPUDirectRDMAWritesOptions::CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST as HOST_CAN_FLUSH;
use cudarc::driver::sys::CUflushGPUDirectRDMAWritesScope::{
    CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES as TO_ALL_DEVICES,
    CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER as TO_OWNER,
};
use cudarc::driver::sys::CUflushGPUDirectRDMAWritesTarget::CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX as CURRENT_CONTEXT;
use symheap::raw::{Error, Result};
use symheap_proxy::gpu::{Copier, Way};

use super::Cuda;
use super::driver::{Context, call};

/// What it takes for kernels to see a network card's writes.
#[derive(Clone, Copy)]
pub enum Flush {
    Needless,
    ByDriver,
    Impossible,
}

impl Flush {
    pub fn of(context: &Context) -> Result<Self> {
        // Orderings and scopes have the same numbers, so that they can be compared.
        let ordering = context.attribute(WRITES_ORDERING)?;
        let can_flush = context.attribute(FLUSH_OPTIONS)? & HOST_CAN_FLUSH as i32 != 0;
        Ok(match can_flush {
            true if ordering < TO_ALL_DEVICES as i32 => Self::ByDriver,
            false if ordering < TO_OWNER as i32 => Self::Impossible,
            _ => Self::Needless,
        })
    }
}

impl Cuda {
    fn for_engine<T, E: Into<Error>>(
        &self,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, String> {
        self.context.enter(work).map_err(|error| error.to_string())
    }

    pub(super) fn launch_service(&self) -> Result<()> {
        self.modules.launch(c"symheap_serve_inbox", &self.state.to_ne_bytes(), 1, 1, self.service.0)
    }
}

impl Copier for Cuda {
    unsafe fn copy(&self, way: Way, dest: usize, source: usize, len: usize) -> Result<(), String> {
        let (to, from, stream) = (dest as u64, source as u64, self.copies.0);
        // SAFETY: by the contract. The host's side is pinned, so the driver returns at once.
        self.for_engine(|| unsafe {
            match way {
                Way::ToGpu => call!(cuMemcpyHtoDAsync_v2(to, source as *const c_void, len, stream)),
                Way::ToHost => call!(cuMemcpyDtoHAsync_v2(dest as *mut c_void, from, len, stream)),
                Way::Within => call!(cuMemcpyDtoDAsync_v2(to, from, len, stream)),
            }
        })
    }

    fn is_idle(&self) -> Result<bool, String> {
        self.for_engine(|| self.copies.is_idle())
    }

    fn serve_inbox(&self) -> Result<(), String> {
        self.for_engine(|| if self.service.is_idle()? { self.launch_service() } else { Ok(()) })
    }

    fn flush_network_writes(&self) -> Result<(), String> {
        match self.flush {
            Flush::Needless => Ok(()),
            // SAFETY: the call takes no pointer.
            Flush::ByDriver => self.for_engine(|| unsafe {
                call!(cuFlushGPUDirectRDMAWrites(CURRENT_CONTEXT, TO_ALL_DEVICES))
            }),
            Flush::Impossible => Err("this GPU neither orders nor flushes a network card's \
                                      writes; set SYMHEAP_GPU_STAGING=1, so that they are staged"
                .into()),
        }
    }
}
