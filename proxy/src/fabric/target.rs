//! The receiving side: applies each link's messages in order, and prepares the answers.
//!
//! `network` brings messages in any order. One that is early, or that must wait for the GPU or for
//! a reply buffer, is held until a later pass. Replies and acknowledgements go to the `Outbox`,
//! from which `network` sends them.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use bytemuck::pod_read_unaligned;

use super::acknowledgements::Acknowledgements;
use super::buffers::{Buffers, Packet, Pool};
use super::keys::{Keys, OPTIONAL};
use super::lane_id::LaneId;
use super::message::{Fetch, Record, Sender, TransferId, WINDOW, split_record};
use super::rails::Rails;
use crate::atomic::Atomic;
use crate::buffer::{Dest, Side};
use crate::descriptor::{Amo, Descriptor, Op, Place};
use crate::fault::Fault;
use crate::gpu::{Gpu, JobNumber, PendingJob};
use crate::memory::Memory;
use crate::prefetch::prefetch;
use crate::receives::{MAX_SEND, ReceiveQueue, Received};
use crate::request::Action;
use crate::sync::keep_order;

/// The parts of this PE that applying a record may need.
pub struct ThisPe<'a> {
    pub me: u32,
    pub memory: &'a dyn Memory,
    pub gpu: &'a Gpu,
    pub buffers: &'a Buffers,
    pub receives: &'a ReceiveQueue,
    pub rails: &'a mut Rails,
    /// Whether the provider keeps peers' writes in order.
    pub offloads: bool,
}

impl ThisPe<'_> {
    /// Opens the segment that starts at `place` to RMA on so many rails. `None` if there is no such
    /// segment.
    #[cold]
    fn keys(&mut self, place: Place, side: Side, rails: usize, is_optional: bool) -> Option<Keys> {
        if is_optional && side == Side::Host && !self.rails.can_afford(self.memory, place)? {
            return Some(Keys::declined(rails));
        }
        let register = |rail| self.rails.register(rail, (self.memory, self.gpu), place);
        let (regions, lens): (_, Vec<_>) = (0..rails).map(register).collect::<Option<_>>()?;
        // Nobody would flush a GPU after an offloaded write.
        let is_ordered = self.offloads && (side == Side::Host || self.gpu.orders_network_writes());
        let len = lens.into_iter().min()?;
        Some(Keys { offload: (is_ordered && len != 0).then_some(side), len, regions })
    }
}

/// What the target sends back once the records before it have taken effect.
enum Answer {
    Reply(Packet),
    Acknowledgement { number: u64, is_due: bool },
}

/// The target's end of one link.
#[derive(Default)]
struct IncomingLink {
    lane: u16,
    /// Messages and writes up to this number have taken effect, or are with the GPU.
    applied: u64,
    /// How many writes, and records other than requests for keys, those were.
    served: u64,
    /// The latest message that has asked for its acknowledgement.
    asked: u64,
    /// Sends of which only a part has come, one at most for each channel.
    arriving: Vec<Received>,
    /// Records that cannot be applied yet, by number; at most `WINDOW` messages. They are copies,
    /// because holding receive buffers could keep out the very message that they wait for.
    held: BTreeMap<u64, Vec<u8>>,
    job: PendingJob,
    /// The replies so far to the message that is being applied.
    reply: Option<Packet>,
    /// Answers, in order, each with the GPU job that it waits for.
    deferred: VecDeque<(JobNumber, Answer)>,
    /// Whether the sender has asked for a key, as it must before it writes.
    may_write: bool,
    /// Whether the link is in `Target::stalled`.
    is_listed: bool,
}

/// What the target has yet to send.
pub struct Outbox {
    pub replies: VecDeque<(Sender, Packet)>,
    pub acknowledgements: Acknowledgements,
}

/// Each PE's incoming links, in the order of their lanes. A link is made on first use.
struct IncomingLinks(Vec<Vec<IncomingLink>>);

