//! The sending side of a PE: all its lanes, each behind its own lock.
//!
//! Only a lane's contexts and the thread that drives the engine take that lock. Two flags for each
//! lane let a quiet, and a pass, skip the lanes that have nothing to do.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use once_cell::sync::OnceCell;

use super::buffers::Buffers;
use super::lane::{Lane, Receipt};
use super::lane_id::LaneId;
use super::links::Epoch;
use super::message::{MAX_LANES, MAX_PACKED};
use super::paths::Paths;
use super::tally::Counters;
use crate::buffer::Source;
use crate::descriptor::{Descriptor, Place};
use crate::gpu::Gpu;
use crate::outstanding::Outstanding;
use crate::request::{LocalSignal, Request};
use crate::sync::Mutex;

/// Aligned so that threads on different lanes share no cache line.
#[repr(align(128))]
struct Shared {
    lane: Mutex<Lane>,
    /// False when nothing is unfinished, which lets fence and quiet skip the lock.
    busy: AtomicBool,
}

/// The messages of a locked lane that are still to be posted.
pub struct OpenMessages<'a>(&'a mut Lane);

impl OpenMessages<'_> {
    /// Adds puts or atomics to the message for `pe`, for as long as it has room and `next` gives
    /// one, with the word that holds its payload. Returns their receipt, if there were any.
    #[inline(always)]
    pub fn fill(
        &mut self,
        pe: u32,
        mut next: impl FnMut() -> Option<(Descriptor, u64)>,
    ) -> Option<Receipt> {
        let link = self.0.links.to(pe);
        let packet = link.open_packet()?;
        let before = packet.records;
        while packet.fits(size_of::<u64>())
            && let Some((descriptor, word)) = next()
        {
            packet.push(descriptor, size_of_val(&word)).write(&word.to_ne_bytes());
        }
        let added = (packet.records - before) as u64;
        let receipt = Receipt { pe, index: link.last() };
        link.count(false, added as u32);
        self.0.operations += added;
        (added != 0).then_some(receipt)
    }
}

pub struct Origin {
    pub paths: Arc<Paths>,
    lanes: Box<[OnceCell<Box<Shared>>]>,
    /// No lane from this one on has been made. Relaxed: only a count of requests rests on it.
    used: AtomicUsize,
    /// A set bit is a lane with work requests to post. It changes only under that lane's lock.
    ready: [AtomicU64; MAX_LANES / 64],
    pub(super) buffers: Arc<Buffers>,
    pub(super) gpu: Arc<Gpu>,
}

impl Origin {
    pub fn new(paths: Paths, rails: usize, gpu: Arc<Gpu>) -> Self {
        let lanes = (0..MAX_LANES).map(|_| OnceCell::new()).collect();
        let buffers =
            Arc::new(Buffers::new(paths.limits.max_message, rails * paths.limits.receives));
        Self {
            paths: Arc::new(paths),
            lanes,
            used: Default::default(),
            ready: Default::default(),
            buffers,
            gpu,
        }
    }

    /// A lane, which is made on first use.
    #[inline(always)]
    fn shared(&self, id: LaneId) -> &Shared {
        self.lanes[usize::from(id.0)].get_or_init(|| {
            self.used.fetch_max(usize::from(id.0) + 1, Relaxed);
            let lane = Mutex::new(Lane::new(id, self.paths.clone(), self.gpu.clone()));
            Box::new(Shared { lane, busy: AtomicBool::new(false) })
        })
    }

    /// Locks a lane, for `change`.
    #[inline]
    pub(super) fn with<T>(&self, id: LaneId, action: impl FnOnce(&mut Lane) -> T) -> T {
        let shared = self.shared(id);
        self.change(id, shared, &mut shared.lane.lock(), action)
    }

    /// Runs `action` on a locked lane, and then updates the lane's `busy` flag and `ready` bit.
    #[inline(always)]
    fn change<T>(
        &self,
        LaneId(index): LaneId,
        shared: &Shared,
        lane: &mut Lane,
        action: impl FnOnce(&mut Lane) -> T,
    ) -> T {
        let (index, was_ready) = (usize::from(index), lane.links.has_ready());
        let result = action(lane);
        // Release pairs with the acquire in `is_idle`, whose caller may then read what was
        // delivered.
        shared.busy.store(!lane.links.is_idle(), Release);
        if was_ready != lane.links.has_ready() {
            // SeqCst pairs with the doorbell's flags: either the proxy sees this bit, or the caller
            // sees that the proxy is asleep.
            self.ready[index / 64].fetch_xor(1 << (index % 64), SeqCst);
        }
        result
    }

    /// As `Lane::submit`. The signal is applied once the whole request has finished. Also returns
    /// whether the lane should be posted now, which it never should if `more` is coming.
    #[inline(always)]
    pub fn submit(
        &self,
        lane: LaneId,
        pe: u32,
        request: &mut Request,
        signal: Option<LocalSignal>,
        more: bool,
    ) -> (Option<Receipt>, bool) {
        let shared = self.shared(lane);
        let mut locked = shared.lane.lock();
        // A message that `more` has kept from being posted is left to the general case.
        if signal.is_none()
            && !locked.is_urgent
            && let Some(receipt) = locked.append(pe, request)
        {
            return (Some(receipt), false);
        }
        // The copy lets a caller's request stay in registers in the quick case.
        let mut rest = Request::new(request.place(), request.action().slice(0, request.len()));
        let outcome = self.submit_any((lane, shared, &mut locked), pe, &mut rest, signal, more);
        *request = rest;
        outcome
    }

