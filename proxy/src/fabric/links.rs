//! All of one lane's links, with the lists of those that have work.
//!
//! Nothing here visits an idle link, so a pass or a quiet costs the same in a job of any size.

use std::collections::VecDeque;
use std::sync::Arc;

use super::buffers::{Buffers, Pool};
use super::link::{Link, Outgoing, Transfer};
use super::tally::Tally;
use crate::descriptor::Op;
use crate::gpu::Gpu;
use crate::outstanding::LinkState;
use crate::provider::Limits;

/// Names everything submitted to a lane before some moment.
#[derive(Clone, Copy, Debug)]
pub struct Epoch(u64);

pub struct Links {
    is_lazy: bool,
    limits: Limits,
    gpu: Arc<Gpu>,
    /// Indexed by PE. A link is made on first use.
    links: Vec<Option<Box<Link>>>,
    /// The PEs whose links are not idle. Quiet visits only these.
    active: Vec<u32>,
    /// The PEs whose links have work requests to post, or some that wait for the GPU.
    ready: VecDeque<u32>,
    /// Grows at each fence and quiet.
    epoch: u64,
    /// The links have been told that a quiet waits for the epochs before this.
    hurried: u64,
}

impl Links {
    pub fn new(npes: u32, is_lazy: bool, limits: Limits, gpu: Arc<Gpu>) -> Self {
        Self {
            is_lazy,
            limits,
            gpu,
            links: (0..npes).map(|_| None).collect(),
            active: Vec::with_capacity(npes as usize),
            ready: VecDeque::with_capacity(npes as usize),
            epoch: 0,
            hurried: 0,
        }
    }

    #[inline]
    pub fn to(&mut self, pe: u32) -> &mut Link {
        self.links[pe as usize].get_or_insert_with(|| Link::new(self.is_lazy, &self.limits).into())
    }

    pub fn is_idle(&self) -> bool {
        self.active.is_empty()
    }

    pub fn states(&self, lane: u16) -> impl Iterator<Item = LinkState> {
        self.active.iter().filter_map(move |pe| self.links[*pe as usize].as_ref()?.state(lane, *pe))
    }

    pub fn unfinished(&self) -> Tally {
        let links = self.active.iter().filter_map(|pe| self.links[*pe as usize].as_ref());
        links.fold(Tally::default(), |sum, link| sum + link.unfinished())
    }

    /// The link to a PE, unless it has never been used.
    #[inline(always)]
    pub fn existing(&mut self, pe: u32) -> Option<&mut Link> {
        self.links[pe as usize].as_deref_mut()
    }

    /// Whether a link has work requests to post, or some that wait for the GPU.
    #[inline]
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// `None` if the link is full. A lazy one would stay so unless it asked to be acknowledged.
    #[inline]
    pub fn require_room(&mut self, buffers: &Buffers, pe: u32) -> Option<()> {
        let is_full = self.to(pe).is_full();
        if is_full && self.is_lazy {
            self.hurry(buffers, pe);
        }
        (!is_full).then_some(())
    }

    /// As `Link::hurry`, with the message that a lazy link may need. Returns false if there is no
    /// buffer for that.
    fn hurry(&mut self, buffers: &Buffers, pe: u32) -> bool {
        self.to(pe).hurry()
            || buffers.take(Pool::Requests).is_some_and(|packet| {
                self.push(pe, Transfer::Message(packet), (Op::Send, 0));
                self.to(pe).hurry()
            })
    }

    /// As `hurry`, for every link that is not idle.
    pub fn hurry_all(&mut self, buffers: &Buffers) -> bool {
        (0..self.active.len()).all(|index| self.hurry(buffers, self.active[index]))
    }

    pub fn push(&mut self, pe: u32, transfer: Transfer, first_op: (Op, usize)) {
        let (epoch, end) = (self.epoch, self.active.len());
        let link = self.to(pe);
        let was_idle = link.is_idle();
        link.push(transfer, first_op, epoch);
        if was_idle {
            link.active_at = end;
            self.active.push(pe);
        }
        self.list_as_ready(pe);
    }

