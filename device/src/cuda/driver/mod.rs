//! The back end's calls to the CUDA driver, behind types that own its handles. Only `current` calls
//! the driver without them, because it must not load it. The driver is loaded at run time. An error
//! names the call that failed.
//!
//! Most calls fail unless their context is current, which `Context::enter` sees to. Any call may
//! wait for the program's kernels, because a lazy load or a full launch queue holds the driver's
//! lock.

mod context;
mod copier;
mod device;
mod error;
mod module;
mod resources;
mod stream;
mod virtual_memory;

pub use self::context::{Context, choose_gpu, has_context};
pub use self::copier::Copier;
pub use self::device::{Device, Version, load};
pub use self::error::Failure;
pub use self::module::{Function, Global, Module};
pub use self::resources::Resources;
pub use self::stream::Stream;
pub use self::virtual_memory::{PhysicalMemory, Reservation};