impl IncomingLinks {
    fn get(&self, Sender { pe, lane }: Sender) -> Option<&IncomingLink> {
        let links = self.0.get(pe as usize)?;
        links.get(links.binary_search_by_key(&lane, |link| link.lane).ok()?)
    }

    #[inline]
    fn entry(&mut self, Sender { pe, lane }: Sender) -> &mut IncomingLink {
        let links = &mut self.0[pe as usize];
        let at = links.binary_search_by_key(&lane, |link| link.lane).unwrap_or_else(|at| {
            // Most PEs use a lane or two, and there may be thousands of PEs.
            links.reserve_exact(1);
            links.insert(at, IncomingLink { lane, ..IncomingLink::default() });
            at
        });
        &mut links[at]
    }
}

pub struct Target {
    links: IncomingLinks,
    /// The links that have held records or deferred answers.
    stalled: Vec<Sender>,
    pub outbox: Outbox,
}

impl Target {
    pub fn new(npes: u32) -> Self {
        let (replies, stalled) = Default::default();
        let outbox = Outbox { replies, acknowledgements: Acknowledgements::new(npes) };
        Self { links: IncomingLinks((0..npes).map(|_| Vec::new()).collect()), stalled, outbox }
    }

    /// How many of other PEs' writes and records have taken effect, on the lanes of contexts.
    pub fn served(&self) -> u64 {
        let links = self.links.0.iter().flatten();
        links.filter(|link| link.lane != LaneId::COLLECTIVES.0).map(|link| link.served).sum()
    }

    pub fn has_backlog(&self) -> bool {
        let Outbox { replies, acknowledgements, .. } = &self.outbox;
        !self.stalled.is_empty() || !replies.is_empty() || acknowledgements.may_be_due()
    }

    /// Applies the records of a link's message, or holds them if their turn has not come. It
    /// comes with its number, and whether it asks for a prompt acknowledgement.
    pub fn receive(
        &mut self,
        this_pe: &mut ThisPe,
        sender: Sender,
        (number, asks): (u64, bool),
        mut records: &[u8],
    ) -> Result<(), Fault> {
        let link = self.links.entry(sender);
        let window = link.applied + 1..=link.applied + WINDOW;
        if !window.contains(&number) || link.held.contains_key(&number) {
            return Err(Fault::Protocol { origin: sender.pe, what: "a message out of sequence" });
        }
        if asks {
            link.asked = link.asked.max(number);
        }
        if number != link.applied + 1
            || !link.run(this_pe, &mut self.outbox, sender, &mut records)?
        {
            link.held.insert(number, records.to_vec());
        }
        if link.is_stalled() && !mem::replace(&mut link.is_listed, true) {
            self.stalled.push(sender);
        }
        Ok(())
    }

    /// Gives a write, whose data has arrived already, its turn as a message with no records.
    ///
    /// An empty write needs no key, so this may be a stranger's. Without the token its id names a
    /// link at random, and almost never one that has asked for a key, so it is ignored.
    pub fn note_write(&mut self, this_pe: &mut ThisPe, id: TransferId) -> Result<(), Fault> {
        let sender = Sender { pe: id.pe(), lane: id.lane() };
        match self.links.get(sender).filter(|link| link.may_write) {
            Some(link) => self.receive(this_pe, sender, (id.number(link.applied + 1), false), &[]),
            None => Ok(()),
        }
    }

    /// Retries what was held or deferred. Returns whether that finished any message.
    pub fn resume(&mut self, this_pe: &mut ThisPe) -> Result<bool, Fault> {
        let mut moved = false;
        for index in (0..self.stalled.len()).rev() {
            let sender = self.stalled[index];
            let link = self.links.entry(sender);
            let finished = this_pe.gpu.finished();
            while link.deferred.front().is_some_and(|(job, _)| *job <= finished)
                && let Some((_, answer)) = link.deferred.pop_front()
            {
                self.outbox.push(sender, answer);
            }
            while let Some(mut held) = link.held.remove(&(link.applied + 1)) {
                let mut rest = held.as_slice();
                if !link.run(this_pe, &mut self.outbox, sender, &mut rest)? {
                    held.drain(..held.len() - rest.len());
                    link.held.insert(link.applied + 1, held);
                    break;
                }
                moved = true;
            }
            link.is_listed = link.is_stalled();
            if !link.is_listed {
                self.stalled.swap_remove(index);
            }
        }
        Ok(moved)
    }
}

