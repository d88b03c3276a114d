//! Keeps a PE from releasing pages that a GPU of its node has pinned.
//!
//! A PE pins its neighbours' copies too, whenever it attaches a GPU, and they take no part in that
//! call. So each PE has a word in the system space, which its neighbours write as well.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// This bit stays set until finalize. The bits below count the owner's threads that are releasing.
const PINNED: u64 = 1 << 63;

/// While it lives, no GPU pins this PE's memory.
pub struct Unpinned<'a>(&'a AtomicU64);

impl Drop for Unpinned<'_> {
    fn drop(&mut self) {
        // Release pairs with the acquire in `mark_pinned`.
        self.0.fetch_sub(1, Release);
    }
}

/// Takes this PE's own word. Returns `None` if a GPU may have pinned some of its memory.
pub fn hold_off_pinning(word: &AtomicU64) -> Option<Unpinned<'_>> {
    // Relaxed: changes of one word have one order, and a pinner that comes later waits.
    let entered = word.fetch_update(Relaxed, Relaxed, |seen| (seen < PINNED).then(|| seen + 1));
    entered.ok().map(|_| Unpinned(word))
}

/// Stops the word's owner from releasing memory, and waits for any release that it has begun.
pub fn mark_pinned(word: &AtomicU64) {
    // The owner is in a system call that waits for nobody. Acquire pairs with `Unpinned`'s drop.
    while word.fetch_or(PINNED, Acquire) & !PINNED != 0 {
        std::thread::yield_now();
    }
}
