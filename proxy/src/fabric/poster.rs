//! Owns the rails, and is the only module that posts to them: the lanes' work requests, the target's
//! answers and the receives, each on its rail.

use std::collections::VecDeque;
use std::sync::Arc;

use super::buffers::{Buffers, FIRST_RECEIVE, Packet, Pool};
use super::lane_id::LaneId;
use super::link::{Finished, Outgoing, Rma, Transfer};
use super::message::{Header, PROMPT_ACK, Sender, TransferId, WINDOW};
use super::origin::Origin;
use super::paths::Paths;
use super::rails::Rails;
use super::staging::Staging;
use super::target::Outbox;
use crate::buffer::{Side, Source};
use crate::fault::Fault;
use crate::provider::{Order, Posted, Provider, Work};
use crate::request::{Action, Request};
use crate::segment::segment_of;

/// What a completion's tag stands for.
pub enum Tag {
    /// A send or a receive, by its buffer's index.
    Buffer(usize),
    /// A read or a write, by its destination, its lane and its work request's index.
    Transfer(TransferId),
}

impl Tag {
    pub const TRANSFER: u64 = 1 << 32;

    fn encode(self) -> u64 {
        match self {
            Self::Buffer(index) => index as u64,
            Self::Transfer(id) => Self::TRANSFER | u64::from(id.0),
        }
    }

    pub fn decode(tag: u64) -> Self {
        if tag < Self::TRANSFER {
            Self::Buffer(tag as usize)
        } else {
            Self::Transfer(TransferId(tag as u32))
        }
    }
}

pub struct Poster {
    pub rails: Rails,
    /// The origin's buffers. This field follows `rails`, so that they outlive the providers.
    buffers: Arc<Buffers>,
    paths: Arc<Paths>,
    /// Remote CQ data has no room for all of it, so it travels XORed with the bits that fit.
    pub token: u64,
    /// Receive buffers that are not with a provider.
    pub unposted: Vec<usize>,
    /// The numbers of writes that their targets are yet to be told of, each with its link and the
    /// rail to tell it on.
    notices: VecDeque<(Sender, u64, usize)>,
    staging: Staging,
    /// Sends, writes and reads that the providers have accepted.
    pub posts: u64,
}

impl Poster {
    pub fn new(
        providers: Vec<Box<dyn Provider>>,
        origin: &Origin,
        token: u64,
    ) -> Result<Self, Fault> {
        let receives = providers.len() * origin.paths.limits.receives;
        let mut poster = Self {
            rails: Rails::new(providers, origin.buffers.all())?,
            buffers: origin.buffers.clone(),
            paths: origin.paths.clone(),
            token,
            unposted: (FIRST_RECEIVE..FIRST_RECEIVE + receives).collect(),
            notices: VecDeque::with_capacity(WINDOW as usize),
            staging: Staging::default(),
            posts: 0,
        };
        poster.post_receives()?;
        Ok(poster)
    }

    #[inline]
    pub fn has_backlog(&self) -> bool {
        !(self.unposted.is_empty() && self.notices.is_empty() && self.staging.is_empty())
    }

    /// Posts the replies and the notices, and goes on with what is staged. Returns whether any of
    /// that has finished.
    #[inline]
    pub fn answer(&mut self, outbox: &mut Outbox, origin: &Origin) -> Result<bool, Fault> {
        self.send_replies(outbox)?;
        let has_staged = !self.staging.is_empty() && self.advance_staging(origin);
        self.send_notices(outbox)?;
        self.warn();
        Ok(has_staged)
    }

    /// Returns whether any staged transfer has finished.
    #[cold]
    fn advance_staging(&mut self, origin: &Origin) -> bool {
        let mut staging = std::mem::take(&mut self.staging);
        let finished = staging.advance(origin).map(|id| self.complete(origin, id)).count();
        self.staging = staging;
        finished != 0
    }

    /// Handles the completion of a read or a write.
    pub fn complete(&mut self, origin: &Origin, id: TransferId) {
        let Finished { buffer, notice } = origin.with(LaneId(id.lane()), |lane| {
            lane.links.update(id.pe(), |link| link.note_completion(id.number(link.oldest())))
        });
        buffer.into_iter().for_each(|index| self.buffers.give_back(index));
        if let Some(number) = notice {
            let rail = self.paths.rail(LaneId(id.lane()), id.pe(), 0);
            self.notices.push_back((Sender { pe: id.pe(), lane: id.lane() }, number, rail));
        }
    }

    /// Posts every lane's work requests, open messages included. Returns whether any went.
    pub fn flush(&mut self, outbox: &mut Outbox, origin: &Origin) -> Result<bool, Fault> {
        let before = self.posts;
        for lane in origin.ready_lanes() {
            self.flush_lane(outbox, origin, lane)?;
        }
        Ok(self.posts != before)
    }

