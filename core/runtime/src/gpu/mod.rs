//! The GPU heap, and the host's calls on memory that the CPU cannot touch.

mod access;
mod heap;
mod idle;
mod memory;
mod reducer;

use std::sync::Arc;

use symheap_proxy::gpu::Resources;

pub(crate) use self::access::Probe;
pub(crate) use self::heap::GpuHeap;
pub(crate) use self::idle::WatchedGpu;
pub use self::memory::{GpuMemory, Slab};
pub use self::reducer::{Fold, Folded, GpuReducer};

/// What a back end hands over to open the GPU heap.
pub struct GpuParts {
    pub memory: Arc<dyn GpuMemory>,
    pub reducer: Option<Box<dyn GpuReducer>>,
    pub resources: Resources,
}
