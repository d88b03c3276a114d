//! The host's side of every *platform* that kernels run on: CUDA, SYCL on Level Zero, HIP, and
//! kernels that use ordinary host memory (host threads and other SYCL devices).
//!
//! Attaching a platform gives the proxy a set of rings to serve, and gives the C++ headers in
//! `include/` a [`State`] that says where everything is. The modules, from the top:
//!
//! | Modules | Job |
//! |---|---|
//! | `attach`, `probe`, `streams` | What the C API and `symheap info` call |
//! | `cuda`, `level_zero`, `hip`, `system` | The back ends. Each implements `runtime::Runtime` |
//! | `gpu`, `service`, `reducer` | What a GPU that holds a heap adds: the library's own kernels |
//! | `kernels`, `tables`, `directory` | One attached platform, and its kernels' view of the PE |
//! | `pinned`, `unpinner`, `variables`, `mappings` | Pinning host memory, and mapping GPU memory |
//! | `waits`, `polls`, `fault` | Reading what kernels report: long waits, polling and bad input |
//! | `memory`, `region` | Typed and bounds-checked access to the memory that kernels use |
//! | `vendors`, `api`, `names` | NVSHMEM's and Intel SHMEM's names, in settings and messages |
//! | `state`, `routine` | The layouts from which the headers' `layout.hpp` is generated |
//! | `abi`, `handles`, `inventory`, `mmap`, `outcome`, `threads` | Small shared types and checks |

mod abi;
mod api;
mod attach;
pub mod cuda;
mod directory;
mod fault;
mod gpu;
pub mod handles;
mod hip;
mod inventory;
mod kernels;
mod level_zero;
mod mappings;
mod memory;
mod mmap;
pub mod names;
mod outcome;
mod pinned;
mod polls;
pub mod probe;
mod reducer;
mod region;
mod routine;
mod runtime;
mod service;
mod state;
pub mod streams;
mod system;
mod tables;
mod threads;
mod tuning;
mod unpinner;
mod variables;
mod vendors;
mod waits;

pub use symheap_proxy::ring::host_call;

pub use self::abi::check_abi;
pub use self::api::Api;
pub use self::attach::{attach_cuda, attaching, kernels_heap};
pub use self::hip::{HipCalls, attach_hip};
pub use self::level_zero::{LevelZeroQueue, attach_level_zero};
pub use self::state::{ABI_VERSION, State};
pub use self::system::{attach_host_threads, attach_sycl};
pub use self::vendors::install_vendors;
