//! Owns the provider, and is the only module that posts to it or polls it.
//!
//! It posts the lanes' work requests and the target's answers. It reads the completions, checks
//! that each message has the job's token, and hands it on: requests to `target`, and replies and
//! acknowledgements to their lanes. Only the thread with the engine's lock comes here.

use std::sync::Arc;
use std::{mem, slice};

use super::buffers::{Buffers, Packet, Pool, RECEIVE_BUFFERS};
use super::lane::Lane;
use super::lane_id::LaneId;
use super::link::{Outgoing, Transfer};
use super::message::{
    Header, MAX_LANES, PROMPT_ACK, Sender, TransferId, WINDOW, split_header, split_record,
};
use super::origin::Origin;
use super::target::{Target, ThisPe, malformed};
use crate::buffer::Side;
use crate::descriptor::{Op, Place};
use crate::fault::Fault;
use crate::memory::Memory;
use crate::provider::{Event, Posted, Provider, Work};
use crate::receives::ReceiveQueue;

/// What a completion's tag stands for.
enum Tag {
    /// A send or a receive, by its buffer's index.
    Buffer(usize),
    /// A read or a write, by its destination, its lane and its work request's index.
    Transfer(TransferId),
}

impl Tag {
    const TRANSFER: u64 = 1 << 32;

    fn encode(self) -> u64 {
        match self {
            Self::Buffer(index) => index as u64,
            Self::Transfer(id) => Self::TRANSFER | u64::from(id.0),
        }
    }

    fn decode(tag: u64) -> Self {
        if tag < Self::TRANSFER {
            Self::Buffer(tag as usize)
        } else {
            Self::Transfer(TransferId(tag as u32))
        }
    }
}

pub struct Network {
    pub provider: Box<dyn Provider>,
    /// The origin's buffers. This field follows `provider`, so that they outlive it.
    buffers: Arc<Buffers>,
    me: u32,
    npes: u32,
    token: u64,
    /// Remote CQ data has no room for the token, so it travels XORed with these bits of the token.
    cq_data_mask: u64,
    target: Target,
    receives: Arc<ReceiveQueue>,
    /// Receive buffers that are not with the provider.
    unposted: Vec<usize>,
    /// Whether a peer is likely to be waiting for an acknowledgement of what this pass has
    /// received.
    is_awaited: bool,
    /// Scratch space, kept so that a pass allocates nothing.
    events: Vec<Event>,
    /// Sends, writes and reads that the provider has accepted.
    pub posts: u64,
}

impl Network {
    /// Every later call must be given the same `origin`.
    pub fn new(
        mut provider: Box<dyn Provider>,
        origin: &Origin,
        receives: Arc<ReceiveQueue>,
        (me, npes): (u32, u32),
        token: u64,
    ) -> Result<Self, Fault> {
        provider.use_buffers(origin.buffers.all())?;
        let mut network = Self {
            cq_data_mask: provider.limits().cq_data_mask,
            provider,
            buffers: origin.buffers.clone(),
            me,
            npes,
            token,
            target: Target::new(npes),
            receives,
            unposted: RECEIVE_BUFFERS.collect(),
            is_awaited: false,
            events: Vec::with_capacity(2 * WINDOW as usize),
            posts: 0,
        };
        network.post_receives()?;
        Ok(network)
    }

    /// Whether there is work that no event will announce. Every pass retries it, because the
    /// completions that could prompt a retry may never come.
    #[inline]
    pub fn has_backlog(&self) -> bool {
        self.target.has_backlog() || !self.unposted.is_empty()
    }

    pub fn is_registered(&self, segment: Place) -> bool {
        self.target.outbox.is_registered(segment)
    }

    pub fn forget(&mut self, origin: &Origin, is_gone: impl Fn(&Place) -> bool) {
        origin.forget(&is_gone);
        self.target.outbox.forget(self.provider.as_mut(), is_gone);
    }

    /// Posts every lane's work requests, open messages included. Returns whether any went.
    pub fn flush(&mut self, origin: &Origin) -> Result<bool, Fault> {
        let before = self.posts;
        for lane in origin.ready_lanes() {
            self.flush_lane(origin, lane)?;
        }
        Ok(self.posts != before)
    }

    /// The lane is unlocked during each post, so that its owner can go on packing.
    fn flush_lane(&mut self, origin: &Origin, id: LaneId) -> Result<(), Fault> {
        let mut turns = usize::MAX;
        while turns > 0
            && let Some((pe, mut outgoing)) =
                origin.with(id, |lane| lane.links.take_next(&mut turns))
        {
            if !self.post(origin, id, pe, &mut outgoing)? {
                origin.with(id, |lane| lane.links.put_back(pe, outgoing, &mut turns));
            }
        }
        Ok(())
    }

