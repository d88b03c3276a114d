//! Carries out one ring's entries, and tells the ring how far they have completed.

use std::collections::VecDeque;
use std::ptr;

use super::{BOUNCE_BYTES, CELL_BYTES, Consumer, Entry, Local, Rings, errand};
use crate::descriptor::{Amo, Op, Place};
use crate::fabric::{LaneId, Receipt};
use crate::fault::Fault;
use crate::memory::{Located, Side, Unfinished};
use crate::request::{Action, Atomic, Request, Sequel};
use crate::routes::Routes;

const MAX_FLIGHTS: usize = 256;

pub struct Server<'a> {
    rings: &'a Rings,
    consumer: Consumer<'a>,
    lane: LaneId,
    /// Bytes of the current entry that its lane took before pushing back.
    submitted: usize,
    unfinished: Unfinished,
    /// The signal of the current entry, whose get is with the GPU.
    sequel: Option<Sequel>,
    /// Entries out on the fabric: the first ring ticket to depend on each step.
    flights: VecDeque<(u64, Receipt)>,
    completed: u64,
    /// Puts, gets and atomics taken from the ring.
    pub operations: u64,
    /// Those of them that fetch one word, as a poll does.
    fetches: u64,
}

impl<'a> Server<'a> {
    pub fn new(rings: &'a Rings, ring: usize) -> Self {
        Self {
            rings,
            consumer: Consumer::new(&rings.rings[ring]),
            lane: LaneId::of_ring(ring),
            submitted: 0,
            unfinished: Unfinished::default(),
            sequel: None,
            flights: VecDeque::with_capacity(MAX_FLIGHTS),
            completed: 0,
            operations: 0,
            fetches: 0,
        }
    }

    /// Issues up to `batch` published entries in order, until one has to wait. Returns whether any went.
    #[inline]
    pub fn consume(&mut self, routes: &Routes, batch: usize) -> Result<bool, Fault> {
        let start = self.consumer.position();
        for _ in 0..batch {
            let Some(entry) = self.consumer.peek() else { break };
            if !self.issue(routes, &entry)? {
                break;
            }
            self.consumer.advance();
        }
        let moved = self.consumer.position() != start;
        if moved {
            self.consumer.set_changes(self.operations - self.fetches);
            self.consumer.release();
        }
        Ok(moved)
    }

    /// Announces the entries that have finished. Returns whether there were any.
    #[inline]
    pub fn complete(&mut self, routes: &Routes) -> bool {
        if let Some(origin) = routes.origin {
            let finished = |(_, receipt): &(u64, Receipt)| origin.has_finished(self.lane, *receipt);
            while self.flights.front().is_some_and(finished) {
                self.flights.pop_front();
            }
        }
        let reached = self.flights.front().map_or(self.consumer.position(), |(first, _)| *first);
        let moved = reached != self.completed;
        if moved {
            self.completed = reached;
            self.consumer.complete(reached);
        }
        moved
    }

    /// Returns false if the entry must be offered again. An entry for a near PE is consumed only
    /// once it has finished, so a kernel's fence also orders it before later direct stores.
    fn issue(&mut self, routes: &Routes, entry: &Entry) -> Result<bool, Fault> {
        if self.unfinished.0.is_some() {
            return Ok(self.has_finished(routes));
        }
        let (mut request, near) = match Op::from_byte(entry.descriptor.op) {
            Some(Op::Fence) => {
                routes.origin.and_then(|origin| origin.end_epoch(self.lane));
                return Ok(true);
            }
            Some(Op::Errand) => {
                return errand::run(entry, self.consumer.bounce()).map(|()| true);
            }
            op => {
                op.and_then(|op| self.request(routes, op, entry)).ok_or(Fault::BadEntry(*entry))?
            }
        };
        let sequel = (entry.descriptor.op == Op::GetSignal as u8)
            .then(|| sequel(routes, entry).ok_or(Fault::BadEntry(*entry)))
            .transpose()?;
        match (near, routes.origin) {
            _ if request.len == 0 => self.sequel = sequel,
            // SAFETY: `request` checked both sides. The kernel leaves its side alone until
            // the entry completes; a slot's bytes are few, so they are copied now.
            (Some(target), _) => unsafe {
                let lent = entry.local == Local::Space as u16;
                self.unfinished.apply(routes.gpu, target, &request, lent);
                self.sequel = sequel;
            },
            (None, None) => unreachable!("a job of one node has no far PE"),
            (None, Some(_)) if self.flights.len() == MAX_FLIGHTS => return Ok(false),
            (None, Some(origin)) => {
                request.advance(self.submitted);
                // SAFETY: as above.
                let (receipt, _) = unsafe {
                    match sequel {
                        Some(sequel) => {
                            origin.submit_followed(self.lane, entry.pe, &mut request, sequel)
                        }
                        None => origin.submit(self.lane, entry.pe, &mut request, false),
                    }
                };
                let Some(receipt) = receipt else {
                    self.submitted = length(entry) - request.len;
                    return Ok(false);
                };
                self.submitted = 0;
                if self.flights.back().is_none_or(|(_, last)| *last != receipt) {
                    self.flights.push_back((self.consumer.position(), receipt));
                }
            }
        }
        self.operations += 1;
        self.fetches += u64::from(entry.local == Local::Cell as u16 && entry.descriptor.len <= 8);
        Ok(self.has_finished(routes))
    }

