//! The host's end of a ring. The ThreadSanitizer test builds this file without the engine.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::layout::{ARGUMENT_WORDS, Entry, RING_SLOTS, Ring, Rings};
use super::sync;

/// The consuming end of a ring. There is one for each ring.
pub struct Consumer<'a> {
    ring: &'a Ring,
    /// The next ticket to read. Ahead of `ring.consumed` until `release`.
    next: u64,
}

impl<'a> Consumer<'a> {
    pub fn new(ring: &'a Ring) -> Self {
        Self { ring, next: 0 }
    }

    /// The ticket that `peek` looks at.
    #[inline]
    pub fn position(&self) -> u64 {
        self.next
    }

    /// The next entry, if it is published.
    #[inline]
    pub fn peek(&self) -> Option<Entry> {
        self.ring.entry(self.next).filter(|_| self.ring.has_marks_behind(self.next))
    }

    /// The bounce buffer of the entry that `peek` returned. It is valid until `release`.
    #[inline]
    pub fn bounce(&self) -> *const u8 {
        sync::contents(&self.ring.bounce[self.next as usize % RING_SLOTS]).cast()
    }

    /// Moves past the entry that `peek` returned.
    #[inline]
    pub fn advance(&mut self) {
        self.next += 1;
        // In a burst the producer is well ahead, and each slot would be a cache miss.
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            let ahead = &raw const self.ring.slots[(self.next as usize + 8) % RING_SLOTS];
            // SAFETY: a prefetch is only a hint, and every x86-64 has it.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(ahead.cast()) };
        }
    }

    /// Frees the slots that `advance` has passed. One store serves a whole batch.
    #[inline]
    pub fn release(&self) {
        // Release pairs with the producer's acquire of `consumed`, before it reuses a slot.
        self.ring.consumed.store(self.next, Release);
    }

    /// Relaxed: only the watchdog reads it.
    #[inline]
    pub fn set_changes(&self, changes: u64) {
        self.ring.changes.store(changes, Relaxed);
    }

    /// Announces that every ticket below `ticket` has taken effect.
    #[inline]
    pub fn complete(&self, ticket: u64) {
        // Release pairs with a waiter's acquire of `completed`, before it reads a result.
        self.ring.completed.store(ticket, Release);
    }
}

impl Ring {
    /// Whether every ticket below `ticket` has taken effect.
    #[inline]
    pub fn has_completed(&self, ticket: u64) -> bool {
        // Acquire pairs with the release in `Consumer::complete`.
        self.completed.load(Acquire) >= ticket
    }
}

impl Rings {
    /// What a kernel has reported, if any has.
    #[inline]
    pub fn fault(&self) -> Option<Entry> {
        // Acquire pairs with the release in the headers' `report`.
        let published = self.fault.stamp.load(Acquire) != 0;
        // SAFETY: the slot is written only once.
        published.then(|| unsafe { sync::contents(&self.fault.entry).read() })
    }

    /// The arguments that go with the fault.
    pub fn fault_arguments(&self) -> Option<[[u64; ARGUMENT_WORDS]; 2]> {
        // SAFETY: they are written only once, before the fault is published.
        self.fault().map(|_| unsafe { sync::contents(&self.fault.arguments).read() })
    }

    /// Grows with each operation that cannot be a poll.
    pub fn changes(&self) -> u64 {
        self.rings.iter().map(|ring| ring.changes.load(Relaxed)).sum()
    }
}