impl IncomingLink {
    #[inline]
    fn is_stalled(&self) -> bool {
        !(self.held.is_empty() && self.deferred.is_empty())
    }

    /// Queues an answer, behind the link's work on the GPU if there is any.
    #[inline]
    fn answer(&mut self, outbox: &mut Outbox, sender: Sender, answer: Answer) {
        if self.job.get().is_none() && self.deferred.is_empty() {
            outbox.push(sender, answer);
        } else {
            self.deferred.push_back((self.job.get().unwrap_or_default(), answer));
        }
    }

    /// Applies the next message. If it must wait, leaves the rest in `records` and returns false.
    fn run(
        &mut self,
        this_pe: &mut ThisPe,
        outbox: &mut Outbox,
        sender: Sender,
        records: &mut &[u8],
    ) -> Result<bool, Fault> {
        // The bytes at the end of `records` that `prefetch_atomics` has not looked at.
        let mut unfetched = records.len();
        self.served += u64::from(records.is_empty());
        while !records.is_empty() {
            let (record, rest) = split_record(records).ok_or_else(|| malformed(sender))?;
            if record.op == Op::Atomic && records.len() <= unfetched {
                unfetched = prefetch_atomics(this_pe, rest);
            }
            // Records do not say where the origin fenced. RMA that came before is covered too.
            keep_order();
            if !self.apply(this_pe, outbox, sender, &record)? {
                return Ok(false);
            }
            self.served += u64::from(record.op != Op::Locate);
            *records = rest;
        }
        // An answer says that the records are visible, to this PE's neighbours too.
        keep_order();
        self.applied += 1;
        if let Some(packet) = self.reply.take() {
            self.answer(outbox, sender, Answer::Reply(packet));
        }
        let number = self.applied;
        let is_due = number == self.asked || !LaneId(sender.lane).is_lazy();
        self.answer(outbox, sender, Answer::Acknowledgement { number, is_due });
        Ok(true)
    }

    /// Checks and applies one record. Returns false, having done nothing, if the record must wait
    /// for the GPU or for a reply buffer.
    #[inline]
    fn apply(
        &mut self,
        this_pe: &mut ThisPe,
        outbox: &mut Outbox,
        sender: Sender,
        &Record { op, descriptor, payload }: &Record,
    ) -> Result<bool, Fault> {
        let (place, len) = (descriptor.place(), descriptor.len as usize);
        let out_of_bounds = || Fault::OutOfBounds { origin: sender.pe, descriptor };
        let amo = || Amo::from_byte(descriptor.amo).ok_or_else(|| malformed(sender));

        if op == Op::Send {
            // The receiver takes a send to mean that the puts before it have landed.
            let is_ready = !self.job.is_running(this_pe.gpu);
            if is_ready {
                self.add_to_send(this_pe.receives, sender, place, payload)?;
            }
            return Ok(is_ready);
        }
        let extent = if op == Op::Locate { 1 } else { len };
        let target = this_pe.memory.find(this_pe.me, place, extent);
        if target.is_some_and(|target| target.side() == Side::Host)
            && self.job.is_running(this_pe.gpu)
        {
            return Ok(false);
        }
        let mut reply = Dest::EMPTY;
        if matches!(op, Op::Get | Op::FetchAtomic | Op::Locate) {
            let number = pod_read_unaligned(&payload[payload.len() - size_of::<u64>()..]);
            let Some(room) = self.start_reply(this_pe.buffers, outbox, sender, number, len) else {
                return Ok(false);
            };
            reply = room;
        }
        let action = match op {
            Op::Put => {
                self.job.note(this_pe.gpu.write(target.ok_or_else(out_of_bounds)?.dest(), payload));
                return Ok(true);
            }
            Op::Get => Action::Get(reply),
            Op::Atomic => {
                let atomic = Atomic::new(amo()?, pod_read_unaligned(payload));
                Action::Atomic { atomic, width: len }
            }
            Op::FetchAtomic => {
                let Fetch { operand, comparand, .. } = pod_read_unaligned(payload);
                let atomic = Atomic { amo: amo()?, operand, comparand };
                Action::FetchAtomic { atomic, old: reply }
            }
            Op::Locate => {
                let rails = (1..=this_pe.rails.len()).find(|rails| Keys::bytes(*rails) == len);
                let rails = rails.ok_or_else(|| malformed(sender))?;
                let is_optional = descriptor.amo == OPTIONAL;
                let keys = target
                    .and_then(|target| this_pe.keys(place, target.side(), rails, is_optional));
                // If there is no such memory, the put that follows makes the better report.
                let keys = keys.or_else(|| is_optional.then(|| Keys::declined(rails)));
                keys.ok_or_else(out_of_bounds)?.write(reply);
                self.may_write = true;
                return Ok(true);
            }
            _ => return Err(malformed(sender)),
        };
        if !action.is_aligned_at(place) {
            return Err(out_of_bounds());
        }
        // If this starts a GPU job, `answer` keeps the reply's packet back until it has finished.
        self.job.note(this_pe.gpu.start(target.ok_or_else(out_of_bounds)?, action));
        Ok(true)
    }

