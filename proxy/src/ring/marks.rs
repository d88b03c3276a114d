//! Marks tell a host's fence and quiet how far a ring's entries reach.
//!
//! The host cannot ask the ticket counter, which may be in a GPU's memory, and an entry may lie
//! behind a slot that is claimed and not yet written. So each producer also stores a *mark* of one
//! byte, and the host reads a few cache lines of those in place of every slot. One word for all
//! tickets would not do, since a slow writer could overwrite a later ticket's.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::layout::{MARK_COUNT, MARKS_PER_WORD, RING_SLOTS, Ring};
use super::sync::{self, AtomicU64};

const LINE_WORDS: usize = if cfg!(loom) { 1 } else { 8 };
/// The marks in a cache line.
const LINE: u64 = (LINE_WORDS * MARKS_PER_WORD) as u64;
/// How far behind its position the consumer checks the marks. Any nearer, and it would take the
/// line from producers that are still writing it.
const LAG: u64 = RING_SLOTS as u64 / 2;

// The consumer checks a mark before `published` can expect the next mark in that byte, and before a
// producer can write that one.
const _: () = assert!(LINE <= LAG && LAG + RING_SLOTS as u64 + LINE <= MARK_COUNT as u64);

/// A ticket's mark, which counts the uses of its byte among the marks.
#[inline]
fn mark(ticket: u64) -> u8 {
    (ticket / MARK_COUNT as u64 + 1) as u8
}

/// A word in which every mark is this one.
#[inline]
fn word_of(mark: u8) -> u64 {
    u64::from(mark) * (0x0101_0101_0101_0101 >> (64 - 8 * MARKS_PER_WORD))
}

pub(super) fn set_mark(ring: &Ring, ticket: u64) {
    let index = ticket as usize % MARK_COUNT;
    sync::store_byte(&ring.marks[index / MARKS_PER_WORD], index % MARKS_PER_WORD, mark(ticket));
}

/// The cache line of marks that starts at ticket `first`, which is a multiple of `LINE`.
#[inline]
fn line(ring: &Ring, first: u64) -> &[AtomicU64; LINE_WORDS] {
    &ring.marks.as_chunks().0[first as usize % MARK_COUNT / LINE as usize]
}

#[inline]
fn line_is_all(ring: &Ring, first: u64, mark: u8) -> bool {
    line(ring, first).iter().fold(0, |bits, word| bits | word.load(Relaxed) ^ word_of(mark)) == 0
}

/// Whether the consumer may pass a ticket. It waits for the marks `LAG` tickets back, because
/// nothing orders a mark with its entry, and one that came late could overwrite the next mark in
/// its byte.
#[inline]
pub(super) fn has_marks_behind(ring: &Ring, ticket: u64) -> bool {
    let first = ticket.checked_sub(LAG).filter(|first| first.is_multiple_of(LINE));
    first.is_none_or(|first| line_is_all(ring, first, mark(first)))
}

/// One past the highest ticket that is marked or consumed. Relaxed marks will do, as the caller
/// has synchronised with the kernels whose entries it cares about.
pub(super) fn published(ring: &Ring) -> u64 {
    // Acquire pairs with `Consumer::release`, so each byte holds this round's mark or the last
    // one's.
    let start = ring.consumed.load(Acquire);
    let old = |first| mark(first).wrapping_sub(1);
    let lines = start / LINE..(start + RING_SLOTS as u64).div_ceil(LINE);
    let first = lines.map(|line| line * LINE).rfind(|at| !line_is_all(ring, *at, old(*at)));
    let end = first.and_then(|first| {
        line(ring, first).iter().enumerate().rev().find_map(|(index, word)| {
            let changed = (word.load(Relaxed) ^ word_of(old(first))).to_le();
            let last = changed.checked_ilog2()? / 8;
            Some(first + (index * MARKS_PER_WORD) as u64 + u64::from(last) + 1)
        })
    });
    // If this thread was held up until the marks were reused, it has misread them. But then the
    // consumer is far ahead, and this fence keeps the load of `consumed` after the loads of the
    // marks.
    sync::fence(Acquire);
    end.unwrap_or(0).max(ring.consumed.load(Relaxed))
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    const SLOTS: u64 = RING_SLOTS as u64;
    const COUNT: u64 = MARK_COUNT as u64;

    fn consumed_to(start: u64) -> Box<Ring> {
        // SAFETY: all zeros is a ring's initial state.
        let ring: Box<Ring> = Box::new(unsafe { std::mem::zeroed() });
        (start.saturating_sub(COUNT)..start).for_each(|ticket| set_mark(&ring, ticket));
        ring.consumed.store(start, Relaxed);
        ring
    }

    #[test]
    fn the_highest_mark_is_found_from_any_position() {
        for start in [0, 5, LINE, SLOTS - 1, COUNT - 1, COUNT, 255 * COUNT - 3, 256 * COUNT + 9] {
            assert_eq!(published(&consumed_to(start)), start);
            let crowded = consumed_to(start);
            for ticket in start..start + SLOTS {
                set_mark(&crowded, ticket);
                assert_eq!(published(&crowded), ticket + 1);
            }
            for ticket in (start..start + SLOTS).rev().step_by(13) {
                let lone = consumed_to(start);
                set_mark(&lone, ticket);
                assert_eq!(published(&lone), ticket + 1);
            }
        }
    }

    #[test]
    fn a_late_mark_holds_the_consumer_back_before_its_place_is_reused() {
        for late in [0, LINE - 1, COUNT + 70] {
            let ring = consumed_to(late);
            let others = late + 1..late + SLOTS;
            others.clone().for_each(|ticket| set_mark(&ring, ticket));
            assert!(!others.clone().all(|ticket| has_marks_behind(&ring, ticket)));
            set_mark(&ring, late);
            assert!(others.clone().all(|ticket| has_marks_behind(&ring, ticket)));
        }
    }
}
