//! The mutex for the locks that the proxy thread contends for with host threads, and a guard that
//! keeps `pthread_cancel` from ending a thread inside libfabric.
//!
//! Under loom the mutex and the atomics here are loom's, so that it can check the triggers.

use std::ffi::c_int;
#[cfg(not(loom))]
use std::sync as base;
use std::sync::{PoisonError, TryLockError};
use std::thread;
use std::time::Duration;

pub(crate) use base::MutexGuard;
pub(crate) use base::atomic::{AtomicU64, fence};
#[cfg(loom)]
use loom::sync as base;

/// Puts this thread's later stores behind all that it has done or seen, for every observer. It goes
/// between operations that must take effect in turn, since any word of a put may be a flag. x86
/// keeps that order anyway, and gets no instruction.
#[inline(always)]
pub(crate) fn keep_order() {
    // Pairs with the acquire of whichever wait sees one of those later stores.
    fence(base::atomic::Ordering::Release);
}

/// The standard mutex, without poisoning. parking_lot's yields before it blocks, which on a shared
/// core would cost the proxy a whole time slice.
#[derive(Debug, Default)]
pub struct Mutex<T>(base::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(base::Mutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(error)) => Some(error.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// Waits only briefly, for a report. The holder may be stuck, or interrupted by a signal
    /// handler.
    pub fn lock_unless_held(&self) -> Option<MutexGuard<'_, T>> {
        self.try_lock_for(Duration::from_millis(10))
    }

    /// The standard mutex has no timed wait, so this sleeps between tries.
    pub fn try_lock_for(&self, limit: Duration) -> Option<MutexGuard<'_, T>> {
        const TRIES: u32 = 100;
        for _ in 0..TRIES {
            if let Some(guard) = self.try_lock() {
                return Some(guard);
            }
            thread::sleep(limit / TRIES);
        }
        None
    }
}

unsafe extern "C" {
    /// It rejects an unknown state, and writes only `old`.
    safe fn pthread_setcancelstate(state: c_int, old: &mut c_int) -> c_int;
}

/// While it lives, `pthread_cancel` does not end this thread. Otherwise nearly any system call
/// would, with libfabric's locks held.
#[derive(Debug)]
pub struct Uncancellable(c_int);

impl Uncancellable {
    #[inline]
    #[expect(clippy::new_without_default, reason = "it changes the thread's state")]
    pub fn new() -> Self {
        const PTHREAD_CANCEL_DISABLE: c_int = 1;
        let mut before = 0;
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut before);
        Self(before)
    }
}

impl Drop for Uncancellable {
    #[inline]
    fn drop(&mut self) {
        // This is no cancellation point, so a deferred cancellation does not act here.
        pthread_setcancelstate(self.0, &mut 0);
    }
}
