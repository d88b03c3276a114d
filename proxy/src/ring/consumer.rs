//! The host's end of a ring: reads entries in ticket order, and reports `consumed` and `completed`
//! back.
//!
//! The ThreadSanitizer test builds this file and those that it imports without the rest of the
//! crate.

use std::sync::atomic::Ordering::{Relaxed, Release};

use super::layout::{Entry, RING_SLOTS, Ring, Slot};
use super::{marks, slot, sync};

/// The consuming end of a ring. There is one for each ring.
#[derive(Clone, Debug)]
pub struct Consumer<'a> {
    ring: &'a Ring,
    /// The next ticket to read. Ahead of `ring.consumed` until `release`.
    next: u64,
}

impl<'a> Consumer<'a> {
    pub fn new(ring: &'a Ring) -> Self {
        Self { ring, next: 0 }
    }

    /// A second reader, from the same position. It must not release or complete.
    pub fn reader(&self) -> Self {
        Self { ring: self.ring, next: self.next }
    }

    /// Whether every ticket below `ticket` has been announced as complete.
    pub fn has_completed(&self, ticket: u64) -> bool {
        self.ring.has_completed(ticket)
    }

    /// The ticket that `peek` looks at.
    #[inline]
    pub fn position(&self) -> u64 {
        self.next
    }

    /// The next entry, if it is published.
    #[inline(always)]
    pub fn peek(&self) -> Option<Entry> {
        slot::read(self.ring, self.next).filter(|_| marks::has_marks_behind(self.ring, self.next))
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
    }

    /// The slot that is this many tickets ahead, to be prefetched.
    #[inline]
    pub fn slot_ahead(&self, tickets: usize) -> *const Slot {
        &raw const self.ring.slots[(self.next as usize + tickets) % RING_SLOTS]
    }

    /// Frees the slots that `advance` has passed. One store serves a whole batch.
    #[inline]
    pub fn release(&self) {
        // Release pairs with the producer's acquire of `consumed`, before it reuses a slot.
        self.ring.consumed.store(self.next, Release);
    }

    /// Updates `Ring::changes`.
    #[inline]
    pub fn set_changes(&self, changes: u64) {
        // Relaxed: only the hang monitor reads it.
        self.ring.changes.store(changes, Relaxed);
    }

    /// Announces that every ticket below `ticket` has taken effect.
    #[inline]
    pub fn complete(&self, ticket: u64) {
        // Release pairs with a waiter's acquire of `completed`, before it reads a result.
        self.ring.completed.store(ticket, Release);
    }
}
