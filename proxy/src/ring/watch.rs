//! Lets a host thread's fence and quiet cover what kernels have published.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{RING_COUNT, Ring, Rings};
use crate::outstanding::RingState;

pub struct Watch<'a> {
    rings: &'a Rings,
    /// Each ring's `recent` as of the last time that it was drained. Stamps never repeat, so
    /// while `recent` keeps that value nothing has been published, and the slots need no scan.
    settled: [AtomicU64; RING_COUNT],
}

/// What one ring held at some moment.
pub struct Drain<'a> {
    index: usize,
    ring: &'a Ring,
    published: u64,
    recent: u64,
    settled: &'a AtomicU64,
}

impl<'a> Watch<'a> {
    pub fn new(rings: &'a Rings) -> Self {
        Self { rings, settled: Default::default() }
    }

    /// The entries that all the rings have completed.
    pub fn completed(&self) -> u64 {
        self.rings.rings.iter().map(|ring| ring.completed.load(Relaxed)).sum()
    }

    /// One drain for each of these rings that may have unfinished entries.
    #[inline]
    pub fn drains(&self, rings: Range<usize>) -> impl Iterator<Item = Drain<'_>> {
        rings.filter_map(|index| {
            let (ring, settled) = (&self.rings.rings[index], &self.settled[index]);
            // Acquire keeps the scan after this load. `settled` pairs with `is_done`.
            let recent = ring.recent.load(Acquire);
            (recent != settled.load(Acquire)).then(|| Drain {
                index,
                ring,
                published: ring.published(),
                recent,
                settled,
            })
        })
    }
}

impl Drain<'_> {
    pub(crate) fn state(&self) -> RingState {
        // Relaxed: these are only for a report.
        let (consumed, completed) =
            (self.ring.consumed.load(Relaxed), self.ring.completed.load(Relaxed));
        RingState { ring: self.index, submitted: self.published, consumed, completed }
    }

    pub fn is_done(&self) -> bool {
        let done = self.ring.has_completed(self.published);
        if done && self.settled.load(Relaxed) != self.recent {
            // Release passes the entries' results on to the acquire in `drains`.
            self.settled.store(self.recent, Release);
        }
        done
    }
}
