//! Distributed locks.

use symheap_runtime::{Lock as RawLock, Pe};

use crate::Array;
use crate::error::{Result, certain};

/// A first-come, first-served lock among all PEs and their threads, from
/// [`Shmem::alloc_lock`](crate::Shmem::alloc_lock).
///
/// ```
/// let shmem = symheap::init()?;
/// let (lock, total) = (shmem.alloc_lock()?, shmem.alloc::<f64>(1)?);
/// let (guard, first) = (lock.acquire(), shmem.pe(0)?);
/// first.write(&total[0], first.read(&total[0]) + 0.5);
/// assert!(lock.try_acquire().is_none());
/// drop(guard);
/// shmem.finalize()?;
/// # Ok::<(), symheap::Error>(())
/// ```
pub struct Lock<'a> {
    pe: &'a Pe,
    word: Array<'a, u64>,
}

/// Holds a [`Lock`]. Dropping it completes the default context's operations and passes the lock on.
///
/// The lock cannot be freed meanwhile:
///
/// ```compile_fail,E0505
/// # let shmem = symheap::init()?;
/// let lock = shmem.alloc_lock()?;
/// let guard = lock.acquire();
/// lock.free()?;
/// # Ok::<(), symheap::Error>(())
/// ```
#[must_use = "the lock is released when this is dropped"]
pub struct LockGuard<'a>(RawLock<'a>);

impl<'a> Lock<'a> {
    #[track_caller]
    pub(crate) fn new(pe: &'a Pe) -> Result<Self> {
        // No array is aligned to more than its size, so another PE cannot take this for one.
        Ok(Self { pe, word: Array::new(pe, 1, 2 * size_of::<u64>())? })
    }

    fn raw(&self) -> RawLock<'_> {
        certain(c"lock", |routine| RawLock::at(self.pe.call(routine), self.word[0].address()))
    }

    /// Waits for the lock.
    pub fn acquire(&self) -> LockGuard<'_> {
        let lock = self.raw();
        certain(c"lock", |_| lock.acquire());
        LockGuard(lock)
    }

    /// Takes the lock if it is free.
    pub fn try_acquire(&self) -> Option<LockGuard<'_>> {
        Some(self.raw()).filter(RawLock::try_acquire).map(LockGuard)
    }

    /// Frees the lock, after a barrier. Every PE must call it.
    pub fn free(self) -> Result<()> {
        self.word.free()
    }
}

impl Drop for LockGuard<'_> {
    fn drop(&mut self) {
        certain(c"unlock", |_| self.0.release());
    }
}
