//! Tells a profiler of the rings' entries and the proxy's sleeps.
//!
//! A [`Tap`] reads each ring ahead of its server, so the servers know nothing of it. A kernel puts
//! no time in an entry. The tap knows only that the entry came after its previous look.

use std::collections::VecDeque;

use crate::descriptor::{Op, Place};
use crate::ring::{Consumer, Entry};
use crate::ring_server::{RingServer, length};

/// An entry that has completed, and so was valid.
#[derive(Clone, Copy, Debug)]
pub struct Completed {
    pub op: Op,
    pub pe: u32,
    pub place: Place,
    pub len: usize,
    /// The last time at which the ring did not have the entry.
    pub absent: u64,
    /// When the engine first saw it.
    pub seen: u64,
    pub completed: u64,
}

pub trait Observer: Sync {
    /// The time, in any unit. The engine reads no clock of its own.
    fn now(&self) -> u64;

    fn entry(&self, entry: Completed);

    /// Runs one of the proxy's sleeps, and returns its result.
    fn sleep(&self, sleep: &mut dyn FnMut() -> bool) -> bool;
}

/// What the tap knows of one ring.
struct Watched {
    reader: Consumer<'static>,
    /// The entries before the reader's position that have yet to complete, each with its `absent`
    /// and its `seen`.
    pending: VecDeque<(Entry, u64, u64)>,
}

pub struct Tap {
    observer: &'static dyn Observer,
    /// In the order of the servers.
    rings: Vec<Watched>,
    /// When the previous pass and this one began to look.
    looks: [u64; 2],
}

impl Tap {
    /// It must see every ring from its first entry on.
    pub(crate) fn new(observer: &'static dyn Observer) -> Self {
        Self { observer, rings: Vec::new(), looks: [0; 2] }
    }

    /// Reads the new entries of the server with this index. Returns how many the server may take,
    /// which are only those that have been read, since it frees their slots.
    #[cold]
    pub(crate) fn look(&mut self, index: usize, server: &RingServer<'static>) -> usize {
        if index == 0 {
            let now = self.observer.now();
            self.looks = [if self.rings.is_empty() { now } else { self.looks[1] }, now];
        }
        if index == self.rings.len() {
            self.rings.push(Watched { reader: server.consumer().reader(), pending: [].into() });
        }
        let Watched { reader, pending } = &mut self.rings[index];
        while let Some(entry) = reader.peek() {
            pending.push_back((entry, self.looks[0], self.observer.now()));
            reader.advance();
        }
        (reader.position() - server.consumer().position()) as usize
    }

    /// Reports the entries that have completed.
    #[cold]
    pub(crate) fn complete(&mut self) {
        let completed = self.observer.now();
        for Watched { reader, pending } in &mut self.rings {
            while reader.has_completed(reader.position() - pending.len() as u64 + 1)
                && let Some((entry, absent, seen)) = pending.pop_front()
                && let Some(op) = Op::from_byte(entry.descriptor.op)
            {
                let (pe, place, len) = (entry.pe, entry.descriptor.place(), length(&entry));
                self.observer.entry(Completed { op, pe, place, len, absent, seen, completed });
            }
        }
    }
}
