//! How an entry lies in its slot. The device headers' `slot.hpp` has the same code for kernels.
//!
//! A GPU's writes reach the host in any order, unless a fence waits for them, and only 8 bytes
//! arrive in one piece. So every word of a slot says for itself which *lap* of the ring it belongs
//! to, with a *tag* in its low byte. An entry is published once all of its words have its lap's
//! tag.

use std::array;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed};

use super::layout::{Entry, Half, IS_LONG, LONG_LAPS, RING_SLOTS, Ring};
use super::marks;
use crate::descriptor::Descriptor;

/// What half of a slot carries beside its tags: three words and a 32-bit field. The bytes that the
/// tags displace from the three words lie in the fourth, with the field.
type Contents = ([u64; 3], u32);

/// The first lap's tag is 1, so that zeroed memory holds no entry.
#[inline]
fn tag(ticket: u64) -> u8 {
    (ticket / RING_SLOTS as u64 + 1) as u8
}

fn write_half(half: &Half, tag: u8, (values, field): Contents, order: Ordering) {
    let [a, b, c] = values.map(|value| value as u8);
    let last = u64::from(u32::from_le_bytes([0, a, b, c])) | u64::from(field) << 32;
    for (index, word) in values.into_iter().chain([last]).enumerate() {
        let order = if index == 0 { order } else { Relaxed };
        half.words[index].store(word & !0xff | u64::from(tag), order);
    }
}

/// `order` is for the first word, which is the one that a producer may release.
#[inline]
fn read_half(half: &Half, tag: u8, order: Ordering) -> Option<Contents> {
    let mut words = [0; 4];
    for (index, word) in words.iter_mut().enumerate() {
        *word = half.words[index].load(if index == 0 { order } else { Relaxed });
        if *word as u8 != tag {
            return None;
        }
    }
    let value = |index: usize| words[index] & !0xff | words[3] >> (8 * index + 8) & 0xff;
    Some((array::from_fn(value), (words[3] >> 32) as u32))
}

/// Publishes an entry as a kernel does. The ticket's slot must be free, and `in_use` set. With
/// `Release`, the consumer also sees what the caller wrote before.
pub fn publish(ring: &Ring, ticket: u64, entry: &Entry, order: Ordering) {
    let (index, tag) = (ticket as usize % RING_SLOTS, tag(ticket));
    let Descriptor { op, amo, space, len, offset } = entry.descriptor;
    let head = u64::from(op) | u64::from(amo) << 8 | u64::from(space) << 16 | u64::from(len) << 32;
    let [operand, rest @ ..] = entry.payload;
    let tail = (rest, u32::from(entry.local) | u32::from(entry.local_index) << 16);
    let is_long = tail != Contents::default() || tag.is_multiple_of(LONG_LAPS);
    let [first, second] = &ring.slots[index].halves;
    let pe = entry.pe | if is_long { IS_LONG } else { 0 };
    write_half(first, tag, ([head, offset, operand], pe), order);
    if is_long {
        write_half(second, tag, tail, Relaxed);
    }
    marks::set_mark(ring, ticket);
}

/// A ticket's entry, if it is published. Every earlier ticket of its slot must have been read.
#[inline(always)]
pub(super) fn read(ring: &Ring, ticket: u64) -> Option<Entry> {
    let (index, tag) = (ticket as usize % RING_SLOTS, tag(ticket));
    let [first, second] = &ring.slots[index].halves;
    // Acquire pairs with the release of an entry that names other memory, or is a signal.
    let ([head, offset, operand], pe) = read_half(first, tag, Acquire)?;
    let is_long = pe & IS_LONG != 0;
    let ([a, b, c], local) = if is_long { read_half(second, tag, Relaxed)? } else { ([0; 3], 0) };
    let (space, len) = ((head >> 16) as u16, (head >> 32) as u32);
    Some(Entry {
        descriptor: Descriptor { op: head as u8, amo: (head >> 8) as u8, space, len, offset },
        pe: pe & !IS_LONG,
        local: local as u16,
        local_index: (local >> 16) as u16,
        payload: [operand, a, b, c],
    })
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    const LAP: u64 = RING_SLOTS as u64;

    fn ring() -> Box<Ring> {
        // SAFETY: all zeros is a ring's initial state.
        Box::new(unsafe { std::mem::zeroed() })
    }

    /// No two of its bytes are the same.
    fn long_entry() -> Entry {
        let word = |first: u8| u64::from_le_bytes(array::from_fn(|at| first + at as u8));
        Entry {
            descriptor: bytemuck::cast([word(0x80), word(0x90)]),
            pe: 0x7172_7374,
            local: 0xe1e2,
            local_index: 0xf1f2,
            payload: [0xa0, 0xb0, 0xc0, 0xd0].map(word),
        }
    }

    #[test]
    fn an_entry_is_read_only_once_every_word_has_arrived() {
        let (ring, entry) = (ring(), long_entry());
        publish(&ring, 0, &entry, Relaxed);
        for word in ring.slots[0].halves.iter().flat_map(|half| &half.words) {
            let arrived = word.swap(0, Relaxed);
            assert_eq!(read(&ring, 0), None);
            word.store(arrived, Relaxed);
        }
        assert_eq!(read(&ring, 0), Some(entry));
    }

    #[test]
    fn short_entries_never_leave_a_second_half_that_passes_for_the_next() {
        let (ring, short) = (ring(), Entry { payload: [7, 0, 0, 0], ..Entry::default() });
        publish(&ring, 0, &long_entry(), Relaxed);
        for ticket in (1..1000).map(|lap| lap * LAP) {
            assert_eq!(read_half(&ring.slots[0].halves[1], tag(ticket), Relaxed), None);
            publish(&ring, ticket, &short, Relaxed);
            assert_eq!(read(&ring, ticket), Some(short));
        }
    }
}
