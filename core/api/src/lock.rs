//! Distributed locks.

use std::fmt;

use symheap_profile::record;
use symheap_proxy::Side;
use symheap_runtime::{Lock as RawLock, Pe};

use crate::array::{Array, Origin};
use crate::error::{Result, or_end_job};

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
        // No array is aligned to more than its size. So if another PE allocates an array in this
        // call's place, that is a mismatch, and no array ever shares the lock's word.
        let word = Array::new(c"alloc", pe, Origin::Heap(Side::Host), 1, 2 * size_of::<u64>())?;
        Ok(Self { pe, word })
    }

    fn raw(&self) -> RawLock<'_> {
        or_end_job(c"lock", RawLock::at(self.pe.call(c"lock"), self.word[0].address()))
    }

    /// Waits for the lock.
    #[track_caller]
    pub fn acquire(&self) -> LockGuard<'_> {
        let _call = record::Call::here(c"lock");
        let lock = self.raw();
        or_end_job(c"lock", lock.acquire());
        LockGuard(lock)
    }

    /// Takes the lock if it is free.
    #[track_caller]
    pub fn try_acquire(&self) -> Option<LockGuard<'_>> {
        let _call = record::Call::here(c"try_lock");
        Some(self.raw()).filter(RawLock::try_acquire).map(LockGuard)
    }

    /// Frees the lock, after a barrier. Every PE must call it.
    #[track_caller]
    pub fn free(self) -> Result<()> {
        self.word.free()
    }
}

impl Drop for LockGuard<'_> {
    fn drop(&mut self) {
        let _call = record::Call::new(c"unlock", record::Origin::Unknown);
        or_end_job(c"unlock", self.0.release());
    }
}

impl fmt::Debug for Lock<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Lock").field("address", &self.word.as_ptr()).finish_non_exhaustive()
    }
}

impl fmt::Debug for LockGuard<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("LockGuard").finish_non_exhaustive()
    }
}
