//! The fabric route's part of a pass: has the `poster` post, and serves what has arrived.
//!
//! It reads the completions, checks that each message has the job's token, and hands it on:
//! requests to `target`, and replies and acknowledgements to their lanes. Only the thread with the
//! engine's lock comes here.

use std::sync::Arc;
use std::{mem, slice};

use super::buffers::FIRST_RECEIVE;
use super::lane::Lane;
use super::lane_id::LaneId;
use super::message::{
    Header, MAX_LANES, PROMPT_ACK, Sender, TransferId, WINDOW, split_header, split_record,
};
use super::origin::Origin;
use super::poster::{Poster, Tag};
use super::rails::Rails;
use super::target::{Target, ThisPe, malformed};
use crate::descriptor::{Op, Place};
use crate::fault::Fault;
use crate::memory::Memory;
use crate::provider::{Event, Provider};
use crate::receives::ReceiveQueue;

pub struct Network {
    poster: Poster,
    target: Target,
    receives: Arc<ReceiveQueue>,
    /// Whether a peer is likely to be waiting for an acknowledgement of what this pass has
    /// received.
    is_awaited: bool,
    /// Scratch space, kept so that a pass allocates nothing.
    events: Vec<Event>,
}

impl Network {
    /// Every later call must be given the same `origin`.
    pub fn new(
        providers: Vec<Box<dyn Provider>>,
        origin: &Origin,
        receives: Arc<ReceiveQueue>,
        token: u64,
    ) -> Result<Self, Fault> {
        Ok(Self {
            events: Vec::with_capacity(providers.len() * 2 * WINDOW as usize),
            poster: Poster::new(providers, origin, token)?,
            target: Target::new(origin.paths.npes()),
            receives,
            is_awaited: false,
        })
    }

    #[inline]
    pub fn rails(&mut self) -> &mut Rails {
        &mut self.poster.rails
    }

    /// Sends, writes and reads that the providers have accepted.
    pub fn posts(&self) -> u64 {
        self.poster.posts
    }

    /// As `Target::served`.
    pub fn served(&self) -> u64 {
        self.target.served()
    }

    /// Whether there is work that no event will announce. Every pass retries it, because the
    /// completions that could prompt a retry may never come.
    #[inline]
    pub fn has_backlog(&self) -> bool {
        self.target.has_backlog() || self.poster.has_backlog()
    }

    pub fn forget(&mut self, origin: &Origin, is_gone: impl Fn(&Place) -> bool) {
        origin.forget(&is_gone);
        self.rails().forget(is_gone);
    }

    /// As `Poster::flush`.
    #[inline]
    pub fn flush(&mut self, origin: &Origin) -> Result<bool, Fault> {
        self.poster.flush(&mut self.target.outbox, origin)
    }

    /// As `Poster::catch_up`.
    #[inline]
    pub fn catch_up(&mut self) -> Result<(), Fault> {
        self.poster.catch_up(&mut self.target.outbox)
    }

    /// Serves what has arrived. Returns whether anything happened.
    #[inline]
    pub fn poll(&mut self, origin: &Origin, memory: &dyn Memory) -> Result<bool, Fault> {
        let before = self.poster.posts;
        // Doing this a pass late lets that pass's caller return sooner. It also lets a PE that
        // answers a put with a put send one message instead of two.
        let has_backlog = self.has_backlog();
        if has_backlog {
            self.catch_up()?;
        }

        self.events.clear();
        self.poster.rails.poll(&mut self.events)?;
        if self.events.is_empty() && !has_backlog {
            return Ok(false);
        }
        self.serve(origin, memory).map(|moved| moved || self.poster.posts != before)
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
        let has_staged = self.poster.answer(&mut self.target.outbox, origin)?;
        // A waiting peer cannot be left to the next pass, since this thread may now leave the
        // library.
        if mem::take(&mut self.is_awaited) {
            self.poster.send_acknowledgements(&mut self.target.outbox)?;
        }
        Ok(resumed || has_staged || !self.events.is_empty())
    }

    fn target<'a>(
        &'a mut self,
        origin: &'a Origin,
        memory: &'a dyn Memory,
    ) -> (&'a mut Target, ThisPe<'a>) {
        let (buffers, gpu) = (&*origin.buffers, &*origin.gpu);
        let Self { receives, poster: Poster { rails, .. }, target, .. } = self;
        let offloads = origin.paths.limits.offloads;
        (target, ThisPe { me: origin.paths.me, memory, gpu, buffers, receives, rails, offloads })
    }

    fn handle(&mut self, origin: &Origin, memory: &dyn Memory, event: Event) -> Result<(), Fault> {
        let (tag, len) = match event {
            Event::Completed { tag, len } => (Tag::decode(tag), len),
            Event::RemoteWrite { .. } if origin.paths.limits.cq_data_mask == 0 => return Ok(()),
            Event::RemoteWrite { cq_data } => {
                let Ok(id) =
                    ((cq_data ^ self.poster.token) & origin.paths.limits.cq_data_mask).try_into()
                else {
                    return Ok(());
                };
                self.is_awaited = true;
                let (target, mut this_pe) = self.target(origin, memory);
                return target.note_write(&mut this_pe, TransferId(id));
            }
        };
        match tag {
            Tag::Buffer(index @ FIRST_RECEIVE..) => {
                self.poster.unposted.push(index);
                let buffer = origin.buffers.get(index).slice(0, len);
                // SAFETY: the provider has finished with the buffer, and gets it back only in a
                // later call of `catch_up`.
                let message = unsafe { slice::from_raw_parts(buffer.address(), len) };
                return self.receive(origin, memory, message);
            }
            Tag::Buffer(index) => origin.buffers.give_back(index),
            Tag::Transfer(id) => self.poster.complete(origin, id),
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
        let ours = |(header, _): &(Header, _)| {
            header.token == self.poster.token && header.origin < origin.paths.npes()
        };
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
