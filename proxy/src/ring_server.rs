//! Carries out the entries of one ring, and tells the ring how far they have completed.
//!
//! Kernels write the entries, so every field is checked before it becomes a request. A request for
//! a near PE is applied by the CPU or the GPU, and one for a far PE goes to the ring's lane.

use std::collections::VecDeque;

use bytemuck::bytes_of;

use crate::atomic::Atomic;
use crate::buffer::{Dest, Mapped, Side, Source};
use crate::descriptor::{Amo, Op, Place};
use crate::fabric::{LaneId, Origin, Receipt};
use crate::fault::Fault;
use crate::gpu::PendingJob;
use crate::prefetch::prefetch;
use crate::request::{Action, LocalSignal, Request};
use crate::ring::{BOUNCE_BYTES, CELL_BYTES, Consumer, Entry, Local, Rings, host_call};
use crate::routes::Routes;
use crate::sync::keep_order;

/// The most work requests that a ring's entries wait for at once.
const MAX_IN_FLIGHT: usize = 256;
/// The most entries in a run, during which a host thread may be waiting for the lane.
const LONGEST_RUN: u64 = 128;

pub struct RingServer<'a> {
    rings: &'a Rings,
    consumer: Consumer<'a>,
    lane: LaneId,
    /// The bytes of the current entry that its lane took before it pushed back.
    submitted: usize,
    /// The current entry's work on the GPU.
    job: PendingJob,
    /// The current entry's signal, while its get is with the GPU.
    signal: Option<LocalSignal>,
    /// Work requests on the fabric, each with the first ticket that depends on it.
    in_flight: VecDeque<(u64, Receipt)>,
    completed: u64,
    /// Puts, gets and atomics taken from the ring.
    pub operations: u64,
    /// How many of those fetched one word, as a kernel that polls does.
    fetches: u64,
}

impl<'a> RingServer<'a> {
    pub fn new(rings: &'a Rings, ring: usize) -> Self {
        Self {
            rings,
            consumer: Consumer::new(&rings.rings[ring]),
            lane: LaneId::of_ring(ring),
            submitted: 0,
            job: PendingJob::default(),
            signal: None,
            in_flight: VecDeque::with_capacity(MAX_IN_FLIGHT),
            completed: 0,
            operations: 0,
            fetches: 0,
        }
    }