    /// The lane is unlocked during each post, so that its owner can go on packing.
    fn flush_lane(
        &mut self,
        outbox: &mut Outbox,
        origin: &Origin,
        id: LaneId,
    ) -> Result<(), Fault> {
        let mut turns = usize::MAX;
        while turns > 0
            && let Some((pe, mut outgoing)) = origin.with(id, |lane| lane.take_next(&mut turns))
        {
            if !self.post(outbox, origin, id, pe, &mut outgoing)? {
                origin.with(id, |lane| lane.links.put_back(pe, outgoing, &mut turns));
            }
        }
        Ok(())
    }

    /// Posts one work request. Returns false if the provider has no room for it.
    fn post(
        &mut self,
        outbox: &mut Outbox,
        origin: &Origin,
        lane: LaneId,
        pe: u32,
        outgoing: &mut Outgoing,
    ) -> Result<bool, Fault> {
        let Outgoing { number, wants_prompt_ack, stripe, .. } = *outgoing;
        match &mut outgoing.transfer {
            Transfer::Message(packet) => {
                let rail = self.paths.rail(lane, pe, stripe.into());
                let lane = if wants_prompt_ack { lane.0 | PROMPT_ACK } else { lane.0 };
                self.send(outbox, rail, Sender { pe, lane }, number, packet)
            }
            _ => self.post_rma(outbox, origin, lane, pe, outgoing),
        }
    }

    fn post_rma(
        &mut self,
        outbox: &mut Outbox,
        origin: &Origin,
        lane: LaneId,
        pe: u32,
        &Outgoing { index, number, ref transfer, .. }: &Outgoing,
    ) -> Result<bool, Fault> {
        let TransferId(own) = TransferId::new(self.paths.me, lane.0, number);
        let cq_data = (number != 0 && self.paths.limits.cq_data_mask != 0)
            .then_some((u64::from(own) ^ self.token) & self.paths.limits.cq_data_mask);
        let (work, local, large) = match *transfer {
            Transfer::Piece(source, remote) => {
                (Work::Write { pe, source, remote, cq_data }, source, None)
            }
            Transfer::Write(source, rma @ Rma { remote, .. }) => (
                Work::Write { pe, source, remote, cq_data },
                source,
                Some((rma, Action::Put(source))),
            ),
            Transfer::Read(dest, rma @ Rma { remote, .. }) => {
                (Work::Read { pe, dest, remote }, dest.source(), Some((rma, Action::Get(dest))))
            }
            Transfer::Flush(remote) => {
                let dest = self.buffers.scratch();
                (Work::Read { pe, dest, remote }, dest.source(), None)
            }
            Transfer::Message(_) => unreachable!("a message is no RMA"),
        };
        let rail = self.paths.rail(lane, pe, large.map_or(0, |(rma, _)| rma.stripe.into()));
        if large.is_some() {
            self.register_own_segment(origin, rail, local);
        }
        let id = TransferId::new(pe, lane.0, index);
        let mut post = || self.rails.post(rail, work, Tag::Transfer(id).encode());
        // The provider may register the local buffer, which for GPU memory calls the GPU's driver.
        let posted = if local.side() == Side::Gpu { origin.gpu.in_driver(post) } else { post() };
        let is_write = matches!(work, Work::Write { .. });
        let is_staged = match (posted?, large) {
            (Posted::Refused, _) => return Ok(false),
            (Posted::Unregistered(error), None) => return Err((*error).into()),
            (Posted::Unregistered(error), Some((rma, action))) => {
                self.rails.note_unregistered(rail, local.side(), &error);
                self.staging.push(id, Request::new(rma.place, action));
                true
            }
            (_, None) if !is_write => false,
            _ => {
                let traffic = self.rails.traffic_mut(rail);
                traffic.bytes += local.len() as u64;
                *match number {
                    _ if !is_write => &mut traffic.reads,
                    0 => &mut traffic.offloaded,
                    _ => &mut traffic.writes,
                } += 1;
                false
            }
        };
        let is_silent = number != 0 && cq_data.is_none();
        if is_silent && !is_staged && self.paths.limits.order == Order::WritesAndSends {
            // The notice cannot pass the write, so it need not wait for it.
            self.notices.push_back((Sender { pe, lane: lane.0 }, number, rail));
            self.send_notices(outbox)?;
        } else if is_write && (is_staged || is_silent) {
            origin.with(lane, |lane| lane.links.to(pe).note_silent_write(index, is_staged));
        }
        self.posts += 1;
        self.warn();
        Ok(true)
    }

    /// Registers the segment that a transfer's local memory lies in, if it is symmetric and the
    /// provider needs that. It stays registered, for every later transfer.
    fn register_own_segment(&mut self, origin: &Origin, rail: usize, local: Source) {
        let memory = self.paths.owner.memory();
        if (local.side() == Side::Gpu || self.paths.limits.needs_registration)
            && let Some(place) = memory.place_of(local.address().addr())
        {
            self.rails.register(rail, (memory, &origin.gpu), segment_of(place));
        }
    }

