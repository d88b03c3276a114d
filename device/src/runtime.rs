//! The trait that every platform's back end implements: how to allocate, write and pin the memory
//! that its kernels use. `memory` gives that memory types, and `kernels` does the rest.

use std::any::Any;
use std::ops::Range;
use std::ptr::NonNull;

use symheap_base::Result;

use crate::region::Region;
use crate::state::State;

/// What kernels can do with the spaces in host memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HostMemory {
    Unreachable,
    /// They can load and store, at the host's addresses, once the pages are pinned.
    Reachable,
    /// They can also read-modify-write, atomically against the CPU.
    Atomic,
}

impl HostMemory {
    pub fn new(is_reachable: bool, has_atomics: bool) -> Self {
        match (is_reachable, has_atomics) {
            (false, _) => Self::Unreachable,
            (true, false) => Self::Reachable,
            (true, true) => Self::Atomic,
        }
    }
}

/// A platform's memory. On a GPU any method may wait for the program's kernels, so only the
/// program's threads call them, never the proxy. Dropping the runtime frees and unpins everything.
///
/// # Safety
/// `state`, `allocate` and `allocate_shared` return the memory that they describe, and it stays
/// allocated until the runtime is dropped. `write` and `read` pass their region to no other
/// runtime.
pub unsafe trait Runtime: Any + Send + Sync {
    /// The address of room for a `State`, which starts as zeros. It is never freed, because a
    /// kernel that runs after finalize must find it detached.
    fn state(&self) -> usize;

    /// Gives the state to kernels that keep a copy of their own. It is called when attaching ends,
    /// and with a detached state at finalize.
    fn copy_state(&self, _state: &State) -> Result<()> {
        Ok(())
    }

    /// Allocates zeroed memory that only kernels load and store. It is called only while attaching.
    fn allocate(&self, bytes: usize) -> Result<usize>;

    /// Allocates zeroed, page-aligned host memory that kernels see at the same address. It too is
    /// called only while attaching.
    fn allocate_shared(&self, bytes: usize) -> Result<NonNull<u8>>;

    /// Copies words to the start of a region, and returns when kernels can see them. No kernel sees
    /// half of a word.
    fn write(&self, to: Region, words: &[u64]) -> Result<()>;

    /// Reads the first word of a region.
    fn read(&self, from: Region) -> Result<u64>;

    fn host_memory(&self) -> HostMemory;

    /// Whether kernels reach host pages only after `pin`.
    fn must_pin(&self) -> bool {
        false
    }

    /// Registers host pages with the GPU's driver, so that kernels can reach them.
    ///
    /// # Safety
    /// The pages stay mapped until they are unpinned or the runtime drops. None is pinned already.
    unsafe fn pin(&self, _pages: Range<usize>) -> Result<()> {
        Ok(())
    }

    /// Undoes the `pin` that began at `start`. A kernel that touches the pages afterwards faults.
    fn unpin(&self, _start: usize) -> Result<()> {
        Ok(())
    }

    /// Waits for the program's kernels, and for what is on its streams or queues.
    fn drain(&self) -> Result<()>;
}
