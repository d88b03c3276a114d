//! Every call to Level Zero, behind types that own or vouch for its handles. The loader is loaded
//! at run time. An error is a whole message, which names the call that failed.

mod copier;
mod gpu;
mod loader;
mod memory;

pub use self::copier::Copier;
pub use self::gpu::{Gpu, Handles, inventory};
pub use self::loader::Result;
pub use self::memory::Memory;
