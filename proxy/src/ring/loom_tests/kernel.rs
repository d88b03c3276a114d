//! The kernels' half of the protocol, access for access as in the headers' `ring.hpp` and
//! `ordering.hpp`. The slot's words are written by the same code that the other tests use.

use std::array;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release, SeqCst};

use loom::thread;

use crate::descriptor::{Descriptor, Op, Place};
use crate::ring::sync::{AtomicU64, UnsafeCell, fence};
use crate::ring::{BOUNCE_BYTES, Entry, Half, RING_SLOTS, Ring, Slot, publish};

pub const RINGS: usize = 2;

/// A mistake that the model can be given, to show that a test would find it.
#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    None,
    /// The proxy's positions are read relaxed.
    RelaxedPosition,
    /// The caches of those positions are written relaxed.
    RelaxedCache,
    /// A ring is said to be in use only after its `room` is set.
    LateInUse,
    /// A fence does not wait for the other rings.
    LoneFence,
}

struct Producer {
    tickets: AtomicU64,
    room: AtomicU64,
    completed: AtomicU64,
}

pub struct Device {
    /// Boxed, as loom's threads have small stacks.
    pub rings: [Box<Ring>; RINGS],
    producers: [Producer; RINGS],
    rings_in_use: AtomicU64,
    flaw: Flaw,
}

fn zero() -> AtomicU64 {
    AtomicU64::new(0)
}

fn ring() -> Ring {
    let half = |_| Half { words: array::from_fn(|_| zero()) };
    Ring {
        consumed: zero(),
        completed: zero(),
        changes: zero(),
        proxy_padding: [0; _],
        in_use: zero(),
        kernel_padding: [0; _],
        marks: array::from_fn(|_| zero()),
        slots: array::from_fn(|_| Slot { halves: array::from_fn(half) }),
        bounce: array::from_fn(|_| UnsafeCell::new([0; BOUNCE_BYTES])),
    }
}

pub fn until(mut holds: impl FnMut() -> bool) {
    while !holds() {
        thread::yield_now();
    }
}

/// An entry that differs from any other value's in every word of its slot, so that tearing shows.
pub fn put(value: u8) -> Entry {
    let descriptor = Descriptor::new(Op::Put, Place { space: 0, offset: u64::from(value) << 8 }, 8);
    let descriptor = Descriptor { space: value.into(), ..descriptor };
    Entry {
        descriptor,
        pe: value.into(),
        payload: [u64::from(value) << 8, 0, 0, 0],
        ..Entry::default()
    }
}

impl Device {
    pub fn new(flaw: Flaw) -> Self {
        let producer = |_| Producer { tickets: zero(), room: zero(), completed: zero() };
        let (rings, producers) = (array::from_fn(|_| ring().into()), array::from_fn(producer));
        Self { rings, producers, rings_in_use: zero(), flaw }
    }

    fn unless(&self, flaw: Flaw, order: Ordering) -> Ordering {
        if self.flaw == flaw { Relaxed } else { order }
    }

    fn refresh(&self, cache: &AtomicU64, cached: u64, position: &AtomicU64, lead: u64) -> u64 {
        let fresh = position.load(self.unless(Flaw::RelaxedPosition, Acquire)) + lead;
        if fresh > cached {
            cache.store(fresh, self.unless(Flaw::RelaxedCache, Release));
        }
        fresh
    }

    fn has_room(&self, index: usize, end: u64) -> bool {
        let (ring, room) = (&self.rings[index], &self.producers[index].room);
        let cached = room.load(Acquire);
        let announce = |is_time| {
            if cached == 0 && is_time {
                self.rings_in_use.fetch_or(1 << index, Relaxed);
                ring.in_use.store(1, Relaxed);
            }
        };
        cached >= end || {
            announce(self.flaw != Flaw::LateInUse);
            let fresh = self.refresh(room, cached, &ring.consumed, RING_SLOTS as u64);
            announce(self.flaw == Flaw::LateInUse);
            fresh >= end
        }
    }

    pub fn has_completed(&self, index: usize, end: u64) -> bool {
        let cache = &self.producers[index].completed;
        let cached = cache.load(Acquire);
        cached >= end || self.refresh(cache, cached, &self.rings[index].completed, 0) >= end
    }

    fn await_consumed(&self, index: usize, end: u64) {
        until(|| self.has_room(index, end + RING_SLOTS as u64));
    }

    /// Takes a ticket, and waits for its slot.
    pub fn claim(&self, index: usize) -> u64 {
        let ticket = self.producers[index].tickets.fetch_add(1, Relaxed);
        until(|| self.has_room(index, ticket + 1));
        ticket
    }

    /// Returns one past the entry's ticket.
    pub fn enqueue(&self, index: usize, entry: Entry, order: Ordering) -> u64 {
        let ticket = self.claim(index);
        publish(&self.rings[index], ticket, &entry, order);
        ticket + 1
    }

    /// Each ring in use, with one past its last ticket.
    fn ends(&self) -> impl Iterator<Item = (usize, u64)> {
        let in_use = self.rings_in_use.load(Relaxed);
        let rings = (0..RINGS).filter(move |index| in_use >> index & 1 != 0);
        rings.map(|index| (index, self.producers[index].tickets.load(Relaxed)))
    }

    pub fn quiet(&self) {
        self.ends().for_each(|(index, end)| until(|| self.has_completed(index, end)));
        fence(SeqCst);
    }

    pub fn fence(&self, own: usize) {
        let mut in_flight = false;
        for (index, end) in self.ends().filter(|(index, end)| !self.has_completed(*index, *end)) {
            in_flight = true;
            if index != own && self.flaw != Flaw::LoneFence {
                self.await_consumed(index, end);
            }
        }
        if in_flight {
            let descriptor = Descriptor { op: Op::Fence as u8, ..Descriptor::default() };
            let end = self.enqueue(own, Entry { descriptor, ..Entry::default() }, Relaxed);
            self.await_consumed(own, end);
        }
        fence(SeqCst);
    }
}
