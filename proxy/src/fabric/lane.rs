//! One context's outgoing traffic: turns requests into work requests on its links.
//!
//! A small request is packed as a record into its link's open message. A large one becomes RMA, for
//! which the lane first asks the target for the key to the *segment*, the `SEGMENT_BYTES` of a
//! space that are registered together. It is cut into a *stripe* for each rail. Where RMA cannot be
//! used, a large request is packed too.

use std::sync::Arc;

use super::awaited::{Awaited, Content, Reply};
use super::buffers::{Buffers, Pool};
use super::keys::{Keys, KnownKeys};
use super::lane_id::LaneId;
use super::link::{Outgoing, Rma, Transfer};
use super::links::Links;
use super::message::{MAX_PACKED, Record};
use super::offload;
use super::paths::Paths;
use super::tally::{Counters, Tally};
use crate::buffer::{Dest, Side, Source};
use crate::descriptor::{Descriptor, Op, Place};
use crate::gpu::Gpu;
use crate::provider::Limits;
use crate::request::{Action, Request};
use crate::segment::{rest_of_segment, segment_of};

const WORD: usize = size_of::<u64>();
/// The least that is worth a rail of its own. A fast NIC moves it in about one trip's time.
const STRIPE_BYTES: usize = 64 << 10;

/// Names the last work request of a submitted request, to ask later whether it has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub(super) pe: u32,
    pub(super) index: u64,
}

/// The descriptor of a record that carries the first `len` bytes of a request.
#[inline(always)]
fn describe(request: &Request, len: usize) -> Descriptor {
    let op = match request.action() {
        Action::Put(_) => Op::Put,
        Action::Get(_) => Op::Get,
        Action::Atomic { .. } => Op::Atomic,
        Action::FetchAtomic { .. } => Op::FetchAtomic,
    };
    let amo = request.action().atomic().map_or(0, |atomic| atomic.amo as u8);
    Descriptor { amo, ..Descriptor::new(op, request.place(), len) }
}

pub struct Lane {
    id: LaneId,
    paths: Arc<Paths>,
    gpu: Arc<Gpu>,
    pub links: Links,
    awaited: Awaited,
    keys: KnownKeys,
    /// How many requests have been queued in full.
    pub operations: u64,
    /// How many of those were reads.
    reads: u64,
    /// Set when waiting for more to pack would gain nothing: no burst is likely, a message has
    /// filled, or RMA is queued. The submitter clears it, and posts at once.
    pub is_urgent: bool,
}

impl Lane {
    pub fn new(id: LaneId, paths: Arc<Paths>, gpu: Arc<Gpu>) -> Self {
        // Every transfer of a collective is followed by a send, which needs the target anyway.
        let limits = Limits { offloads: paths.limits.offloads && !id.is_lazy(), ..paths.limits };
        Self {
            id,
            links: Links::new(paths.npes(), id.is_lazy(), limits, gpu.clone()),
            paths,
            gpu,
            awaited: Awaited::new(),
            keys: KnownKeys::new(),
            operations: 0,
            reads: 0,
            is_urgent: false,
        }
    }

    /// As `submit`, for the case that a burst is made of: a put from the host or an atomic that
    /// fetches nothing, for which the link's open message has room. That changes nothing else in
    /// the lane. In any other case it does nothing, and returns `None`.
    #[inline(always)]
    pub fn append(&mut self, pe: u32, request: &Request) -> Option<Receipt> {
        let link = self.links.existing(pe)?;
        let packet = link.open_packet()?;
        match request.action() {
            Action::Put(source) if source.side() == Side::Host && source.len() <= MAX_PACKED => {
                packet.try_push(describe(request, source.len()), source.len())?.copy_from(source);
            }
            Action::Atomic { atomic, width } => {
                packet
                    .try_push(describe(request, width), WORD)?
                    .write(&atomic.operand.to_ne_bytes());
            }
            _ => return None,
        }
        self.operations += 1;
        link.count(false, 1);
        Some(Receipt { pe, index: link.last() })
    }

    /// Queues as much of the request as there is room for. If that is not all, returns `None`
    /// and leaves the rest in `request`.
    #[inline]
    pub fn submit(&mut self, buffers: &Buffers, pe: u32, request: &mut Request) -> Option<Receipt> {
        assert!(!request.is_empty(), "an empty request has no work request to wait for");
        while !request.is_empty() {
            let len = match request.len() {
                ..=MAX_PACKED => self.pack(buffers, pe, request)?,
                _ => self.submit_large(buffers, pe, request)?,
            };
            request.advance(len);
        }
        let (link, is_read) = (self.links.to(pe), request.action().is_read());
        self.operations += 1;
        self.reads += u64::from(is_read);
        link.count(is_read, 1);
        Some(Receipt { pe, index: link.last() })
    }

