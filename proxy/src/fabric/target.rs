//! The receiving side: applies each link's messages in order, and prepares the answers.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::mem;
use std::ptr::{self, NonNull};

use bytemuck::pod_read_unaligned;

use super::SEGMENT_BYTES;
use super::buffers::{Buffers, Packet, Pool};
use super::message::{Fetch, Notice, Record, WINDOW, split_record};
use crate::descriptor::{Amo, Descriptor, Op, Place};
use crate::fault::Fault;
use crate::gpu::{Gpu, Mark};
use crate::memory::{Memory, Side, Unfinished, prefetch};
use crate::provider::{Provider, Region};
use crate::request::{Action, Atomic, Request};

/// A link, as its target names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sender {
    pub pe: u32,
    pub lane: u16,
}

/// What applying a record may need.
pub struct Means<'a> {
    pub me: u32,
    pub memory: &'a dyn Memory,
    pub gpu: &'a Gpu,
    pub buffers: &'a Buffers,
    pub provider: &'a mut dyn Provider,
}

/// What a target says once the records before it have taken effect.
enum Answer {
    Reply(Packet),
    Acknowledgement(u64),
}

/// The far end of one link.
#[derive(Default)]
struct Inlet {
    /// Messages and writes up to this number have taken effect, or are with the GPU.
    applied: u64,
    /// Records that cannot be applied yet, by number; at most `WINDOW` messages. They are copies,
    /// because holding receive buffers could keep out the very message that they wait for.
    held: BTreeMap<u64, Vec<u8>>,
    unfinished: Unfinished,
    /// Answers to the message being applied.
    reply: Option<Packet>,
    /// Answers that wait for the GPU, in order.
    deferred: VecDeque<(Mark, Answer)>,
    /// Whether its origin has asked for a key, as it must before it writes.
    may_write: bool,
    /// Whether it is in `Target::stalled`.
    is_listed: bool,
}

/// What a target has to say, and the segments that it has told of.
#[derive(Default)]
pub struct Outbox {
    pub replies: VecDeque<(Sender, Packet)>,
    /// Links that are owed an acknowledgement, and of which number.
    pub owed: Vec<(Sender, u64)>,
    regions: HashMap<Place, Region>,
}

#[derive(Default)]
pub struct Target {
    inlets: BTreeMap<Sender, Inlet>,
    /// The inlets that hold something.
    stalled: Vec<Sender>,
    pub outbox: Outbox,
}

impl Target {
    pub fn has_backlog(&self) -> bool {
        !(self.stalled.is_empty() && self.outbox.replies.is_empty() && self.outbox.owed.is_empty())
    }

    pub fn receive(
        &mut self,
        means: &mut Means,
        sender: Sender,
        number: u64,
        mut records: &[u8],
    ) -> Result<(), Fault> {
        let inlet = self.inlets.entry(sender).or_default();
        let window = inlet.applied + 1..=inlet.applied + WINDOW;
        if !window.contains(&number) || inlet.held.contains_key(&number) {
            return Err(Fault::Protocol { origin: sender.pe, what: "a message out of sequence" });
        }
        if number != inlet.applied + 1
            || !inlet.run(means, &mut self.outbox, sender, &mut records)?
        {
            inlet.held.insert(number, records.to_vec());
        }
        if inlet.is_stalled() && !mem::replace(&mut inlet.is_listed, true) {
            self.stalled.push(sender);
        }
        Ok(())
    }

    /// A write counts as a message with no records. An empty one needs no key, so a notice may be
    /// a stranger's: without the token it names a link at random, and almost never one that writes.
    pub fn landed(&mut self, means: &mut Means, notice: Notice) -> Result<(), Fault> {
        let sender = Sender { pe: notice.origin(), lane: notice.lane() };
        match self.inlets.get(&sender).filter(|inlet| inlet.may_write) {
            Some(inlet) => self.receive(means, sender, notice.number(inlet.applied + 1), &[]),
            None => Ok(()),
        }
    }

