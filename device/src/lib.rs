//! The platforms that kernels run on. Each gives the proxy a set of rings to serve, and gives the
//! headers in `include/` a `State` that says where everything is. `kernels` does that for all of
//! them, over what a back end's `Runtime` supplies.

pub mod cuda;
mod directory;
mod fault;
mod gpu;
mod hip;
mod kernels;
mod level_zero;
mod mappings;
pub mod names;
mod pages;
mod pinned;
mod polls;
pub mod probe;
mod reducer;
mod runtime;
mod service;
mod state;
pub mod streams;
mod system;
mod variables;
mod waits;

use std::ptr::NonNull;

use parking_lot::Mutex;
use symheap_core::{Error, Pe, Result, Routine, Side};
pub use symheap_proxy::ring::errand;
use symheap_proxy::stack::with_stack;

pub use self::hip::{HipCalls, attach_hip};
use self::kernels::Kernels;
pub use self::level_zero::{LevelZeroQueue, attach_level_zero};
pub use self::state::State;
pub use self::system::{attach_host_threads, attach_sycl};

/// Host threads attach by their first call, so many may arrive at once.
static ATTACHING: Mutex<()> = Mutex::new(());

/// Runs one of the attach functions, each of which returns its state's address as kernels see it,
/// and does no more if its platform is attached already. `abi` is the headers' `ABI_VERSION`.
pub fn attaching<T>(abi: u32, attach: impl FnOnce() -> Result<T>) -> Result<T> {
    check_abi(abi)?;
    let _attaching = ATTACHING.lock();
    with_stack(attach)
}

pub fn attach_cuda(pe: &Pe, routine: Routine) -> Result<NonNull<State>> {
    cuda::attach(pe, routine)?;
    Ok(Kernels::all(pe).find(|kernels| kernels.has_heap()).expect("it has attached").state())
}

/// The heap that suits the program's kernels. With no platform attached, this attaches CUDA, which
/// is collective.
pub fn kernels_heap(pe: &Pe, routine: Routine) -> Result<Side> {
    let _attaching = ATTACHING.lock();
    if pe.platforms().next().is_none() {
        names::note_attach(routine);
        with_stack(|| cuda::attach(pe, routine))?;
    }
    Ok(if pe.has_gpu() { Side::Gpu } else { Side::Host })
}

pub fn check_abi(abi: u32) -> Result<()> {
    if abi != state::ABI_VERSION {
        return Err(Error::Device(format!(
            "the program was built with device headers of ABI version {abi}, but the library has \
             version {}; rebuild it with this library's oshc++",
            state::ABI_VERSION
        )));
    }
    Ok(())
}

fn second_device() -> Error {
    Error::Device("another device is attached already; use one device for each PE".into())
}