    pub fn consumer(&self) -> &Consumer<'a> {
        &self.consumer
    }

    /// Issues up to `most` entries in order, until one has to wait. Returns whether it issued any.
    #[inline]
    pub fn consume(&mut self, routes: &Routes, most: usize) -> Result<bool, Fault> {
        let start = self.consumer.position();
        let end = start + most as u64;
        while self.consumer.position() < end
            && let Some(entry) = self.consumer.peek()
        {
            // A pass posts the messages that it opens, so its first entry seldom finds one.
            if self.consumer.position() != start && self.issue_run(routes, &entry, end) {
                continue;
            }
            if !self.issue(routes, &entry)? {
                break;
            }
            advance(&mut self.consumer);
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
            while self.in_flight.front().is_some_and(finished) {
                self.in_flight.pop_front();
            }
        }
        let reached = self.in_flight.front().map_or(self.consumer.position(), |(first, _)| *first);
        let moved = reached != self.completed;
        if moved {
            self.completed = reached;
            self.consumer.complete(reached);
        }
        moved
    }

    /// Issues a *run*: the entries from `first` on, and below ticket `end`, that each write a word
    /// of a far PE for which a message is open. They are copied there as they are, under one lock
    /// of the lane. Returns whether there were any. All else is for `issue`, invalid entries too.
    #[inline(never)]
    fn issue_run(&mut self, routes: &Routes, first: &Entry, end: u64) -> bool {
        let Routes { npes, memory, .. } = *routes;
        let far_space = |entry: &Entry| {
            let (pe, space) = (entry.pe, entry.descriptor.space);
            let is_far = writes_word(entry) && pe < npes && !memory.is_near(pe);
            (is_far && memory.is_member(pe, space)).then_some((pe, space))
        };
        let (Some(origin), Some(mut target)) = (routes.origin, far_space(first)) else {
            return false;
        };
        let start = self.consumer.position();
        let end = end.min(start + LONGEST_RUN);
        origin.with_open_messages(self.lane, |messages| {
            while self.in_flight.len() < MAX_IN_FLIGHT {
                // A far PE's range is checked against this PE's own copy.
                let (ticket, size) = (self.consumer.position(), memory.size(target.1) as u64);
                // A copy of the consumer stays in registers.
                let mut consumer = self.consumer.clone();
                let receipt = messages.fill(target.0, || {
                    let entry = consumer.peek().filter(|_| consumer.position() < end)?;
                    let Entry { descriptor, pe, payload: [word, ..], .. } = entry;
                    let fits = u64::from(descriptor.len) <= size.checked_sub(descriptor.offset)?;
                    ((pe, descriptor.space) == target && writes_word(&entry) && fits).then(|| {
                        advance(&mut consumer);
                        (descriptor, word)
                    })
                });
                let Some(receipt) = receipt else { return };
                self.consumer = consumer;
                self.await_receipt(ticket, receipt);
                let Some(next) = self.consumer.peek().as_ref().and_then(far_space) else { return };
                target = next;
            }
        });
        self.operations += self.consumer.position() - start;
        self.consumer.position() != start
    }

    /// Makes the entries from `ticket` on wait for a work request before they complete.
    #[inline]
    fn await_receipt(&mut self, ticket: u64, receipt: Receipt) {
        if self.in_flight.back().is_none_or(|(_, last)| *last != receipt) {
            self.in_flight.push_back((ticket, receipt));
        }
    }

    /// Returns false if the entry must be offered again. An entry for a near PE is consumed only
    /// once it has finished, so a kernel's fence also orders it before later direct stores.
    fn issue(&mut self, routes: &Routes, entry: &Entry) -> Result<bool, Fault> {
        if self.job.get().is_some() {
            return Ok(self.has_finished(routes));
        }
        let bad_entry = || Fault::BadEntry(*entry);
        let op = match Op::from_byte(entry.descriptor.op).ok_or_else(bad_entry)? {
            Op::Fence => {
                routes.origin.and_then(|origin| origin.end_epoch(self.lane));
                return Ok(true);
            }
            Op::HostCall => {
                let has_run = host_call::run(entry, self.consumer.bounce());
                return has_run.then_some(true).ok_or_else(bad_entry);
            }
            op => op,
        };
        let in_slot = if op == Op::Put { self.data_in_slot(entry) } else { None };
        let action = self.action(routes, op, entry, in_slot).ok_or_else(bad_entry)?;
        let place = entry.descriptor.place();
        let target = find_target(routes, entry.pe, place, action).ok_or_else(bad_entry)?;
        let signal = (op == Op::GetSignal)
            .then(|| local_signal(routes, entry).ok_or_else(bad_entry))
            .transpose()?;
        match (target, routes.origin) {
            _ if action.is_empty() => self.signal = signal,
            (Target::Near(target), _) => {
                keep_order();
                self.job.note(match in_slot {
                    Some(bytes) => routes.gpu.write(target.dest(), bytes),
                    None => routes.gpu.start(target, action),
                });
                self.signal = signal;
            }
            (Target::Far, None) => unreachable!("a job of one node has no far PE"),
            (Target::Far, Some(_)) if self.in_flight.len() == MAX_IN_FLIGHT => return Ok(false),
            (Target::Far, Some(origin)) => {
                let rest = action.slice(self.submitted, action.len() - self.submitted);
                let mut request = Request::new(place.plus(self.submitted), rest);
                let (receipt, _) = origin.submit(self.lane, entry.pe, &mut request, signal, false);
                let Some(receipt) = receipt else {
                    self.submitted = action.len() - request.len();
                    return Ok(false);
                };
                self.submitted = 0;
                // A kernel cannot say that it waits, but it often does after its ring was idle.
                // A reply needs no hurry, and brings the acknowledgement.
                if self.in_flight.is_empty() && matches!(op, Op::Put | Op::Atomic) {
                    origin.hurry(self.lane, entry.pe);
                }
                self.await_receipt(self.consumer.position(), receipt);
            }
        }
        self.operations += 1;
        self.fetches += u64::from(entry.local == Local::Cell as u16 && entry.descriptor.len <= 8);
        Ok(self.has_finished(routes))
    }

    /// Whether the current entry's work on this node is over, its signal included.
    #[inline]
    fn has_finished(&mut self, routes: &Routes) -> bool {
        if !self.job.is_running(routes.gpu)
            && let Some(signal) = self.signal.take()
        {
            self.job.note(routes.gpu.signal(signal));
        }
        self.job.get().is_none()
    }

    /// The current entry's data, if it is a put that has them in its payload or its bounce buffer.
    #[inline]
    fn data_in_slot<'e>(&self, entry: &'e Entry) -> Option<&'e [u8]> {
        let room: &[u8] = match local_of(entry)? {
            Local::Inline => bytes_of(&entry.payload),
            // SAFETY: kernels leave the buffer alone until the slot is released, which comes after
            // `issue` has finished with the entry.
            Local::Bounce => unsafe { &*self.consumer.bounce().cast::<[u8; BOUNCE_BYTES]>() },
            Local::Space | Local::Cell => return None,
        };
        room.get(..entry.descriptor.len as usize)
    }

    /// What the entry asks for, with its local buffer. `None` if some field is invalid.
    #[inline]
    fn action(
        &self,
        routes: &Routes,
        op: Op,
        entry: &Entry,
        in_slot: Option<&[u8]>,
    ) -> Option<Action> {
        let (local, len) = (local_of(entry)?, length(entry));
        let in_space = || {
            let place = Place { space: entry.local_index, offset: entry.payload[0] };
            routes.memory.find(routes.me, place, len)
        };
        let in_cell = || {
            let cell = self.rings.cell(entry.local_index.into())?;
            // SAFETY: the rings outlive the engine, and the kernel that holds the cell leaves it
            // alone until the entry has completed.
            unsafe { Dest::new(cell, CELL_BYTES, Side::Host) }.try_slice(0, len)
        };
        let atomic = || {
            let [operand, comparand, ..] = entry.payload;
            Some(Atomic { amo: Amo::from_byte(entry.descriptor.amo)?, operand, comparand })
        };
        Some(match (op, local) {
            (Op::Put, Local::Space) => Action::Put(in_space()?.source()),
            // SAFETY: `issue` gives this only to a lane, which copies so few bytes as it takes
            // them.
            (Op::Put, _) => Action::Put(unsafe { Source::of(in_slot?) }),
            (Op::Get | Op::GetSignal, Local::Space) => Action::Get(in_space()?.dest()),
            (Op::Get, Local::Cell) => Action::Get(in_cell()?),
            (Op::Atomic, _) => Action::Atomic { atomic: atomic()?, width: len },
            (Op::FetchAtomic, Local::Cell) => {
                Action::FetchAtomic { atomic: atomic()?, old: in_cell()? }
            }
            _ => return None,
        })
    }
}

