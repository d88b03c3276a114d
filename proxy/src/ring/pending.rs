//! What a ring holds at one moment. A host thread's fence and quiet wait for that much, so that
//! they cover what kernels have published.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::layout::{RING_COUNT, Ring, Rings};
use super::marks;
use crate::outstanding::RingState;

/// The entries that one ring had unfinished at some moment.
#[derive(Debug)]
pub struct PendingEntries<'a> {
    index: usize,
    ring: &'a Ring,
    /// One past the last of their tickets.
    end: u64,
}

impl<'a> PendingEntries<'a> {
    /// Covers every entry whose publishing happened before the call. `None` if all have completed.
    #[inline]
    pub(super) fn of(index: usize, ring: &'a Ring) -> Option<Self> {
        // Relaxed: each entry's producer set the flag, or acquired the headers' `room` from one
        // that had.
        let is_in_use = ring.in_use.load(Relaxed) != 0;
        let pending = is_in_use.then(|| Self { index, ring, end: marks::published(ring) });
        pending.filter(|pending| !pending.is_done())
    }

    /// One for each ring among `indices` that has unfinished entries.
    #[inline]
    pub(crate) fn among(rings: &'a Rings, indices: Range<usize>) -> impl Iterator<Item = Self> {
        indices.filter_map(|index| Self::of(index, &rings.rings[index]))
    }

    /// Those that a kernel on a host thread has last said it waits for, if they are unfinished.
    #[inline]
    pub(crate) fn awaited(rings: &'a Rings) -> Option<Self> {
        // Relaxed: it is a hint, and announces nothing.
        let awaited = rings.awaited.load(Relaxed);
        let (end, index) = (awaited / RING_COUNT as u64, (awaited % RING_COUNT as u64) as usize);
        Some(Self { index, ring: &rings.rings[index], end }).filter(|pending| !pending.is_done())
    }

    pub(crate) fn state(&self) -> RingState {
        // Relaxed: these are only for a report.
        let (consumed, completed) =
            (self.ring.consumed.load(Relaxed), self.ring.completed.load(Relaxed));
        RingState { ring: self.index, submitted: self.end, consumed, completed }
    }

    /// Whether they have all taken effect by now.
    pub fn is_done(&self) -> bool {
        self.ring.has_completed(self.end)
    }
}
