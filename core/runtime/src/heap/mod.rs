//! The collective calls that allocate symmetric memory. `symheap-memory` does the mapping. The code
//! here makes the members agree, so a call succeeds on all or on none.
//!
//! | File | Holds |
//! |---|---|
//! | `heaps` | `shmem_malloc` and its kin, on the host heap and the GPU heap |
//! | `gpu` | Opening and growing the GPU heap |
//! | `created` | The calls on a space that the program creates |
//! | `create` | The steps in which such a space gets its id and its memory |
//! | `backing` | Mapping a new block on the host, for `heaps` and `created` |
//! | `share` | Passing memory files and GPU handles to neighbours |

mod backing;
mod create;
mod created;
mod gpu;
mod heaps;
mod share;

pub use created::{Created, CreatedSpaces};
pub use gpu::GpuParts;
pub use heaps::Heaps;
pub use share::ShareListener;
