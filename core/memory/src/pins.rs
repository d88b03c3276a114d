//! Keeps a PE from releasing pages that a GPU of its node has pinned.
//!
//! A PE pins its neighbours' copies too, whenever it attaches a GPU, and they take no part in that
//! call. So each PE has a word in the system space, which its neighbours write as well.

use std::marker::PhantomData;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use symheap_proxy::{Mapped, Word};

use crate::space::Symmetric;

/// This bit stays set until finalize. The bits below count the owner's threads that are releasing.
const PINNED: u64 = 1 << 63;

/// One PE's word.
#[derive(Clone, Copy)]
pub struct PinWord<'a>(Mapped, PhantomData<Symmetric<'a>>);

impl<'a> PinWord<'a> {
    /// This PE's copy of `word`.
    pub fn own(word: Symmetric<'a>) -> Self {
        Self(word.local(), PhantomData)
    }

    /// Another PE's copy, if that PE is on this node.
    pub fn of(word: Symmetric<'a>, pe: u32) -> Option<Self> {
        Some(Self(word.mapped(pe)?, PhantomData))
    }

    fn atomic(&self) -> &AtomicU64 {
        let Some(Word::U64(word)) = self.0.word() else { panic!("the pin word is misplaced") };
        word
    }

    /// Makes GPUs wait to pin the owner's memory. Returns `None` if one may have pinned it already.
    pub fn defer_pinning(&self) -> Option<Unpinned<'_>> {
        let word = self.atomic();
        // Relaxed: all changes of one word have one order, and a later `mark_pinned` waits.
        let entered = word.fetch_update(Relaxed, Relaxed, |seen| (seen < PINNED).then(|| seen + 1));
        entered.ok().map(|_| Unpinned(word))
    }

    /// Stops the owner from releasing memory, and waits for any release that it has begun.
    pub fn mark_pinned(&self) {
        // The wait is short: the owner is in a system call that waits for no PE. Acquire pairs with
        // the release in `Unpinned`'s drop.
        while self.atomic().fetch_or(PINNED, Acquire) & !PINNED != 0 {
            std::thread::yield_now();
        }
    }
}

/// While it lives, no GPU pins this PE's memory.
pub struct Unpinned<'a>(&'a AtomicU64);

impl Drop for Unpinned<'_> {
    fn drop(&mut self) {
        // Release pairs with the acquire in `mark_pinned`.
        self.0.fetch_sub(1, Release);
    }
}