    pub fn counters(&self) -> Counters {
        let issued = Tally { writes: self.operations - self.reads, reads: self.reads };
        Counters { issued, completed: issued - self.links.unfinished() }
    }

    /// Queues a part of a send, which so many bytes will follow, on a PE's channel. If there is no
    /// room for all of it, returns `None` and leaves the rest in `part`.
    #[inline]
    pub fn send(
        &mut self,
        buffers: &Buffers,
        (pe, channel): (u32, u16),
        part: &mut Source,
        following: usize,
    ) -> Option<Receipt> {
        while !part.is_empty() {
            if self.links.to(pe).open_packet().is_none_or(|packet| packet.room() == 0) {
                self.start_message(buffers, pe, (Op::Send, part.len() + following))?;
            }
            let packet = self.links.to(pe).open_packet()?;
            let len = part.len().min(packet.room());
            let place = Place { space: channel, offset: (part.len() - len + following) as u64 };
            let payload = packet.push(Descriptor::new(Op::Send, place, len), len);
            self.fill(pe, payload, part.slice(0, len));
            *part = part.skip(len);
        }
        self.operations += 1;
        Some(Receipt { pe, index: self.links.to(pe).last() })
    }

    /// Copies a payload into the link's open message, which then waits if the GPU does that.
    #[inline(always)]
    fn fill(&mut self, pe: u32, payload: Dest, source: Source) {
        if let Some(job) = self.gpu.copy(payload, source) {
            let link = self.links.to(pe);
            link.hold(link.last(), job);
        }
    }

    /// Packs the start of the request, and returns how many bytes that was.
    #[inline]
    fn pack(&mut self, buffers: &Buffers, pe: u32, request: &Request) -> Option<usize> {
        let len = request.len().min(MAX_PACKED);
        let descriptor = describe(request, len);
        match request.action() {
            Action::Put(source) => {
                let payload = self.record(buffers, pe, descriptor, len)?;
                self.fill(pe, payload, source.slice(0, len));
            }
            Action::Get(dest) => {
                self.ask(buffers, pe, descriptor, &[], Content::Data(dest.slice(0, len)))?;
            }
            Action::Atomic { atomic, .. } => {
                self.record(buffers, pe, descriptor, WORD)?.write(&atomic.operand.to_ne_bytes());
            }
            Action::FetchAtomic { atomic, old } => {
                // With the number that `ask` adds, these make a `message::Fetch`.
                let arguments = [atomic.operand, atomic.comparand];
                self.ask(buffers, pe, descriptor, &arguments, Content::Data(old))?;
            }
        }
        Some(len)
    }

    /// How many bytes at a request's start one RMA transfer could carry.
    fn reach(&self, request: &Request) -> usize {
        let (limits, local) =
            (self.paths.limits, request.action().local().unwrap_or(Source::EMPTY));
        let is_on_gpu = local.side() == Side::Gpu;
        if self.id == LaneId::STAGING || is_on_gpu && !self.gpu.has_rma() {
            return 0;
        }
        let len = request.len().min(rest_of_segment(request.place())).min(limits.max_transfer);
        let is_ours_to_register = is_on_gpu || limits.needs_registration;
        let takes_private =
            if is_on_gpu { limits.takes_private_gpu } else { limits.takes_private_host };
        if takes_private && !is_ours_to_register {
            return len;
        }
        match self.paths.owner.memory().place_of(local.address().addr()) {
            Some(own) if is_ours_to_register => len.min(rest_of_segment(own)),
            None if !takes_private => 0,
            _ => len,
        }
    }

    /// Queues the start of a request that is larger than a message, and returns its length. `None`
    /// if there is no room, or until the target has sent its keys.
    ///
    /// Packing is also how GPU memory is staged: the GPU fills or empties some messages while the
    /// network carries others.
    #[cold]
    fn submit_large(&mut self, buffers: &Buffers, pe: u32, request: &Request) -> Option<usize> {
        let (place, mut reach) = (request.place(), self.reach(request));
        if reach > MAX_PACKED {
            reach = reach.min(self.keys(buffers, pe, segment_of(place))?.room(place));
        }
        // A provider may copy a short transfer with the CPU, and so call a GPU's driver.
        if reach <= MAX_PACKED {
            return self.pack(buffers, pe, request);
        }
        self.links.require_room(buffers, pe)?;
        let (link, keys) = (self.links.to(pe), self.keys[&(pe, segment_of(place))].as_ref()?);
        let rails = self.paths.rails_to(pe) as u8;
        let stripe = if link.is_idle() { 0 } else { link.transfers % rails };
        let most = if link.stripes_left == 0 { rails } else { link.stripes_left };
        let stripes = (reach / STRIPE_BYTES).clamp(1, most.into());
        (link.transfers, link.stripes_left) = (stripe + 1, stripes as u8 - 1);
        let len = reach.div_ceil(stripes);
        let remote = keys.remote(self.paths.rail(self.id, pe, stripe.into()), place);
        // Only one rail's writes are in order.
        let is_alone = stripe == 0 && stripes == 1 && !self.id.is_lazy();
        let rma = Rma { place, remote, stripe, offload: keys.offload.filter(|_| is_alone) };
        let (transfer, op) = match request.action().slice(0, len) {
            Action::Put(source) => (Transfer::Write(source, rma), Op::Put),
            Action::Get(dest) => (Transfer::Read(dest, rma), Op::Get),
            Action::Atomic { .. } | Action::FetchAtomic { .. } => panic!("an atomic is one word"),
        };
        self.links.push(pe, transfer, (op, len));
        self.is_urgent = true;
        Some(len)
    }