    /// Posts one work request. Returns false if the provider has no room for it.
    fn post(
        &mut self,
        origin: &Origin,
        LaneId(lane): LaneId,
        pe: u32,
        Outgoing { index, number, transfer, wants_prompt_ack, .. }: &mut Outgoing,
    ) -> Result<bool, Fault> {
        let (work, side) = match *transfer {
            Transfer::Message(ref mut packet) => {
                let lane = if *wants_prompt_ack { lane | PROMPT_ACK } else { lane };
                return self.send(Sender { pe, lane }, *number, packet);
            }
            Transfer::Write { source, remote } => {
                let TransferId(id) = TransferId::new(self.me, lane, *number);
                let cq_data = (u64::from(id) ^ self.token) & self.cq_data_mask;
                (Work::Write { pe, source, remote, cq_data }, source.side())
            }
            Transfer::Read { dest, remote } => (Work::Read { pe, dest, remote }, dest.side()),
        };
        let tag = Tag::Transfer(TransferId::new(pe, lane, *index)).encode();
        let mut post = || self.provider.post(work, tag);
        // The provider registers the local buffer, which for GPU memory calls the GPU's driver.
        let posted = if side == Side::Gpu { origin.gpu.in_driver(post) } else { post() };
        let is_accepted = posted? != Posted::Refused;
        self.posts += u64::from(is_accepted);
        Ok(is_accepted)
    }

    /// Posts a message, with an acknowledgement if that PE is owed one. Returns false if the
    /// provider has no room. Otherwise the packet's buffer is no longer the caller's.
    fn send(
        &mut self,
        Sender { pe, lane }: Sender,
        number: u64,
        packet: &mut Packet,
    ) -> Result<bool, Fault> {
        let owed = &mut self.target.outbox.acknowledgements;
        let (acknowledged_lane, acknowledged) = owed.next_for(pe).unwrap_or_default();
        let (token, me) = (self.token, self.me);
        let source = packet.seal(Header {
            token,
            origin: me,
            lane,
            acknowledged_lane,
            number,
            acknowledged,
        });
        let tag = Tag::Buffer(packet.index()).encode();
        match self.provider.post(Work::Send { pe, source }, tag)? {
            Posted::Refused => return Ok(false),
            Posted::Copied => self.buffers.give_back(packet.index()),
            Posted::Started => {}
        }
        owed.note_sent(pe);
        self.posts += 1;
        Ok(true)
    }

    fn send_replies(&mut self) -> Result<(), Fault> {
        for _ in 0..self.target.outbox.replies.len() {
            let Some((sender, mut packet)) = self.target.outbox.replies.pop_front() else { break };
            if !self.send(sender, 0, &mut packet)? {
                self.target.outbox.replies.push_back((sender, packet));
            }
        }
        Ok(())
    }

    fn send_acknowledgements(&mut self) -> Result<(), Fault> {
        for index in (0..self.target.outbox.acknowledgements.listed()).rev() {
            while let Some(pe) = self.target.outbox.acknowledgements.due_at(index) {
                let Some(mut packet) = self.buffers.take(Pool::Replies) else { return Ok(()) };
                if !self.send(Sender { pe, lane: 0 }, 0, &mut packet)? {
                    self.buffers.give_back(packet.index());
                    break;
                }
            }
        }
        Ok(())
    }

    fn post_receives(&mut self) -> Result<(), Fault> {
        while let Some(&index) = self.unposted.last() {
            let work = Work::Receive { dest: self.buffers.get(index) };
            if self.provider.post(work, Tag::Buffer(index).encode())? == Posted::Refused {
                break;
            }
            self.unposted.pop();
        }
        Ok(())
    }

    /// Sends the acknowledgements that the previous pass left owing, and posts its receive buffers
    /// again.
    pub fn catch_up(&mut self) -> Result<(), Fault> {
        self.send_acknowledgements()?;
        self.post_receives()
    }

    /// Serves what has arrived. Returns whether anything happened.
    #[inline]
    pub fn poll(&mut self, origin: &Origin, memory: &dyn Memory) -> Result<bool, Fault> {
        let before = self.posts;
        // Doing this a pass late lets that pass's caller return sooner. It also lets a PE that
        // answers a put with a put send one message instead of two.
        let has_backlog = self.has_backlog();
        if has_backlog {
            self.catch_up()?;
        }

        self.events.clear();
        self.provider.poll(&mut self.events)?;
        if self.events.is_empty() && !has_backlog {
            return Ok(false);
        }
        self.serve(origin, memory).map(|moved| moved || self.posts != before)
    }

