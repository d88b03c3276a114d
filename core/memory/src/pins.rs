//! Keeps a PE from releasing pages that a GPU of its node has pinned.
//!
//! A PE pins its neighbours' copies too, whenever it attaches a GPU, and they are not in that call.
//! So each PE has a word in the library's space, which its neighbours write as well.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{SYSTEM, Spaces};
use crate::team::PINS_OFFSET;

/// It stays set until finalize. The bits below count the owner's threads that are releasing.
const PINNED: u64 = 1 << 63;

/// While it lives, no GPU pins this PE's memory.
pub(super) struct Unpinned<'a>(&'a AtomicU64);

impl Drop for Unpinned<'_> {
    fn drop(&mut self) {
        // Release pairs with the acquire in `prepare_to_pin`.
        self.0.fetch_sub(1, Release);
    }
}

impl Spaces {
    /// The word in one copy of the library's space.
    fn pins(&self, copy: usize) -> &AtomicU64 {
        // SAFETY: that part of each copy is mapped as long as `self`, and is only accessed atomically.
        unsafe { AtomicU64::from_ptr((copy + PINS_OFFSET) as *mut u64) }
    }

    /// `None` if a GPU may have pinned some of this PE's memory.
    pub(super) fn hold_off_pinning(&self) -> Option<Unpinned<'_>> {
        let word = self.pins(self.spaces[usize::from(SYSTEM)].base);
        // Relaxed: changes of one word have one order, and a pinner that comes later waits.
        let entered = word.fetch_update(Relaxed, Relaxed, |seen| (seen < PINNED).then(|| seen + 1));
        entered.ok().map(|_| Unpinned(word))
    }

    /// Comes before any host space is pinned. From then on no PE of the node releases memory.
    pub fn prepare_to_pin(&self) {
        for copy in self.spaces[usize::from(SYSTEM)].copies.iter().filter(|copy| **copy != 0) {
            // Its owner is in a system call that waits for nobody. Acquire pairs with `Unpinned`.
            while self.pins(*copy).fetch_or(PINNED, Acquire) & !PINNED != 0 {
                std::thread::yield_now();
            }
        }
    }
}
