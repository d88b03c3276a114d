//! The CUDA back end, with a heap in the GPU's memory.
//!
//! A call to the driver can wait for a running kernel, which may itself be waiting for the proxy.
//! So the proxy uses no stream: it stores through `gdrcopy`'s mappings, or leaves orders in the
//! inbox for the kernel in `service`.
//!
//! | Modules | Job |
//! |---|---|
//! | `entry`, `registry` | What the C API calls |
//! | `backend` | The type `Cuda`, which owns the parts below |
//! | `heap`, `reduce`, `idle` | What `Cuda` does for the heap, the reducer and the hang monitor |
//! | `space`, `table_memory` | The GPU memory of spaces, and of the kernels' tables |
//! | `embedded`, `service` | The library's own kernels |
//! | `driver`, `gdrcopy` | The calls to NVIDIA's libraries |
//! | `current` | The program's GPU, found before anything is attached |

mod backend;
mod current;
mod driver;
mod embedded;
mod entry;
mod gdrcopy;
mod heap;
mod idle;
mod reduce;
pub mod registry;
mod service;
mod space;
mod table_memory;

pub(crate) use self::current::current_pci_address;
pub use self::driver::{Module, choose_gpu, has_context};
pub(crate) use self::entry::{attach, inventory};
pub use self::entry::{attached_gpu, init_module, launch};
