//! The back end for SYCL kernels on a Level Zero GPU, with a heap in that GPU's memory.
//!
//! It uses the context and the device of the program's queue. It allocates and copies memory
//! through Level Zero itself, and calls back into the headers for whatever needs the SYCL runtime.
//!
//! | Modules | Job |
//! |---|---|
//! | `entry` | What the C API calls |
//! | `backend` | The type `LevelZero`, which owns the parts below |
//! | `heap`, `reduce` | What `LevelZero` does for the heap and the reducer |
//! | `space`, `mapping` | The GPU memory of spaces, and the CPU's mapping of it |
//! | `queue`, `driver` | The callbacks into the headers, and the only calls to Level Zero |

mod backend;
mod driver;
mod entry;
mod heap;
mod mapping;
mod queue;
mod reduce;
mod space;

pub(crate) use self::driver::inventory;
pub use self::entry::attach_level_zero;
pub use self::queue::LevelZeroQueue;
