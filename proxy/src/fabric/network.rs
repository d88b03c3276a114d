//! Moves steps and answers to the provider, and what it delivers to lanes and the target.

use std::mem;

use super::buffers::{Packet, Pool, RECEIVE_BUFFERS};
use super::lane::Lane;
use super::link::{Cargo, Departure};
use super::message::{
    Header, MAX_LANES, MESSAGE_BYTES, Notice, PROMPT, WINDOW, split_header, split_record,
};
use super::origin::{LaneId, Origin};
use super::target::{Means, Sender, Target, malformed};
use crate::descriptor::{Op, Place};
use crate::fault::Fault;
use crate::memory::{Memory, Side};
use crate::provider::{Event, Post, Posted, Provider, Work};

/// What a completion's tag stands for.
enum Tag {
    Buffer(usize),
    /// The notice's format serves here too, with the destination and the step's count.
    Transfer(Notice),
}

impl Tag {
    const TRANSFER: u64 = 1 << 32;

    fn encode(self) -> u64 {
        match self {
            Self::Buffer(index) => index as u64,
            Self::Transfer(notice) => Self::TRANSFER | u64::from(notice.0),
        }
    }

    fn decode(tag: u64) -> Self {
        if tag < Self::TRANSFER {
            Self::Buffer(tag as usize)
        } else {
            Self::Transfer(Notice(tag as u32))
        }
    }
}

pub struct Network {
    pub provider: Box<dyn Provider>,
    me: u32,
    npes: u32,
    token: u64,
    /// A notice has no room for the token, so it travels mixed with these bits of it.
    notice_mask: u64,
    target: Target,
    /// Receive buffers that are not with the provider.
    unposted: Vec<usize>,
    /// Whether a peer is likely to be waiting for what this pass has received.
    is_awaited: bool,
    /// Scratch space, kept so that a pass allocates nothing.
    events: Vec<Event>,
    ready: Vec<u32>,
    /// Sends, writes and reads that the provider has accepted.
    pub posts: u64,
}

impl Network {
    /// # Safety
    /// The network is dropped before `origin`, and is used with no other.
    pub unsafe fn new(
        mut provider: Box<dyn Provider>,
        origin: &Origin,
        (me, npes): (u32, u32),
        token: u64,
    ) -> Result<Self, Fault> {
        // SAFETY: the buffers are the origin's, which outlives the provider.
        unsafe { provider.use_buffers(origin.buffers.all()) }?;
        let mut network = Self {
            notice_mask: provider.limits().notice_mask,
            provider,
            me,
            npes,
            token,
            target: Target::default(),
            unposted: RECEIVE_BUFFERS.collect(),
            is_awaited: false,
            events: Vec::with_capacity(2 * WINDOW as usize),
            ready: Vec::with_capacity(npes as usize),
            posts: 0,
        };
        network.post_receives(origin)?;
        Ok(network)
    }

    /// Whether there is work that no event will announce. Every pass retries it: a backlog that
    /// is retried only on completions hangs once the completions stop.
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

    /// Posts every lane's steps, open messages included. Returns whether any went.
    pub fn flush(&mut self, origin: &Origin) -> Result<bool, Fault> {
        #[cfg(test)]
        if crate::planted::awaits_a_completion(self.me, &self.events) {
            return Ok(false);
        }
        let before = self.posts;
        for lane in origin.ready_lanes() {
            origin.with(lane, |lane| mem::swap(&mut lane.ready, &mut self.ready));
            for index in 0..self.ready.len() {
                self.flush_link(origin, lane, self.ready[index])?;
            }
            self.ready.clear();
        }
        Ok(self.posts != before)
    }

    /// The lane is unlocked during each post, so that its owner can go on packing.
    fn flush_link(&mut self, origin: &Origin, id: LaneId, pe: u32) -> Result<(), Fault> {
        while let Some(mut departure) = origin.with(id, |lane| lane.depart(pe)) {
            if !self.post_step(origin, id, pe, &mut departure)? {
                #[cfg(test)]
                crate::planted::note_refusal(self.me);
                origin.with(id, |lane| {
                    lane.link(pe).turn_back(departure);
                    lane.put_down(pe);
                });
                break;
            }
        }
        Ok(())
    }