    /// Goes on with what was held. Returns whether any message was finished.
    pub fn resume(&mut self, means: &mut Means) -> Result<bool, Fault> {
        let mut moved = false;
        for index in (0..self.stalled.len()).rev() {
            let sender = self.stalled[index];
            let inlet = self.inlets.entry(sender).or_default();
            let finished = means.gpu.finished();
            while inlet.deferred.front().is_some_and(|(mark, _)| *mark <= finished)
                && let Some((_, answer)) = inlet.deferred.pop_front()
            {
                self.outbox.push(sender, answer);
            }
            while let Some(mut held) = inlet.held.remove(&(inlet.applied + 1)) {
                let mut rest = held.as_slice();
                if !inlet.run(means, &mut self.outbox, sender, &mut rest)? {
                    held.drain(..held.len() - rest.len());
                    inlet.held.insert(inlet.applied + 1, held);
                    break;
                }
                moved = true;
            }
            inlet.is_listed = inlet.is_stalled();
            if !inlet.is_listed {
                self.stalled.swap_remove(index);
            }
        }
        Ok(moved)
    }
}

impl Inlet {
    #[inline]
    fn is_stalled(&self) -> bool {
        !(self.held.is_empty() && self.deferred.is_empty())
    }

    #[inline]
    fn say(&mut self, outbox: &mut Outbox, sender: Sender, answer: Answer) {
        if self.unfinished.0.is_none() && self.deferred.is_empty() {
            outbox.push(sender, answer);
        } else {
            self.deferred.push_back((self.unfinished.0.unwrap_or_default(), answer));
        }
    }

    /// Applies the next message. If it must wait, leaves the rest in `records` and returns false.
    fn run(
        &mut self,
        means: &mut Means,
        outbox: &mut Outbox,
        sender: Sender,
        records: &mut &[u8],
    ) -> Result<bool, Fault> {
        // How many bytes of records lie beyond those whose words are on their way to the cache.
        let mut unfetched = records.len();
        while !records.is_empty() {
            let (record, rest) = split_record(records).ok_or_else(|| malformed(sender))?;
            if record.op == Op::Atomic && records.len() <= unfetched {
                unfetched = prefetch_atomics(means, rest);
            }
            if !self.apply(means, outbox, sender, &record)? {
                return Ok(false);
            }
            *records = rest;
        }
        self.applied += 1;
        if let Some(packet) = self.reply.take() {
            self.say(outbox, sender, Answer::Reply(packet));
        }
        self.say(outbox, sender, Answer::Acknowledgement(self.applied));
        Ok(true)
    }

    /// Returns false, having done nothing, if the record must wait for the GPU or for a buffer
    /// for its answer.
    #[inline]
    fn apply(
        &mut self,
        means: &mut Means,
        outbox: &mut Outbox,
        sender: Sender,
        &Record { op, descriptor, payload }: &Record,
    ) -> Result<bool, Fault> {
        let (place, len) = (descriptor.place(), descriptor.len as usize);
        let out_of_bounds = || Fault::OutOfBounds { origin: sender.pe, descriptor };
        let amo = || Amo::from_byte(descriptor.amo).ok_or_else(|| malformed(sender));

        let extent = if op == Op::Locate { 1 } else { len };
        let target = means.memory.find(means.me, place, extent).ok_or_else(out_of_bounds);
        if target.as_ref().is_ok_and(|target| target.side == Side::Host)
            && self.unfinished.blocks(means.gpu)
        {
            return Ok(false);
        }
        let mut answer = ptr::null_mut();
        if matches!(op, Op::Get | Op::FetchAtomic | Op::Locate) {
            let number = pod_read_unaligned(&payload[payload.len() - size_of::<u64>()..]);
            let Some(room) = self.answer(means.buffers, outbox, sender, number, len) else {
                return Ok(false);
            };
            answer = room;
        }
        let action = match op {
            Op::Put => Action::Put { source: payload.as_ptr() },
            Op::Get => Action::Get { dest: answer },
            Op::Atomic => Action::Atomic {
                atomic: Atomic::new(amo()?, pod_read_unaligned(payload)),
                old: answer,
            },
            Op::FetchAtomic => {
                let Fetch { operand, comparand, .. } = pod_read_unaligned(payload);
                Action::Atomic { atomic: Atomic { amo: amo()?, operand, comparand }, old: answer }
            }
            Op::Locate if len == size_of::<Region>() => {
                let region =
                    outbox.region(means, place, target?.side)?.ok_or_else(out_of_bounds)?;
                self.may_write = true;
                // SAFETY: the answer has room for a region, aligned to 8.
                unsafe { answer.cast::<Region>().write(region) };
                return Ok(true);
            }
            _ => return Err(malformed(sender)),
        };
        let request = Request::new(place, len, action);
        if !request.is_aligned() {
            return Err(out_of_bounds());
        }
        // SAFETY: just checked. The answer's packet stays here until the request has finished.
        unsafe { self.unfinished.apply(means.gpu, target?, &request, false) };
        Ok(true)
    }