    /// The rest of `poll`. It is out of line, since most passes find nothing.
    #[inline(never)]
    fn serve(&mut self, origin: &Origin, memory: &dyn Memory) -> Result<bool, Fault> {
        // Kernels see what RMA has written to GPU memory only after a flush.
        let is_rma =
            |event: &Event| !matches!(event, Event::Completed { tag: ..Tag::TRANSFER, .. });
        if origin.gpu.has_rma() && self.events.iter().any(is_rma) {
            origin.gpu.flush_network_writes()?;
        }
        for index in 0..self.events.len() {
            self.handle(origin, memory, self.events[index])?;
        }
        let (target, mut this_pe) = self.target(origin, memory);
        let resumed = target.resume(&mut this_pe)?;
        self.send_replies()?;
        // A waiting peer cannot be left to the next pass, since this thread may now leave the
        // library.
        if mem::take(&mut self.is_awaited) {
            self.send_acknowledgements()?;
        }
        Ok(resumed || !self.events.is_empty())
    }

    fn target<'a>(
        &'a mut self,
        origin: &'a Origin,
        memory: &'a dyn Memory,
    ) -> (&'a mut Target, ThisPe<'a>) {
        let (provider, buffers, gpu) = (self.provider.as_mut(), &*origin.buffers, &*origin.gpu);
        let Self { me, receives, .. } = self;
        (&mut self.target, ThisPe { me: *me, memory, gpu, buffers, receives, provider })
    }

    fn handle(&mut self, origin: &Origin, memory: &dyn Memory, event: Event) -> Result<(), Fault> {
        let (tag, len) = match event {
            Event::Completed { tag, len } => (Tag::decode(tag), len),
            Event::RemoteWrite { .. } if self.cq_data_mask == 0 => return Ok(()),
            Event::RemoteWrite { cq_data } => {
                let Ok(id) = ((cq_data ^ self.token) & self.cq_data_mask).try_into() else {
                    return Ok(());
                };
                self.is_awaited = true;
                let (target, mut this_pe) = self.target(origin, memory);
                return target.note_write(&mut this_pe, TransferId(id));
            }
        };
        match tag {
            Tag::Buffer(index) if RECEIVE_BUFFERS.contains(&index) => {
                self.unposted.push(index);
                let buffer = self.buffers.get(index).slice(0, len);
                // SAFETY: the provider has finished with the buffer, and gets it back only in a
                // later call of `catch_up`.
                let message = unsafe { slice::from_raw_parts(buffer.address(), len) };
                return self.receive(origin, memory, message);
            }
            Tag::Buffer(index) => self.buffers.give_back(index),
            Tag::Transfer(id) => origin.with(LaneId(id.lane()), |lane| {
                lane.links.update(id.pe(), |link| link.note_completion(id.number(link.oldest())));
            }),
        }
        Ok(())
    }

    /// Handles one message. It is dropped if it is not from a PE of this job.
    fn receive(
        &mut self,
        origin: &Origin,
        memory: &dyn Memory,
        message: &[u8],
    ) -> Result<(), Fault> {
        let ours =
            |(header, _): &(Header, _)| header.token == self.token && header.origin < self.npes;
        let Some((header, mut records)) = split_header(message).filter(ours) else { return Ok(()) };
        let asks = header.lane & PROMPT_ACK != 0;
        self.is_awaited |= asks;
        let sender = Sender { pe: header.origin, lane: header.lane & !PROMPT_ACK };
        if usize::from(sender.lane.max(header.acknowledged_lane)) >= MAX_LANES {
            return Err(malformed(sender));
        }
        let acknowledge = |lane: &mut Lane| {
            lane.links.update(sender.pe, |link| link.acknowledge(header.acknowledged))
        };
        if header.acknowledged != 0 && !origin.with(LaneId(header.acknowledged_lane), acknowledge) {
            return Err(malformed(sender));
        }
        if header.number != 0 {
            let (target, mut this_pe) = self.target(origin, memory);
            return target.receive(&mut this_pe, sender, (header.number, asks), records);
        }
        if records.is_empty() {
            return Ok(());
        }
        origin.with(LaneId(sender.lane), |lane| {
            while !records.is_empty() {
                match split_record(records) {
                    Some((reply, rest))
                        if reply.op == Op::Reply && lane.deliver(sender.pe, &reply) =>
                    {
                        records = rest;
                    }
                    _ => return Err(malformed(sender)),
                }
            }
            Ok(())
        })
    }
}