    fn post_step(
        &mut self,
        origin: &Origin,
        LaneId(lane): LaneId,
        pe: u32,
        Departure { step, number, cargo, prompt }: &mut Departure,
    ) -> Result<bool, Fault> {
        let (work, local, side) = match cargo {
            Cargo::Message(packet) => {
                let lane = if *prompt { lane | PROMPT } else { lane };
                return self.send(origin, Sender { pe, lane }, *number, packet);
            }
            Cargo::Write { local, side, remote } => {
                let Notice(notice) = Notice::new(self.me, lane, *number);
                let notice = (u64::from(notice) ^ self.token) & self.notice_mask;
                (Work::Write { pe, remote: *remote, notice }, *local, *side)
            }
            Cargo::Read { local, side, remote } => {
                (Work::Read { pe, remote: *remote }, *local, *side)
            }
        };
        let tag = Tag::Transfer(Notice::new(pe, lane, *step)).encode();
        let post = Post { work, local, side, tag };
        // SAFETY: the submitter lends the memory until the step is marked as transferred.
        let mut post = || unsafe { self.provider.post(post) };
        // A post registers its local side.
        let posted = if side == Side::Gpu { origin.gpu.in_driver(post) } else { post() };
        let accepted = posted? != Posted::Refused;
        self.posts += u64::from(accepted);
        Ok(accepted)
    }

    /// Posts a message, with an acknowledgement if that PE is owed one. Unless this returns
    /// false, the packet is spent.
    fn send(
        &mut self,
        origin: &Origin,
        Sender { pe, lane }: Sender,
        number: u64,
        packet: &mut Packet,
    ) -> Result<bool, Fault> {
        let owed = &mut self.target.outbox.owed;
        let debt = owed.iter().rposition(|(sender, _)| sender.pe == pe);
        let (acknowledged_lane, acknowledged) =
            debt.map_or((0, 0), |at| (owed[at].0.lane, owed[at].1));
        let (token, me) = (self.token, self.me);
        let local = packet.seal(Header {
            token,
            origin: me,
            lane,
            acknowledged_lane,
            number,
            acknowledged,
        });
        let tag = Tag::Buffer(packet.index()).encode();
        let post = Post { work: Work::Send { pe }, local, side: Side::Host, tag };
        // SAFETY: the buffer returns to its pool only once the provider has finished with it.
        match unsafe { self.provider.post(post) }? {
            Posted::Refused => return Ok(false),
            Posted::Copied => origin.buffers.give_back(packet.index()),
            Posted::Started => {}
        }
        if let Some(at) = debt {
            owed.swap_remove(at);
        }
        self.posts += 1;
        Ok(true)
    }

    fn send_replies(&mut self, origin: &Origin) -> Result<(), Fault> {
        for _ in 0..self.target.outbox.replies.len() {
            let Some((sender, mut packet)) = self.target.outbox.replies.pop_front() else { break };
            if !self.send(origin, sender, 0, &mut packet)? {
                self.target.outbox.replies.push_back((sender, packet));
            }
        }
        Ok(())
    }

    fn send_acknowledgements(&mut self, origin: &Origin) -> Result<(), Fault> {
        for index in (0..self.target.outbox.owed.len()).rev() {
            let Some(mut packet) = origin.buffers.take(Pool::Replies) else { break };
            if !self.send(origin, self.target.outbox.owed[index].0, 0, &mut packet)? {
                origin.buffers.give_back(packet.index());
            }
        }
        Ok(())
    }

    fn post_receives(&mut self, origin: &Origin) -> Result<(), Fault> {
        while let Some(&index) = self.unposted.last() {
            let local = origin.buffers.get(index, MESSAGE_BYTES);
            let post = Post {
                work: Work::Receive,
                local,
                side: Side::Host,
                tag: Tag::Buffer(index).encode(),
            };
            // SAFETY: nothing reads a receive buffer until its completion.
            if unsafe { self.provider.post(post) }? == Posted::Refused {
                break;
            }
            self.unposted.pop();
        }
        Ok(())
    }