    /// Stores a part of a send, and queues the send if that was its last.
    fn add_to_send(
        &mut self,
        receives: &ReceiveQueue,
        sender: Sender,
        Place { space: channel, offset: following }: Place,
        part: &[u8],
    ) -> Result<(), Fault> {
        let following = following as usize;
        let mut send = match self.arriving.iter().position(|send| send.channel == channel) {
            Some(at) => self.arriving.swap_remove(at),
            None if following <= MAX_SEND - part.len() => {
                receives.start(sender.pe, channel, part.len() + following)
            }
            None => return Err(malformed(sender)),
        };
        if !send.fill(part, following) {
            return Err(malformed(sender));
        }
        if following == 0 {
            receives.push(send)
        } else {
            self.arriving.push(send)
        }
        Ok(())
    }

    /// Adds a reply to request `number`, and returns the room for its `len` bytes.
    fn start_reply(
        &mut self,
        buffers: &Buffers,
        outbox: &mut Outbox,
        sender: Sender,
        number: u64,
        len: usize,
    ) -> Option<Dest> {
        if let Some(full) = self.reply.take_if(|packet| !packet.fits(len)) {
            self.answer(outbox, sender, Answer::Reply(full));
        }
        if self.reply.is_none() {
            self.reply = buffers.take(Pool::Replies);
        }
        let descriptor = Descriptor::new(Op::Reply, Place { space: 0, offset: number }, len);
        Some(self.reply.as_mut()?.push(descriptor, len))
    }
}

impl Outbox {
    #[inline]
    fn push(&mut self, sender: Sender, answer: Answer) {
        match answer {
            Answer::Reply(packet) => self.replies.push_back((sender, packet)),
            Answer::Acknowledgement { number, is_due } => {
                self.acknowledgements.owe(sender, number, is_due);
            }
        }
    }
}

/// Prefetches the words of the atomics at the start of `records`, and returns how many bytes follow
/// them. A CPU overlaps nothing with an atomic's cache miss, so a run would take its misses one by
/// one.
fn prefetch_atomics(this_pe: &ThisPe, mut records: &[u8]) -> usize {
    const RUN: usize = 32;
    for _ in 0..RUN {
        let Some((Record { op: Op::Atomic, descriptor, .. }, rest)) = split_record(records) else {
            break;
        };
        let word = this_pe.memory.find(this_pe.me, descriptor.place(), 1);
        word.into_iter().for_each(|word| prefetch(word.address()));
        records = rest;
    }
    records.len()
}

pub fn malformed(sender: Sender) -> Fault {
    Fault::Protocol { origin: sender.pe, what: "a malformed message" }
}
