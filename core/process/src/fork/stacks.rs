//! Keeps a static libc's lists of thread stacks from changing during a fork.
//!
//! Their heads are static data, which the child gets from a copy, and their links are in the
//! stacks, which it gets from the fork a moment later. `fork` walks them in the child, for ever if
//! the two disagree. It does not take their lock, so the library does.

use std::sync::OnceLock;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use symheap_memory::syscall::{Futex, pause};

/// glibc's `_dl_stack_cache_lock`: 0 if free, 1 if taken, and more if a thread may sleep on it.
pub static LOCK: OnceLock<&AtomicI32> = OnceLock::new();

/// Takes glibc's lock. This must come before `fork` locks `malloc`, since the lock's owner may call
/// `free`. Acquire pairs with the release of whoever unlocked it, glibc or `unlock`.
pub fn lock() {
    while LOCK.get().is_some_and(|lock| lock.compare_exchange(0, 1, Acquire, Relaxed).is_err()) {
        pause();
    }
}

pub fn unlock() {
    if let Some(lock) = LOCK.get().filter(|lock| lock.swap(0, Release) > 1) {
        Futex::from(*lock).wake(1);
    }
}