    #[inline(never)]
    fn submit_any(
        &self,
        (id, shared, lane): (LaneId, &Shared, &mut Lane),
        pe: u32,
        request: &mut Request,
        signal: Option<LocalSignal>,
        more: bool,
    ) -> (Option<Receipt>, bool) {
        self.change(id, shared, lane, |lane| {
            let receipt = lane.submit(&self.buffers, pe, request);
            if let Some(signal) = signal.filter(|_| receipt.is_some()) {
                lane.links.to(pe).add_signal(signal);
            }
            (receipt, !more && std::mem::take(&mut lane.is_urgent))
        })
    }

    /// As `Lane::send`, on the collectives' lane.
    #[inline]
    pub fn send(&self, to: (u32, u16), part: &mut Source, following: usize) -> Option<Receipt> {
        self.with(LaneId::COLLECTIVES, |lane| lane.send(&self.buffers, to, part, following))
    }

    /// Asks for the acknowledgements that the lazy lane lacks, unless its lock stays held.
    pub fn ask_for_acknowledgements(&self) {
        let id = LaneId::COLLECTIVES;
        let Some(shared) = self.lanes[usize::from(id.0)].get() else { return };
        if let Some(mut lane) = shared.lane.lock_unless_held() {
            self.change(id, shared, &mut lane, |lane| lane.links.hurry_all(&self.buffers));
        }
    }

    /// Has the lane's unposted messages to `pe` ask for prompt acknowledgements.
    #[inline]
    pub fn hurry(&self, lane: LaneId, pe: u32) {
        self.with(lane, |lane| lane.links.to(pe).hurry());
    }

    /// Locks a lane once, for all that `run` adds to its open messages.
    #[inline]
    pub fn with_open_messages(&self, lane: LaneId, run: impl FnOnce(&mut OpenMessages)) {
        self.with(lane, |lane| run(&mut OpenMessages(lane)));
    }

    /// Forgets the keys to peers' segments that are gone.
    pub fn forget(&self, is_gone: impl Fn(&Place) -> bool) {
        self.lanes
            .iter()
            .filter_map(OnceCell::get)
            .for_each(|shared| shared.lane.lock().forget(&is_gone));
    }

    /// Whether a put of this size always fits in one message, and so is copied as it is submitted.
    #[inline]
    pub const fn copies(len: usize) -> bool {
        len <= MAX_PACKED
    }

    #[inline]
    fn is_idle(&self, lane: LaneId) -> bool {
        // Acquire pairs with the release in `change`.
        self.lanes[usize::from(lane.0)].get().is_none_or(|shared| !shared.busy.load(Acquire))
    }

    pub fn has_finished(&self, lane: LaneId, receipt: Receipt) -> bool {
        self.is_idle(lane)
            || self.with(lane, |lane| lane.links.to(receipt.pe).has_retired(receipt.index))
    }

    pub fn has_released(&self, lane: LaneId, receipt: Receipt) -> bool {
        self.with(lane, |lane| lane.links.to(receipt.pe).has_released(receipt.index))
    }

    /// As `Links::end_epoch`, but `None` if the lane has nothing unfinished.
    #[inline]
    pub fn end_epoch(&self, lane: LaneId) -> Option<Epoch> {
        (!self.is_idle(lane)).then(|| self.with(lane, |lane| lane.links.end_epoch()))
    }

    pub fn is_quiet(&self, lane: LaneId, epoch: Epoch, only: Option<u32>) -> bool {
        self.is_idle(lane)
            || self.with(lane, |lane| lane.links.is_quiet(&self.buffers, epoch, only))
    }

    #[inline]
    pub fn has_ready(&self) -> bool {
        // SeqCst pairs with the update in `change`.
        self.ready.iter().any(|word| word.load(SeqCst) != 0)
    }

    /// The lanes with work requests to post.
    pub(super) fn ready_lanes(&self) -> impl Iterator<Item = LaneId> {
        self.ready.iter().enumerate().flat_map(|(index, word)| {
            // Relaxed: the lane's lock orders what the bit announces.
            let mut bits = word.load(Relaxed);
            std::iter::from_fn(move || {
                let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
                bits &= bits - 1;
                Some(LaneId((index * 64 + lowest) as u16))
            })
        })
    }

    /// Adds to a report the links that are not idle, and the count of requests so far.
    pub fn add_lanes(&self, outstanding: &mut Outstanding) {
        let lanes = (0..).zip(&self.lanes).filter_map(|(id, shared)| Some((id, shared.get()?)));
        for (id, shared) in lanes {
            if let Some(lane) = shared.lane.lock_unless_held() {
                outstanding.links.extend(lane.links.states(id));
                outstanding.activity += lane.operations;
            } else {
                outstanding.has_held_lock = true;
            }
        }
    }

    /// How many requests all lanes have taken.
    pub fn all_operations(&self) -> u64 {
        (0..self.used.load(Relaxed) as u16).map(|lane| self.operations(LaneId(lane))).sum()
    }

    pub fn counters(&self, lane: LaneId) -> Option<Counters> {
        Some(self.lanes[usize::from(lane.0)].get()?.lane.lock().counters())
    }

    /// How many requests a lane has taken.
    pub fn operations(&self, lane: LaneId) -> u64 {
        self.lanes[usize::from(lane.0)].get().map_or(0, |shared| shared.lane.lock().operations)
    }
}