    #[inline]
    fn warn(&mut self) {
        if let Some(warning) = self.rails.warning.take() {
            self.paths.owner.warn(warning);
        }
    }

    /// Posts a message, with an acknowledgement if that PE is owed one. Returns false if the
    /// provider has no room. Otherwise the packet's buffer is no longer the caller's.
    fn send(
        &mut self,
        outbox: &mut Outbox,
        rail: usize,
        Sender { pe, lane }: Sender,
        number: u64,
        packet: &mut Packet,
    ) -> Result<bool, Fault> {
        let owed = &mut outbox.acknowledgements;
        let (acknowledged_lane, acknowledged) = owed.next_for(pe).unwrap_or_default();
        let (token, me) = (self.token, self.paths.me);
        let source = packet.seal(Header {
            token,
            origin: me,
            lane,
            acknowledged_lane,
            number,
            acknowledged,
        });
        let tag = Tag::Buffer(packet.index()).encode();
        match self.rails.post(rail, Work::Send { pe, source }, tag)? {
            Posted::Refused => return Ok(false),
            Posted::Unregistered(error) => return Err((*error).into()),
            Posted::Copied => self.buffers.give_back(packet.index()),
            Posted::Started => {}
        }
        owed.note_sent(pe);
        let traffic = self.rails.traffic_mut(rail);
        (traffic.messages, traffic.bytes) =
            (traffic.messages + 1, traffic.bytes + source.len() as u64);
        self.posts += 1;
        Ok(true)
    }

    fn send_replies(&mut self, outbox: &mut Outbox) -> Result<(), Fault> {
        for _ in 0..outbox.replies.len() {
            let Some((sender, mut packet)) = outbox.replies.pop_front() else { break };
            let rail = self.paths.rail(LaneId(sender.lane), sender.pe, 0);
            if !self.send(outbox, rail, sender, 0, &mut packet)? {
                outbox.replies.push_back((sender, packet));
            }
        }
        Ok(())
    }

    /// Posts a message with no records. Returns false if there is no buffer or no room.
    fn send_empty(
        &mut self,
        outbox: &mut Outbox,
        rail: usize,
        to: Sender,
        number: u64,
    ) -> Result<bool, Fault> {
        let Some(mut packet) = self.buffers.take(Pool::Replies) else { return Ok(false) };
        let is_sent = self.send(outbox, rail, to, number, &mut packet)?;
        if !is_sent {
            self.buffers.give_back(packet.index());
        }
        Ok(is_sent)
    }

    /// A notice takes its write's turn at the target, as remote CQ data would have.
    fn send_notices(&mut self, outbox: &mut Outbox) -> Result<(), Fault> {
        for _ in 0..self.notices.len() {
            let Some((to, number, rail)) = self.notices.pop_front() else { break };
            if !self.send_empty(
                outbox,
                rail,
                Sender { lane: to.lane | PROMPT_ACK, ..to },
                number,
            )? {
                self.notices.push_back((to, number, rail));
            }
        }
        Ok(())
    }

    pub fn send_acknowledgements(&mut self, outbox: &mut Outbox) -> Result<(), Fault> {
        for index in (0..outbox.acknowledgements.listed()).rev() {
            while let Some(pe) = outbox.acknowledgements.due_at(index) {
                let (lane, _) = outbox.acknowledgements.next_for(pe).unwrap_or_default();
                let rail = self.paths.rail(LaneId(lane), pe, 0);
                if !self.send_empty(outbox, rail, Sender { pe, lane: 0 }, 0)? {
                    break;
                }
            }
        }
        Ok(())
    }

    fn post_receives(&mut self) -> Result<(), Fault> {
        // A set bit is a rail that has refused one. That must not keep the others from theirs.
        let mut full = 0u64;
        for at in (0..self.unposted.len()).rev() {
            let index = self.unposted[at];
            let rail = match self.rails.len() {
                1 => 0,
                _ => (index - FIRST_RECEIVE) / self.paths.limits.receives,
            };
            if full & 1 << rail == 0 {
                let work = Work::Receive { dest: self.buffers.get(index) };
                match self.rails.post(rail, work, Tag::Buffer(index).encode())? {
                    Posted::Refused => full |= 1 << rail,
                    _ => _ = self.unposted.swap_remove(at),
                }
            }
        }
        Ok(())
    }

    /// Sends the acknowledgements that the previous pass left owing, and posts its receive buffers
    /// again.
    pub fn catch_up(&mut self, outbox: &mut Outbox) -> Result<(), Fault> {
        self.send_acknowledgements(outbox)?;
        self.post_receives()
    }
}
