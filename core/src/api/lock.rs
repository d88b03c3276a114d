//! Distributed locks.

use super::Array;
use super::error::{Result, certain};
use crate::lock;
use crate::pe::Pe;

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
#[must_use = "the lock is released when this is dropped"]
pub struct LockGuard<'a>(lock::Lock<'a>);

impl<'a> Lock<'a> {
    pub(super) fn new(pe: &'a Pe, word: Array<'a, u64>) -> Self {
        Self { pe, word }
    }

    fn raw(&self) -> lock::Lock<'_> {
        certain(c"lock", |routine| self.pe.lock_at(routine, self.word[0].address()))
    }

    /// Waits for the lock.
    pub fn acquire(&self) -> LockGuard<'_> {
        let lock = self.raw();
        certain(c"lock", |_| lock.acquire());
        LockGuard(lock)
    }

    /// Takes the lock if it is free.
    pub fn try_acquire(&self) -> Option<LockGuard<'_>> {
        Some(self.raw()).filter(lock::Lock::try_acquire).map(LockGuard)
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
