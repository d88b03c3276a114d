//! A lock on the process's signal handlers.
//!
//! During a fork, `core/process/src/fork/fault.rs` replaces one handler for a moment.
//! `libfabric::library` saves and restores all the handlers around libfabric's start-up. It takes
//! this lock, so that it does not mistake the replacement for the program's own.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;

/// A flag in place of a mutex, because a forked child must unlock what its parent locked.
static IS_LOCKED: AtomicBool = AtomicBool::new(false);

pub fn lock() {
    // Acquire pairs with the release in `unlock`.
    while IS_LOCKED.swap(true, Acquire) {
        // A sleep would make `fork` a cancellation point.
        thread::yield_now();
    }
}

pub fn unlock() {
    IS_LOCKED.store(false, Release);
}
