//! Keeps a static libc's lists of thread stacks still during a fork.
//!
//! Their heads are static data, which the child gets from a copy, and their links are in the stacks,
//! which it gets from the fork a moment later. `fork` walks them in the child, for ever if the two
//! disagree. It does not take their lock, so the library does.

use std::sync::OnceLock;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::hold::pause;

/// glibc's `_dl_stack_cache_lock`: 0 if free, 1 if taken, and more if a thread may sleep on it.
pub static LOCK: OnceLock<&AtomicI32> = OnceLock::new();

/// It comes before `fork` locks `malloc`, since the lock's owner may call `free`.
pub fn lock() {
    while LOCK.get().is_some_and(|lock| lock.compare_exchange(0, 1, Acquire, Relaxed).is_err()) {
        pause();
    }
}

pub fn unlock() {
    if let Some(lock) = LOCK.get().filter(|lock| lock.swap(0, Release) > 1) {
        let wake = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: the word lives for ever.
        unsafe { libc::syscall(libc::SYS_futex, lock.as_ptr(), wake, 1) };
    }
}
