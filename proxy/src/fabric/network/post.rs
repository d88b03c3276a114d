//! Posts the lanes' work requests, the target's answers and the receives, each on its rail.

use super::{Network, Tag};
use crate::buffer::{Side, Source};
use crate::fabric::buffers::{FIRST_RECEIVE, Packet, Pool};
use crate::fabric::lane_id::LaneId;
use crate::fabric::link::{Outgoing, Rma, Transfer};
use crate::fabric::message::{Header, PROMPT_ACK, Sender, TransferId};
use crate::fabric::origin::Origin;
use crate::fault::Fault;
use crate::provider::{Order, Posted, Work};
use crate::request::{Action, Request};

impl Network {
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
            && let Some((pe, mut outgoing)) = origin.with(id, |lane| lane.take_next(&mut turns))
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
        lane: LaneId,
        pe: u32,
        outgoing: &mut Outgoing,
    ) -> Result<bool, Fault> {
        let Outgoing { number, wants_prompt_ack, stripe, .. } = *outgoing;
        match &mut outgoing.transfer {
            Transfer::Message(packet) => {
                let rail = self.paths.rail(lane, pe, stripe.into());
                let lane = if wants_prompt_ack { lane.0 | PROMPT_ACK } else { lane.0 };
                self.send(rail, Sender { pe, lane }, number, packet)
            }
            _ => self.post_rma(origin, lane, pe, outgoing),
        }
    }

    fn post_rma(
        &mut self,
        origin: &Origin,
        lane: LaneId,
        pe: u32,
        &Outgoing { index, number, ref transfer, .. }: &Outgoing,
    ) -> Result<bool, Fault> {
        let TransferId(own) = TransferId::new(self.me, lane.0, number);
        let cq_data = (number != 0 && self.cq_data_mask != 0)
            .then_some((u64::from(own) ^ self.token) & self.cq_data_mask);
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
            self.send_notices()?;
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
            self.rails.register(rail, (memory, &origin.gpu), place.segment());
        }
    }

    #[inline]
    pub(super) fn warn(&mut self) {
        if let Some(warning) = self.rails.warning.take() {
            self.paths.owner.warn(warning);
        }
    }

    /// Posts a message, with an acknowledgement if that PE is owed one. Returns false if the
    /// provider has no room. Otherwise the packet's buffer is no longer the caller's.
    fn send(
        &mut self,
        rail: usize,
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

    pub(super) fn send_replies(&mut self) -> Result<(), Fault> {
        for _ in 0..self.target.outbox.replies.len() {
            let Some((sender, mut packet)) = self.target.outbox.replies.pop_front() else { break };
            let rail = self.paths.rail(LaneId(sender.lane), sender.pe, 0);
            if !self.send(rail, sender, 0, &mut packet)? {
                self.target.outbox.replies.push_back((sender, packet));
            }
        }
        Ok(())
    }

    /// Posts a message with no records. Returns false if there is no buffer or no room.
    fn send_empty(&mut self, rail: usize, to: Sender, number: u64) -> Result<bool, Fault> {
        let Some(mut packet) = self.buffers.take(Pool::Replies) else { return Ok(false) };
        let is_sent = self.send(rail, to, number, &mut packet)?;
        if !is_sent {
            self.buffers.give_back(packet.index());
        }
        Ok(is_sent)
    }

    /// A notice takes its write's turn at the target, as remote CQ data would have.
    pub(super) fn send_notices(&mut self) -> Result<(), Fault> {
        for _ in 0..self.notices.len() {
            let Some((to, number, rail)) = self.notices.pop_front() else { break };
            if !self.send_empty(rail, Sender { lane: to.lane | PROMPT_ACK, ..to }, number)? {
                self.notices.push_back((to, number, rail));
            }
        }
        Ok(())
    }

    pub(super) fn send_acknowledgements(&mut self) -> Result<(), Fault> {
        for index in (0..self.target.outbox.acknowledgements.listed()).rev() {
            while let Some(pe) = self.target.outbox.acknowledgements.due_at(index) {
                let (lane, _) =
                    self.target.outbox.acknowledgements.next_for(pe).unwrap_or_default();
                let rail = self.paths.rail(LaneId(lane), pe, 0);
                if !self.send_empty(rail, Sender { pe, lane: 0 }, 0)? {
                    break;
                }
            }
        }
        Ok(())
    }

    pub(super) fn post_receives(&mut self) -> Result<(), Fault> {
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
    pub fn catch_up(&mut self) -> Result<(), Fault> {
        self.send_acknowledgements()?;
        self.post_receives()
    }
}
