//! The CUDA back end: a heap in the GPU's memory, through the driver, which is loaded at run time.
//!
//! A kernel may be waiting for the proxy, and may be blocking the driver. So the proxy uses no stream:
//! it stores through `gdrcopy`'s mappings, or leaves orders for the kernel in `service`.

mod driver;
mod embedded;
mod gdrcopy;
mod heap;
mod idle;
mod loaded;
mod reduce;
pub mod registry;
mod resources;
mod runtime;
mod service;
mod tables;
mod window;

use std::ffi::{CStr, c_void};
use std::sync::OnceLock;

use symheap_core::{Error, Pe, Result, Routine};

use self::driver::Context;
pub use self::driver::has_context;
pub(crate) use self::driver::inventory;
use self::embedded::Modules;
pub use self::loaded::{Loaded, point};
use self::resources::Resources;
use self::runtime::Control;
use self::service::{Flush, ServiceStream};
use self::tables::Tables;
use self::window::Window;
use crate::kernels::{Kernels, Words};
use crate::runtime::HostMemory;
use crate::state::State;
use crate::{gpu, second_device};

struct Cuda {
    context: Context,
    /// Its stream finishes before the inbox, in `resources`, is freed.
    service: ServiceStream,
    resources: Resources,
    control: Control,
    modules: Modules,
    /// These two come after the streams, which finish before they are unmapped.
    heap: OnceLock<Window>,
    tables: Tables,
    state: usize,
    host_memory: HostMemory,
    flush: Flush,
}

fn attached(pe: &Pe) -> Option<&Cuda> {
    Kernels::runtimes(pe).next().map(|(cuda, _)| cuda)
}

/// CUDA is attached.
fn state(pe: &Pe) -> &State {
    Kernels::all(pe).find(|kernels| kernels.has_heap()).expect("CUDA is attached").contents()
}

/// The first call is collective. A later one gives the state to modules loaded since.
pub(crate) fn attach(pe: &Pe, routine: Routine) -> Result<()> {
    let context = || Context::current_or_nth(pe.index_on_machine());
    match attached(pe) {
        None if !pe.has_gpu() => gpu::attach(pe, routine, || Cuda::open(context()?)),
        Some(cuda) if cuda.context.is_current_or_none()? => {
            pe.in_driver(routine, || cuda.install_in_program(state(pe)))
        }
        _ => Err(second_device()),
    }
}

/// Puts one of the library's kernels on the program's stream.
///
/// # Safety
/// `stream` is a stream of the attached context, and the argument is valid for the kernel.
pub unsafe fn launch(
    pe: &Pe,
    kernel: &CStr,
    argument: &[u8],
    (blocks, threads): (u32, u32),
    stream: *mut c_void,
) -> Result<()> {
    let cuda = attached(pe).ok_or_else(|| {
        Error::Device("CUDA is not attached; call symheap::attach on every PE first".into())
    })?;
    cuda.context.enter(|| cuda.modules.launch(kernel, argument, blocks, threads, stream.cast()))
}

impl Cuda {
    /// The context is current.
    fn open(context: Context) -> Result<Self> {
        heap::require_virtual_memory(&context)?;
        context.request_synchronous_memops()?;
        let resources = Resources::new(context);
        let control = Control::new(&resources)?;
        let cuda = Self {
            heap: OnceLock::new(),
            tables: Tables::new(context),
            service: ServiceStream::open(context)?,
            modules: Modules::load(&context, &resources, |ptx| !service::has_kernel(ptx))?,
            state: control.state(&context)?,
            host_memory: runtime::host_memory(&context)?,
            flush: Flush::of(&context)?,
            context,
            resources,
            control,
        };
        // Every PE must hear of a module that cannot be loaded, so it is found out here.
        registry::load(&context)?;
        Ok(cuda)
    }

    /// Gives the program's modules the state, unless they have it.
    fn install_in_program(&self, state: &State) -> Result<()> {
        // SAFETY: the registry gives the addresses of loaded modules' states.
        let install = |address| unsafe { self.install(address, state) };
        self.context.enter(|| registry::install(&self.context, state.attached != 0, install))
    }

    /// # Safety
    /// `address` is that of a module's state.
    unsafe fn install(&self, address: usize, state: &State) -> Result<()> {
        // SAFETY: by the contract.
        self.context.enter(|| unsafe { self.control.write(address, State::words(&[*state])) })
    }
}