const _: () = assert!(Origin::copies(BOUNCE_BYTES));

enum Target {
    Near(Mapped),
    Far,
}

/// Where an action's range on `pe` is. `None` if there is no such PE, range or word.
#[inline]
fn find_target(routes: &Routes, pe: u32, place: Place, action: Action) -> Option<Target> {
    let Routes { me, npes, memory, .. } = *routes;
    if pe >= npes || !action.is_aligned_at(place) || !memory.is_member(pe, place.space) {
        return None;
    }
    // A far PE's range is checked against this PE's own copy.
    let is_near = memory.is_near(pe);
    let range = memory.find(if is_near { pe } else { me }, place, action.len())?;
    Some(if is_near { Target::Near(range) } else { Target::Far })
}

#[inline(always)]
fn advance(consumer: &mut Consumer) {
    consumer.advance();
    // In a burst the producers are well ahead, and each slot would be a cache miss.
    prefetch(consumer.slot_ahead(8));
}

/// Whether an entry is a put of up to a word, or a valid atomic that fetches nothing.
#[inline(always)]
fn writes_word(&Entry { descriptor, local, .. }: &Entry) -> bool {
    let len = descriptor.len as usize;
    let is_valid = |amo| {
        Action::Atomic { atomic: Atomic::new(amo, 0), width: len }.is_aligned_at(descriptor.place())
    };
    local == Local::Inline as u16
        && (descriptor.op == Op::Put as u8 && (1..=size_of::<u64>()).contains(&len)
            || descriptor.op == Op::Atomic as u8
                && Amo::from_byte(descriptor.amo).is_some_and(is_valid))
}

#[inline]
fn local_of(entry: &Entry) -> Option<Local> {
    Local::from_byte(entry.local.try_into().ok()?)
}

/// The entry's length in bytes. Only a transfer to or from a space has more than 32 bits of it.
#[inline]
pub fn length(entry: &Entry) -> usize {
    let high = if entry.local == Local::Space as u16 { entry.payload[3] >> 32 } else { 0 };
    (high << 32 | u64::from(entry.descriptor.len)) as usize
}

/// The signal of an `Op::GetSignal`, unless it is invalid.
fn local_signal(routes: &Routes, entry: &Entry) -> Option<LocalSignal> {
    let [_, value, offset, space] = entry.payload;
    let space = (space as u32).try_into().ok()?;
    let word = routes.memory.find(routes.me, Place { space, offset }, size_of::<u64>())?;
    let atomic = Atomic::new(Amo::from_byte(entry.descriptor.amo)?, value);
    word.is_word().then_some(LocalSignal { word, atomic })
}
