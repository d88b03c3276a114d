//! The streams on which CUDA runs the service kernel, and how a GPU orders a network card's writes.

use std::ffi::CStr;
use std::slice;

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS as FLUSH_OPTIONS,
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING as WRITES_ORDERING,
};
use cudarc::driver::sys::CUflushGPUDirectRDMAWritesOptions::CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST as HOST_CAN_FLUSH;
use cudarc::driver::sys::CUflushGPUDirectRDMAWritesScope::CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER as TO_OWNER;
use symheap_base::Result;

use super::driver::{Context, Device, Resources, Stream};
use super::embedded::Modules;
use crate::memory::Words;
use crate::service::{ServiceLaunch, ServiceQueue};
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
    pub fn of(device: Device) -> Result<Self> {
        // Orderings and scopes have the same numbers, so that they can be compared.
        let ordering = device.attribute(WRITES_ORDERING)?;
        let can_flush = device.attribute(FLUSH_OPTIONS)? & HOST_CAN_FLUSH as i32 != 0;
        Ok(match can_flush {
            // As in NVSHMEM, it is enough that the GPU's own kernels see the writes in order. A
            // flush is best avoided, because it may need the driver's lock.
            _ if ordering >= TO_OWNER as i32 => Self::Needless,
            true => Self::ByDriver,
            false => Self::Impossible,
        })
    }
}

/// A stream of one context, with the service kernel loaded there. Dropping it waits for the stream.
pub struct ServiceStream {
    context: Context,
    modules: Modules,
    stream: Stream,
}

impl ServiceStream {
    /// The context must be current.
    pub fn open(context: &Context) -> Result<Self> {
        let resources = Resources::new(context);
        let modules = Modules::load(context, &resources, has_kernel)?;
        Ok(Self { context: context.clone(), modules, stream: Stream::new(&resources)? })
    }
}

/// Whether that PTX holds the service kernel.
pub fn has_kernel(ptx: &str) -> bool {
    ptx.contains(&*KERNEL.to_string_lossy())
}

impl ServiceQueue for ServiceStream {
    fn launch(&self, launch: &ServiceLaunch) -> Result<(), String> {
        let argument = bytemuck::cast_slice(Service::words(slice::from_ref(launch.argument())));
        let (grid, stream) = ((launch.blocks, SERVICE_THREADS), self.stream.raw());
        let launched = self.modules.kernel(KERNEL, argument).and_then(|kernel| {
            // SAFETY: a `ServiceLaunch` is valid for this kernel, and the stream is this context's.
            self.context.enter(|| unsafe { kernel.launch(argument, grid, stream) })
        });
        launched.map_err(|error| error.to_string())
    }

    fn is_idle(&self) -> Result<bool, String> {
        self.context.enter(|| self.stream.is_idle()).map_err(|error| error.to_string())
    }
}
