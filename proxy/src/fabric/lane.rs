//! One context's outgoing traffic: turns requests into work requests on its links.
//!
//! A small request is packed as a record into its link's open message. A large one becomes RMA, for
//! which the lane first asks the target for the key to the *segment*, the `SEGMENT_BYTES` of a
//! space that are registered together. Where RMA cannot be used, a large request is packed too. The
//! lane also matches each reply to the request that asked for it.

use std::collections::HashMap;
use std::sync::Arc;

use bytemuck::pod_read_unaligned;

use super::buffers::{Buffers, Pool};
use super::lane_id::LaneId;
use super::link::Transfer;
use super::links::Links;
use super::message::{MAX_PACKED, Record, SEGMENT_BYTES};
use crate::buffer::{Dest, Side, Source};
use crate::descriptor::{Descriptor, Op, Place};
use crate::gpu::Gpu;
use crate::provider::{Limits, Region};
use crate::request::{Action, Request};

/// The most replies that a lane waits for at once.
const MAX_AWAITED: usize = 4096;
const WORD: usize = size_of::<u64>();

/// Names the last work request of a submitted request, to ask later whether it has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub(super) pe: u32,
    pub(super) index: u64,
}

/// A reply that is still to come.
struct Awaited {
    pe: u32,
    /// The work request that asked for it.
    index: u64,
    content: Content,
}

/// What a reply brings.
enum Content {
    /// A get's data or an atomic's old value, which goes there.
    Data(Dest),
    /// The `Region` of that segment.
    Region(Place),
}

impl Content {
    fn len(&self) -> usize {
        match self {
            Self::Data(dest) => dest.len(),
            Self::Region(_) => size_of::<Region>(),
        }
    }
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
    limits: Limits,
    gpu: Arc<Gpu>,
    pub links: Links,
    /// Indexed by the number that the request carries and its reply repeats.
    awaited: Vec<Option<Awaited>>,
    spare_numbers: Vec<usize>,
    /// The keys to peers' segments. One is `None` while its owner is being asked.
    regions: HashMap<(u32, Place), Option<Region>>,
    /// How many requests have been queued in full.
    pub operations: u64,
    /// Set when waiting for more to pack would gain nothing: no burst is likely, a message has
    /// filled, or RMA is queued. The submitter clears it, and posts at once.
    pub is_urgent: bool,
}

