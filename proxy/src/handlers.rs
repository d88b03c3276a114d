//! A turn at the process's signal handlers. A fork replaces one for a moment, and whoever saves and
//! restores them all must not take that for the program's own.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;

/// It is no mutex, since a forked child ends its parent's turn.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

pub fn take_turn() {
    // Acquire pairs with the release below.
    while IS_TAKEN.swap(true, Acquire) {
        // A sleep would make `fork` a cancellation point.
        thread::yield_now();
    }
}

pub fn end_turn() {
    IS_TAKEN.store(false, Release);
}