    /// The keys to a peer's segment, or `None` until its owner has answered.
    fn keys(&mut self, buffers: &Buffers, pe: u32, segment: Place) -> Option<&Keys> {
        let is_declined = |keys: &Option<Keys>| keys.as_ref().is_some_and(Keys::is_declined);
        if self.keys.get(&(pe, segment)).is_none_or(is_declined) {
            let content = Content::Keys(segment, self.paths.rails_to(pe));
            let descriptor = Descriptor::new(Op::Locate, segment, content.len());
            self.ask(buffers, pe, descriptor, &[], content)?;
            self.keys.insert((pe, segment), None);
        }
        self.keys[&(pe, segment)].as_ref()
    }

    /// As `Links::take_next`.
    #[inline]
    pub fn take_next(&mut self, turns: &mut usize) -> Option<(u32, Outgoing)> {
        let Self { id, paths, links, keys, awaited, .. } = self;
        links.take_next(turns, |pe, link| offload::prepare((paths, *id), (pe, link), keys, awaited))
    }

    /// Packs a record that the target replies to. Its payload is the arguments, and then a number
    /// by which the reply is recognised.
    fn ask(
        &mut self,
        buffers: &Buffers,
        pe: u32,
        descriptor: Descriptor,
        arguments: &[u64],
        content: Content,
    ) -> Option<()> {
        if self.awaited.is_full() {
            return None;
        }
        let payload = self.record(buffers, pe, descriptor, size_of_val(arguments) + WORD)?;
        for (at, word) in arguments.iter().enumerate() {
            payload.slice(at * WORD, WORD).write(&word.to_ne_bytes());
        }
        let link = self.links.to(pe);
        let index = link.last();
        self.awaited.add((pe, link, index), content, payload.skip(size_of_val(arguments)));
        Some(())
    }

    /// Appends a record to the link's open message or to a new one, and returns the room for its
    /// payload. `None` if the link is full or there is no buffer.
    #[inline(always)]
    fn record(
        &mut self,
        buffers: &Buffers,
        pe: u32,
        descriptor: Descriptor,
        payload: usize,
    ) -> Option<Dest> {
        if !self.links.to(pe).open_packet().is_some_and(|packet| packet.fits(payload)) {
            let op = Op::from_byte(descriptor.op).unwrap_or(Op::Put);
            self.start_message(buffers, pe, (op, descriptor.len as usize))?;
        }
        Some(self.links.to(pe).open_packet()?.push(descriptor, payload))
    }

    /// Pushes an empty message onto the link.
    fn start_message(&mut self, buffers: &Buffers, pe: u32, first_op: (Op, usize)) -> Option<()> {
        self.links.require_room(buffers, pe)?;
        let link = self.links.to(pe);
        let is_urgent = link.open_packet().is_some() || link.is_idle() && !link.is_bursty;
        self.is_urgent |= is_urgent;
        let pool = if self.id == LaneId::STAGING { Pool::Staging } else { Pool::Requests };
        self.links.push(pe, Transfer::Message(buffers.take(pool)?), first_op);
        Some(())
    }

    /// Forgets the keys to peers' segments that are gone.
    pub fn forget(&mut self, is_gone: impl Fn(&Place) -> bool) {
        self.keys.retain(|(_, place), _| !is_gone(place));
        self.awaited.forget(is_gone);
    }

    /// Delivers a reply from `pe`. Returns false if nothing asked for it.
    pub fn deliver(&mut self, pe: u32, reply: &Record) -> bool {
        let number = reply.descriptor.offset as usize;
        let Some(Reply { index, content, .. }) = self.awaited.take(pe, number, reply.payload.len())
        else {
            return false;
        };
        match content {
            Content::Data(dest) => {
                if let Some(job) = self.gpu.write(dest, reply.payload) {
                    self.links.to(pe).hold(index, job);
                }
            }
            Content::Stale(_) => {}
            Content::Keys(segment, _) => {
                let mut keys = Keys::read(reply.payload);
                keys.offload.take_if(|_| !self.paths.limits.offloads);
                self.keys.insert((pe, segment), Some(keys));
            }
        }
        self.links.update(pe, |link| link.note_reply(index));
        true
    }
}