impl Lane {
    pub fn new(id: LaneId, npes: u32, limits: Limits, gpu: Arc<Gpu>) -> Self {
        Self {
            links: Links::new(npes, id.is_lazy(), gpu.clone()),
            limits,
            gpu,
            awaited: Vec::with_capacity(MAX_AWAITED),
            spare_numbers: Vec::with_capacity(MAX_AWAITED),
            regions: HashMap::new(),
            operations: 0,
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
        Some(Receipt { pe, index: link.last() })
    }

    /// Queues as much of the request as there is room for. If that is not all, returns `None`
    /// and leaves the rest in `request`.
    #[inline]
    pub fn submit(&mut self, buffers: &Buffers, pe: u32, request: &mut Request) -> Option<Receipt> {
        assert!(!request.is_empty(), "an empty request has no work request to wait for");
        while !request.is_empty() {
            let remote = match request.len() {
                ..=MAX_PACKED => Region::NONE,
                _ => self.remote(buffers, pe, request)?,
            };
            let len = if remote == Region::NONE {
                self.pack(buffers, pe, request)?
            } else {
                self.push_rma(buffers, pe, request, remote)?
            };
            request.advance(len);
        }
        self.operations += 1;
        Some(Receipt { pe, index: self.links.to(pe).last() })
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

    /// The remote address and key of a request's start, or `Region::NONE` if it must be packed. It
    /// is `None` until the target has sent the key.
    ///
    /// Packing is also how GPU memory is staged: the GPU fills or empties some messages while the
    /// network carries others.
    #[cold]
    fn remote(&mut self, buffers: &Buffers, pe: u32, request: &Request) -> Option<Region> {
        let (place, action) = (request.place(), request.action());
        // Without remote CQ data, nothing would tell the target that a write has arrived.
        let can_be_ordered = self.limits.cq_data_mask != 0 || matches!(action, Action::Get(_));
        if !can_be_ordered || action.side() == Side::Gpu && !self.gpu.has_rma() {
            return Some(Region::NONE);
        }
        let within = place.offset % SEGMENT_BYTES;
        let region = self.region(buffers, pe, Place { offset: place.offset - within, ..place })?;
        Some(Region { address: region.address.saturating_add(within), ..region })
    }

    /// Queues one RMA transfer for the start of the request, and returns its length.
    #[cold]
    fn push_rma(
        &mut self,
        buffers: &Buffers,
        pe: u32,
        request: &Request,
        remote: Region,
    ) -> Option<usize> {
        self.links.require_room(buffers, pe)?;
        let room = SEGMENT_BYTES - request.place().offset % SEGMENT_BYTES;
        let len = request.len().min(room as usize).min(self.limits.max_transfer);
        let (transfer, op) = match request.action().slice(0, len) {
            Action::Put(source) => (Transfer::Write { source, remote }, Op::Put),
            Action::Get(dest) => (Transfer::Read { dest, remote }, Op::Get),
            Action::Atomic { .. } | Action::FetchAtomic { .. } => panic!("an atomic is one word"),
        };
        self.links.push(pe, transfer, (op, len));
        self.is_urgent = true;
        Some(len)
    }

    /// The key to a peer's segment, or `None` until its owner has answered.
    fn region(&mut self, buffers: &Buffers, pe: u32, segment: Place) -> Option<Region> {
        if let Some(known) = self.regions.get(&(pe, segment)) {
            return *known;
        }
        let descriptor = Descriptor::new(Op::Locate, segment, size_of::<Region>());
        self.ask(buffers, pe, descriptor, &[], Content::Region(segment))?;
        self.regions.insert((pe, segment), None);
        None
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
        if self.spare_numbers.is_empty() && self.awaited.len() == MAX_AWAITED {
            return None;
        }
        let payload = self.record(buffers, pe, descriptor, size_of_val(arguments) + WORD)?;
        let number = self.spare_numbers.pop().unwrap_or_else(|| {
            self.awaited.push(None);
            self.awaited.len() - 1
        });
        for (at, word) in arguments.iter().enumerate() {
            payload.slice(at * WORD, WORD).write(&word.to_ne_bytes());
        }
        payload.skip(size_of_val(arguments)).write(&(number as u64).to_ne_bytes());
        let link = self.links.to(pe);
        let index = link.last();
        link.expect_reply(index);
        self.awaited[number] = Some(Awaited { pe, index, content });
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
        self.links.push(pe, Transfer::Message(buffers.take(Pool::Requests)?), first_op);
        Some(())
    }

    /// Forgets the keys to peers' segments that are gone.
    pub fn forget(&mut self, is_gone: impl Fn(&Place) -> bool) {
        self.regions.retain(|(_, place), _| !is_gone(place));
    }

    /// Delivers a reply from `pe`. Returns false if nothing asked for it.
    pub fn deliver(&mut self, pe: u32, reply: &Record) -> bool {
        let number = reply.descriptor.offset as usize;
        let Some(Some(Awaited { pe: asked, index, content })) = self.awaited.get(number) else {
            return false;
        };
        if *asked != pe || content.len() != reply.payload.len() {
            return false;
        }
        let index = *index;
        match *content {
            Content::Data(dest) => {
                if let Some(job) = self.gpu.write(dest, reply.payload) {
                    self.links.to(pe).hold(index, job);
                }
            }
            Content::Region(segment) => {
                self.regions.insert((pe, segment), Some(pod_read_unaligned(reply.payload)));
            }
        }
        self.awaited[number] = None;
        self.spare_numbers.push(number);
        self.links.update(pe, |link| link.note_reply(index));
        true
    }
}
