//! The platforms that kernels run on. Each gives the proxy a set of rings to serve, and gives the
//! headers in `include/` a `State` that says where everything is.

mod cuda;
mod fault;
mod pages;
mod state;
mod system;

use std::any::Any;
use std::ptr::NonNull;

use parking_lot::Mutex;
use symheap::raw::{Error, Pe};

pub use state::State;

/// What the headers ask to attach.
pub enum Kernels {
    HostThreads,
    Sycl {
        /// Tells one device from another.
        device: u64,
        native_atomics: bool,
        /// Waits for the attached queues.
        drain: extern "C" fn(),
    },
    /// On the GPU whose context is current.
    Cuda,
}

/// Attaches a platform unless it is attached already, and returns its state's address as kernels
/// see it. `abi` is the headers' `ABI_VERSION`.
pub fn attach(pe: &Pe, abi: u32, kernels: Kernels) -> Result<NonNull<State>, Error> {
    // Host threads attach by their first call, so many may arrive at once.
    static ATTACHING: Mutex<()> = Mutex::new(());

    if abi != state::ABI_VERSION {
        return Err(Error::Device(format!(
            "the program was built with device headers of ABI version {abi}, but the library has \
             version {}; rebuild it with this library's oshc++",
            state::ABI_VERSION
        )));
    }
    let _attaching = ATTACHING.lock();
    match kernels {
        Kernels::HostThreads => system::attach(pe, None, true),
        Kernels::Sycl { device, native_atomics, drain } => {
            system::attach(pe, Some(system::Sycl { device, drain }), native_atomics)
        }
        Kernels::Cuda => cuda::attach(pe),
    }
}

/// The attached platforms of one type.
fn attached<P: Any>(pe: &Pe) -> impl Iterator<Item = &P> {
    pe.platforms().filter_map(|platform| (&**platform as &dyn Any).downcast_ref())
}

fn second_device() -> Error {
    Error::Device("another device is attached already; use one device for each PE".into())
}
