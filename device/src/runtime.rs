//! What a platform's back end supplies, so that the rest is written once.

use std::any::Any;
use std::ops::Range;
use std::ptr::NonNull;

use symheap_core::Result;

use crate::state::State;

/// What kernels can do with the spaces in host memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HostMemory {
    Unreachable,
    /// Load and store, at the host's addresses, once the pages are pinned.
    Reachable,
    /// Also read-modify-write, atomically against the CPU.
    Atomic,
}

/// Memory that kernels use. Only the program's threads call these, never the proxy, and on
/// a GPU any may wait for the program's kernels. Dropping it frees and unpins
/// everything.
pub trait Runtime: Any + Send + Sync {
    /// Room for a `State`, zeroed at first and never freed: a late kernel must find it detached.
    fn state(&self) -> usize;

    /// Gives the state to kernels that keep a copy of their own. It is called when attaching ends,
    /// and with a detached state at finalize.
    fn copy_state(&self, _state: &State) -> Result<()> {
        Ok(())
    }

    /// Zeroed memory that only kernels touch. It is asked for only while attaching.
    fn allocate(&self, bytes: usize) -> Result<usize>;

    /// Zeroed, page-aligned host memory that kernels see at the same address. Likewise.
    fn allocate_shared(&self, bytes: usize) -> Result<NonNull<u8>>;

    /// Returns when kernels can see the words. Each word changes in one piece.
    ///
    /// # Safety
    /// The range lies in `state`, in what `allocate` gave, or in a space that kernels can reach.
    unsafe fn write(&self, to: usize, words: &[u64]) -> Result<()>;

    /// # Safety
    /// As for `write`.
    unsafe fn read(&self, from: usize) -> Result<u64>;

    fn host_memory(&self) -> HostMemory;

    /// Whether `pin` does anything.
    fn must_pin(&self) -> bool {
        false
    }

    /// Opens host pages to kernels. Most platforms that reach host memory reach every page as it is.
    ///
    /// # Safety
    /// The pages stay mapped until they are unpinned or the runtime drops. None is pinned already.
    unsafe fn pin(&self, _pages: Range<usize>) -> Result<()> {
        Ok(())
    }

    /// Undoes the `pin` that began at `start`. The driver may wait for running kernels.
    ///
    /// # Safety
    /// No kernel uses the pages again.
    unsafe fn unpin(&self, _start: usize) -> Result<()> {
        Ok(())
    }

    /// Waits for the program's kernels, and for what is on its streams or queues.
    fn drain(&self) -> Result<()>;
}