    /// Room for the answer to request `number`.
    fn answer(
        &mut self,
        buffers: &Buffers,
        outbox: &mut Outbox,
        sender: Sender,
        number: u64,
        len: usize,
    ) -> Option<*mut u8> {
        if let Some(full) = self.reply.take_if(|packet| !packet.fits(len)) {
            self.say(outbox, sender, Answer::Reply(full));
        }
        if self.reply.is_none() {
            self.reply = buffers.take(Pool::Replies);
        }
        let descriptor = Descriptor::new(Op::Reply, Place { space: 0, offset: number }, len);
        Some(self.reply.as_mut()?.push(descriptor, len))
    }
}

impl Outbox {
    pub fn is_registered(&self, segment: Place) -> bool {
        self.regions.contains_key(&segment)
    }

    /// Closes the segments that are gone.
    pub fn forget(&mut self, provider: &mut dyn Provider, is_gone: impl Fn(&Place) -> bool) {
        self.regions
            .extract_if(|place, _| is_gone(place))
            .for_each(|(_, region)| provider.withdraw(region));
    }

    #[inline]
    fn push(&mut self, sender: Sender, answer: Answer) {
        match answer {
            Answer::Reply(packet) => self.replies.push_back((sender, packet)),
            Answer::Acknowledgement(applied) => {
                match self.owed.iter_mut().find(|(owed, _)| *owed == sender) {
                    Some((_, number)) => *number = applied,
                    None => self.owed.push((sender, applied)),
                }
            }
        }
    }

    /// Opens the segment that starts at `place` to RMA, once. `None` if there is no such segment.
    #[cold]
    fn region(
        &mut self,
        means: &mut Means,
        place: Place,
        side: Side,
    ) -> Result<Option<Region>, Fault> {
        if let Some(region) = self.regions.get(&place) {
            return Ok(Some(*region));
        }
        if side == Side::Gpu && !means.gpu.has_rma() {
            return Ok(Some(Region::NONE));
        }
        let is_segment = place.offset.is_multiple_of(SEGMENT_BYTES);
        let Some(mapping) = means.memory.mapping(place).filter(|_| is_segment) else {
            return Ok(None);
        };
        let len = mapping.len().min(SEGMENT_BYTES as usize);
        let segment = NonNull::slice_from_raw_parts(mapping.cast(), len);
        // SAFETY: the engine keeps the memory alive until it has closed the provider.
        let mut expose = || unsafe { means.provider.expose(segment, side) };
        let region = if side == Side::Gpu { means.gpu.in_driver(expose) } else { expose() }?;
        self.regions.insert(place, region);
        Ok(Some(region))
    }
}

/// An atomic waits for its cache line with nothing else under way, so the lines of a run of them are
/// asked for together. Returns how many bytes of records are left after the run.
fn prefetch_atomics(means: &Means, mut records: &[u8]) -> usize {
    const RUN: usize = 32;
    for _ in 0..RUN {
        let Some((Record { op: Op::Atomic, descriptor, .. }, rest)) = split_record(records) else {
            break;
        };
        let word = means.memory.find(means.me, descriptor.place(), 1);
        word.into_iter().for_each(|word| prefetch(word.address));
        records = rest;
    }
    records.len()
}

pub fn malformed(sender: Sender) -> Fault {
    Fault::Protocol { origin: sender.pe, what: "a malformed message" }
}