    fn list_as_ready(&mut self, pe: u32) {
        if !std::mem::replace(&mut self.to(pe).is_listed, true) {
            self.ready.push_back(pe);
        }
    }

    /// Ends the current epoch, which is all that a fence needs: the target keeps messages in
    /// order, and `Link::take_next` holds RMA back.
    pub fn end_epoch(&mut self) -> Epoch {
        self.epoch += 1;
        Epoch(self.epoch - 1)
    }

    /// Whether all that was submitted up to `epoch` has finished, toward one PE or toward all.
    pub fn is_quiet(&mut self, buffers: &Buffers, Epoch(epoch): Epoch, only: Option<u32>) -> bool {
        let is_late = |links: &[Option<Box<Link>>], pe: u32| {
            links[pe as usize].as_ref().is_some_and(|link| link.delays_quiet(epoch))
        };
        if let Some(pe) = only {
            let is_late = is_late(&self.links, pe);
            if is_late {
                self.hurry(buffers, pe);
            }
            return !is_late;
        }
        // Only a quiet's first look visits every link. The others stop at the first that is late.
        let is_quiet = !self.active.iter().any(|pe| is_late(&self.links, *pe));
        if !is_quiet && epoch >= self.hurried && self.hurry_all(buffers) {
            self.hurried = self.epoch;
        }
        is_quiet
    }

    /// Lets `change` update a link, and retires what that finishes.
    pub fn update<T>(&mut self, pe: u32, change: impl FnOnce(&mut Link) -> T) -> T {
        let new = || Link::new(self.is_lazy, &self.limits).into();
        let link = self.links[pe as usize].get_or_insert_with(new);
        let was_idle = link.is_idle();
        let result = change(link);
        link.retire(&self.gpu);
        if link.awaits_gpu() {
            self.list_as_ready(pe);
        } else if link.is_idle() && !was_idle {
            let at = link.active_at;
            self.active.swap_remove(at);
            if let Some(&moved) = self.active.get(at) {
                self.to(moved).active_at = at;
            }
        }
        result
    }

    /// The next work request to post. The links on the `ready` list take turns, and a link's turn
    /// lasts while it has one. `turns` counts down those that have not had theirs. `offload` may
    /// first turn a link's next message into writes.
    #[inline]
    pub fn take_next(
        &mut self,
        turns: &mut usize,
        mut offload: impl FnMut(u32, &mut Link),
    ) -> Option<(u32, Outgoing)> {
        *turns = self.ready.len().min(*turns);
        while *turns > 0 {
            let pe = self.ready[0];
            if self.to(pe).awaits_gpu() {
                let finished = self.gpu.finished();
                self.update(pe, |link| link.observe(finished));
            }
            if self.limits.offloads {
                offload(pe, self.to(pe));
            }
            let outgoing = self.to(pe).take_next();
            if outgoing.as_ref().is_none_or(|outgoing| outgoing.is_last) {
                self.end_turn(turns);
            }
            if let Some(outgoing) = outgoing {
                return Some((pe, outgoing));
            }
        }
        None
    }

    /// Undoes the latest `take_next`, because the provider has no room. That ends the link's turn.
    pub fn put_back(&mut self, pe: u32, outgoing: Outgoing, turns: &mut usize) {
        let has_turn = !outgoing.is_last;
        self.to(pe).put_back(outgoing);
        if has_turn { self.end_turn(turns) } else { self.list_as_ready(pe) }
    }

    /// Takes the first link off the `ready` list. It goes to the back if it still has work.
    #[inline]
    fn end_turn(&mut self, turns: &mut usize) {
        *turns -= 1;
        let pe = self.ready.pop_front().expect("the link whose turn it is");
        let link = self.to(pe);
        link.is_listed = false;
        if link.has_unposted() || link.awaits_gpu() {
            self.list_as_ready(pe);
        }
    }
}