    /// Whether the current entry's work on this node is over, its signal included.
    #[inline]
    fn has_finished(&mut self, routes: &Routes) -> bool {
        if !self.unfinished.blocks(routes.gpu)
            && let Some(sequel) = self.sequel.take()
        {
            // SAFETY: `sequel` checked the word.
            self.unfinished.0 = unsafe { sequel.apply(routes.gpu) };
        }
        self.unfinished.0.is_none()
    }

    /// The entry as a request, with its target if that is near, unless some field is invalid.
    #[inline]
    fn request(
        &self,
        routes: &Routes,
        op: Op,
        entry: &Entry,
    ) -> Option<(Request, Option<Located>)> {
        let (place, len) = (entry.descriptor.place(), length(entry));
        let local = Local::from_byte(entry.local.try_into().ok()?)?;
        let mut side = Side::Host;
        let mut writable = || match local {
            Local::Space => {
                let place = Place { space: entry.local_index, offset: entry.payload[0] };
                let own = routes.memory.find(routes.me, place, len)?;
                side = own.side;
                Some(own.address)
            }
            Local::Cell if len <= CELL_BYTES => {
                let cell = self.rings.cells.get(usize::from(entry.local_index))?;
                Some(super::sync::contents(cell).cast_mut().cast())
            }
            _ => None,
        };
        let atomic = || {
            let [operand, comparand, ..] = entry.payload;
            Some(Atomic { amo: Amo::from_byte(entry.descriptor.amo)?, operand, comparand })
        };
        let action = match (op, local) {
            (Op::Put, Local::Inline) if len <= size_of_val(&entry.payload) => {
                Action::Put { source: entry.payload.as_ptr().cast() }
            }
            (Op::Put, Local::Bounce) if len <= BOUNCE_BYTES => {
                Action::Put { source: self.consumer.bounce() }
            }
            (Op::Put, Local::Space) => Action::Put { source: writable()? },
            (Op::Get, _) | (Op::GetSignal, Local::Space) => Action::Get { dest: writable()? },
            (Op::Atomic, _) => Action::Atomic { atomic: atomic()?, old: ptr::null_mut() },
            (Op::FetchAtomic, Local::Cell) => {
                Action::Atomic { atomic: atomic()?, old: writable()? }
            }
            _ => return None,
        };
        let request = Request { place, len, action, side };
        if entry.pe >= routes.npes
            || !request.is_aligned()
            || !routes.memory.is_member(entry.pe, place.space)
        {
            return None;
        }
        // A far PE's range is checked against this PE's own copy.
        let is_near = routes.memory.is_near(entry.pe);
        let target = routes.memory.find(if is_near { entry.pe } else { routes.me }, place, len)?;
        Some((request, is_near.then_some(target)))
    }
}

#[inline]
fn length(entry: &Entry) -> usize {
    let high = if entry.local == Local::Space as u16 { entry.payload[3] >> 32 } else { 0 };
    (high << 32 | u64::from(entry.descriptor.len)) as usize
}

/// The signal of an `Op::GetSignal`, unless it is invalid.
fn sequel(routes: &Routes, entry: &Entry) -> Option<Sequel> {
    let [_, value, offset, space] = entry.payload;
    let space = (space as u32).try_into().ok()?;
    let word = routes.memory.find(routes.me, Place { space, offset }, 8)?;
    let atomic = Atomic::new(Amo::from_byte(entry.descriptor.amo)?, value);
    offset.is_multiple_of(8).then_some(Sequel { word, atomic })
}
