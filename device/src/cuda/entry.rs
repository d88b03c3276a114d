//! What the rest of the library asks of CUDA: to attach, to launch the kernel behind a call on a
//! stream, to initialize a module that the program has loaded, and to list the GPUs.

use std::ffi::{CStr, c_void};

use symheap_base::{Error, Result, Routine};
use symheap_runtime::Pe;

use super::backend::Cuda;
use super::driver::{self, Context, Device, Module};
use super::embedded::STATE;
use super::gdrcopy;
use crate::gpu;
use crate::inventory::Inventory;
use crate::kernels::{Kernels, second_device};
use crate::state::State;

fn attached(pe: &Pe) -> Option<&Cuda> {
    Kernels::runtimes(pe).next().map(|(cuda, _)| cuda)
}

/// The number of the attached GPU.
pub fn attached_gpu(pe: &Pe) -> Option<i32> {
    attached(pe).map(|cuda| cuda.context.device.0)
}

fn state(pe: &Pe) -> &State {
    Kernels::with_heap(pe).expect("CUDA is attached").state_contents()
}

/// The first call is collective. A later one gives the state to the modules loaded since.
pub fn attach(pe: &Pe, routine: Routine) -> Result<()> {
    let context =
        || Context::current_or_nth(pe.transport.layout().index_on_machine(pe.transport.me()));
    match attached(pe) {
        None if !pe.transport.has_gpu() => gpu::attach(pe, routine, || Cuda::open(context()?)),
        Some(cuda) if cuda.context.is_current_or_none()? => {
            pe.call(routine).in_driver(|| cuda.install_in_program(state(pe)))
        }
        _ => Err(second_device()),
    }
}

/// Puts one of the library's kernels on the program's stream. `grid` is its blocks and their
/// threads.
///
/// # Safety
/// `stream` is a stream of the attached context, and the argument is valid for the kernel.
pub unsafe fn launch(
    pe: &Pe,
    kernel: &CStr,
    argument: &[u8],
    grid: (u32, u32),
    stream: *mut c_void,
) -> Result<()> {
    let cuda = attached(pe).ok_or_else(|| {
        Error::Device("CUDA is not attached; call symheap::attach on every PE first".into())
    })?;
    let kernel = cuda.modules.kernel(kernel, argument)?;
    // SAFETY: the argument has the kernel's size, and the caller vouches for it and for the stream.
    cuda.context.enter(|| unsafe { kernel.launch(argument, grid, stream.cast()) })
}

/// Attaches or detaches a module that the program has loaded through the driver. No constructor
/// registers such a module, and finalize cannot detach it, because it may be gone by then.
pub fn init_module(pe: &Pe, module: &Module, attaches: bool) -> Result<()> {
    let cuda = attached(pe).ok_or_else(|| {
        Error::Device("CUDA is not attached, so no module has been initialized".into())
    })?;
    cuda.context.enter(|| {
        let copy = module.global(STATE).map_err(|failure| {
            Error::Device(format!(
                "{failure}; build the module from sources that include this library's nvshmem.h"
            ))
        })?;
        if copy.bytes() != size_of::<State>() {
            return Err(Error::Device(
                "the module was built with another version's headers; rebuild it with this \
                 library's oshc++"
                    .into(),
            ));
        }
        cuda.install(copy.region(), &State { attached: attaches.into(), ..*state(pe) })
    })
}

pub fn inventory() -> Result<Inventory> {
    let with = if gdrcopy::is_available() { "with" } else { "without" };
    let version = driver::load()?.to_string();
    let describe = |device: Device| {
        let ((name, address), bytes) = (device.name_and_address()?, device.total_memory()?);
        Ok(format!("{name}, {} MiB, at {address}, {with} GDRCopy", bytes >> 20))
    };
    Ok(Inventory {
        version,
        gpus: Device::all()?.into_iter().map(describe).collect::<Result<_>>()?,
    })
}