    /// Sends the acknowledgements and returns the buffers that the previous pass left.
    pub fn catch_up(&mut self, origin: &Origin) -> Result<(), Fault> {
        self.send_acknowledgements(origin)?;
        self.post_receives(origin)
    }

    /// Serves what has arrived. Returns whether anything happened.
    pub fn poll(&mut self, origin: &Origin, memory: &dyn Memory) -> Result<bool, Fault> {
        let before = self.posts;
        // The delay lets the previous pass's caller return sooner, and lets a PE that answers a put
        // with a put send one message instead of two.
        self.catch_up(origin)?;

        self.events.clear();
        self.provider.poll(&mut self.events)?;
        let is_transfer =
            |event: &Event| !matches!(event, Event::Completed { tag: ..Tag::TRANSFER, .. });
        if origin.gpu.has_rma() && self.events.iter().any(is_transfer) {
            origin.gpu.flush_network_writes()?;
        }
        for index in 0..self.events.len() {
            self.handle(origin, memory, self.events[index])?;
        }
        let (target, mut means) = self.target(origin, memory);
        let resumed = target.resume(&mut means)?;
        self.send_replies(origin)?;
        // This thread may now leave the library, and the proxy take a while to notice.
        if mem::take(&mut self.is_awaited) {
            self.send_acknowledgements(origin)?;
        }
        Ok(resumed || !self.events.is_empty() || self.posts != before)
    }

    fn target<'a>(
        &'a mut self,
        origin: &'a Origin,
        memory: &'a dyn Memory,
    ) -> (&'a mut Target, Means<'a>) {
        let (provider, buffers, gpu) = (self.provider.as_mut(), &origin.buffers, &*origin.gpu);
        (&mut self.target, Means { me: self.me, memory, gpu, buffers, provider })
    }

    fn handle(&mut self, origin: &Origin, memory: &dyn Memory, event: Event) -> Result<(), Fault> {
        let (tag, len) = match event {
            Event::Completed { tag, len } => (Tag::decode(tag), len),
            Event::Landed { .. } if self.notice_mask == 0 => return Ok(()),
            Event::Landed { notice } => {
                let Ok(notice) = ((notice ^ self.token) & self.notice_mask).try_into() else {
                    return Ok(());
                };
                self.is_awaited = true;
                let (target, mut means) = self.target(origin, memory);
                return target.landed(&mut means, Notice(notice));
            }
        };
        match tag {
            Tag::Buffer(index) if RECEIVE_BUFFERS.contains(&index) => {
                self.unposted.push(index);
                // SAFETY: the provider has finished with the buffer, and gets it back only later.
                let message = unsafe { origin.buffers.get(index, len).as_ref() };
                return self.receive(origin, memory, message);
            }
            Tag::Buffer(index) => origin.buffers.give_back(index),
            Tag::Transfer(step) => origin.with(LaneId(step.lane()), |lane| {
                lane.update(step.origin(), |link| link.transferred(step.number(link.oldest())));
            }),
        }
        Ok(())
    }

    fn receive(
        &mut self,
        origin: &Origin,
        memory: &dyn Memory,
        message: &[u8],
    ) -> Result<(), Fault> {
        let ours =
            |(header, _): &(Header, _)| header.token == self.token && header.origin < self.npes;
        let Some((header, mut records)) = split_header(message).filter(ours) else { return Ok(()) };
        self.is_awaited |= header.lane & PROMPT != 0;
        let sender = Sender { pe: header.origin, lane: header.lane & !PROMPT };
        if usize::from(sender.lane.max(header.acknowledged_lane)) >= MAX_LANES {
            return Err(malformed(sender));
        }
        let acknowledge =
            |lane: &mut Lane| lane.update(sender.pe, |link| link.acknowledge(header.acknowledged));
        if header.acknowledged != 0 && !origin.with(LaneId(header.acknowledged_lane), acknowledge) {
            return Err(malformed(sender));
        }
        if header.number != 0 {
            let (target, mut means) = self.target(origin, memory);
            return target.receive(&mut means, sender, header.number, records);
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
