//! The streams on which service kernels run.

use std::ffi::CStr;
use std::slice;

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
use symheap_core::{Error, Result};

use super::driver::{Context, SecondContext, call};
use super::embedded::Modules;
use super::resources::{Resources, Stream};
use super::{Cuda, window};
use crate::kernels::Words;
use crate::runtime::HostMemory;
use crate::service::{self, Backend};
use crate::state::{SERVICE_THREADS, Service};

const KERNEL: &CStr = c"symheap_serve_inbox";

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
            // As in NVSHMEM, order for the GPU's own kernels is enough. A flush may need the lock.
            _ if ordering >= TO_OWNER as i32 => Self::Needless,
            true => Self::ByDriver,
            false => Self::Impossible,
        })
    }
}

/// A stream of one context, with the kernel loaded there.
pub struct ServiceStream {
    context: Context,
    modules: Modules,
    stream: Stream,
    _resources: Resources,
}

fn within<T, E: Into<Error>>(
    context: &Context,
    work: impl FnOnce() -> Result<T, E>,
) -> Result<T, String> {
    context.enter(work).map_err(|error| error.to_string())
}

impl ServiceStream {
    /// The context is current.
    pub fn open(context: Context) -> Result<Self> {
        let resources = Resources::new(context);
        let modules = Modules::load(&context, &resources, has_kernel)?;
        Ok(Self { context, modules, stream: resources.stream()?, _resources: resources })
    }
}

/// Whether that PTX is the service kernel's.
pub fn has_kernel(ptx: &str) -> bool {
    ptx.contains(&*KERNEL.to_string_lossy())
}

impl service::Stream for ServiceStream {
    fn launch(&self, service: &Service, blocks: u32) -> Result<(), String> {
        let argument = bytemuck::cast_slice(Service::words(slice::from_ref(service)));
        let launch =
            || self.modules.launch(KERNEL, argument, blocks, SERVICE_THREADS, self.stream.0);
        within(&self.context, launch)
    }

    fn is_idle(&self) -> Result<bool, String> {
        within(&self.context, || self.stream.is_idle())
    }
}

/// The stream drops before its context.
struct InSecondContext(
    ServiceStream,
    #[expect(dead_code, reason = "it is only kept")] SecondContext,
);

impl service::Stream for InSecondContext {
    fn launch(&self, service: &Service, blocks: u32) -> Result<(), String> {
        self.0.launch(service, blocks)
    }

    fn is_idle(&self) -> Result<bool, String> {
        self.0.is_idle()
    }
}

impl Backend for Cuda {
    fn stream(&self) -> &dyn service::Stream {
        &self.service
    }

    fn second_context(&self) -> Result<Box<dyn service::Stream>, String> {
        let second = SecondContext::new(&self.context).map_err(|failure| failure.to_string())?;
        let stream = within(&second.0, || ServiceStream::open(second.0))?;
        Ok(Box::new(InSecondContext(stream, second)))
    }

    /// What `cuMemMap` maps belongs to the GPU, and what `cuMemAlloc` gives to one context.
    fn require_shared(&self, address: usize) -> Result<(), String> {
        window::holds(address).then_some(()).ok_or_else(|| {
            "the memory is not symmetric, so only the program's context may touch it".into()
        })
    }

    fn flush_network_writes(&self) -> Result<(), String> {
        match self.flush {
            Flush::Needless => Ok(()),
            // On PCIe a read cannot pass a write. A coherent CPU reads by another path than the card's.
            _ if self.host_memory != HostMemory::Atomic && self.tables.flush_by_mapping() => Ok(()),
            // SAFETY: the call takes no pointer.
            Flush::ByDriver => within(&self.context, || unsafe {
                call!(cuFlushGPUDirectRDMAWrites(CURRENT_CONTEXT, TO_ALL_DEVICES))
            }),
            Flush::Impossible => Err("this GPU neither orders nor flushes a network card's \
                                      writes; set SYMHEAP_GPU_STAGING=1, so that they are staged"
                .into()),
        }
    }
}
