//! The collective calls that allocate symmetric memory.
//!
//! `heaps` has `shmem_malloc` and its kin, on the host heap and the GPU heap, and `gpu` opens and
//! grows the latter. `create` and `created` have the spaces that a program makes. `symheap-memory`
//! does the mapping. The code here makes the members agree, so a call succeeds on all or on none.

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
