//! Reads the completions, checks that each message has the job's token, and hands it on: requests
//! to `target`, and replies and acknowledgements to their lanes.

use std::{mem, slice};

use super::{Network, Tag};
use crate::descriptor::Op;
use crate::fabric::buffers::FIRST_RECEIVE;
use crate::fabric::lane::Lane;
use crate::fabric::lane_id::LaneId;
use crate::fabric::link::Finished;
use crate::fabric::message::{
    Header, MAX_LANES, PROMPT_ACK, Sender, TransferId, split_header, split_record,
};
use crate::fabric::origin::Origin;
use crate::fabric::target::{Target, ThisPe, malformed};
use crate::fault::Fault;
use crate::memory::Memory;
use crate::provider::{Event, Order};

impl Network {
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
        self.rails.poll(&mut self.events)?;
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
        let has_staged = !self.staging.is_empty() && self.advance_staging(origin);
        self.send_notices()?;
        self.warn();
        // A waiting peer cannot be left to the next pass, since this thread may now leave the
        // library.
        if mem::take(&mut self.is_awaited) {
            self.send_acknowledgements()?;
        }
        Ok(resumed || has_staged || !self.events.is_empty())
    }

    /// Returns whether any staged transfer has finished.
    #[cold]
    fn advance_staging(&mut self, origin: &Origin) -> bool {
        let mut staging = mem::take(&mut self.staging);
        let finished = staging.advance(origin).map(|id| self.complete(origin, id)).count();
        self.staging = staging;
        finished != 0
    }

    /// Handles the completion of a read or a write.
    fn complete(&mut self, origin: &Origin, id: TransferId) {
        let Finished { buffer, notice } = origin.with(LaneId(id.lane()), |lane| {
            lane.links.update(id.pe(), |link| link.note_completion(id.number(link.oldest())))
        });
        buffer.into_iter().for_each(|index| self.buffers.give_back(index));
        if let Some(number) = notice {
            let rail = self.paths.rail(LaneId(id.lane()), id.pe(), 0);
            self.notices.push_back((Sender { pe: id.pe(), lane: id.lane() }, number, rail));
        }
    }

    fn target<'a>(
        &'a mut self,
        origin: &'a Origin,
        memory: &'a dyn Memory,
    ) -> (&'a mut Target, ThisPe<'a>) {
        let (buffers, gpu) = (&*origin.buffers, &*origin.gpu);
        let Self { me, receives, rails, paths, target, .. } = self;
        let offloads = paths.limits.order != Order::None;
        (target, ThisPe { me: *me, memory, gpu, buffers, receives, rails, offloads })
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
            Tag::Buffer(index @ FIRST_RECEIVE..) => {
                self.unposted.push(index);
                let buffer = self.buffers.get(index).slice(0, len);
                // SAFETY: the provider has finished with the buffer, and gets it back only in a
                // later call of `catch_up`.
                let message = unsafe { slice::from_raw_parts(buffer.address(), len) };
                return self.receive(origin, memory, message);
            }
            Tag::Buffer(index) => self.buffers.give_back(index),
            Tag::Transfer(id) => self.complete(origin, id),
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
            // This may be the notice of a write to GPU memory.
            if records.is_empty() && origin.gpu.has_rma() {
                origin.gpu.flush_network_writes()?;
            }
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
