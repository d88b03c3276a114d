//! One lane's bounded queue of work requests toward one PE.
//!
//! `lane` pushes work requests, and `network` takes them to post. The link tracks what each still
//! waits for, and retires them in order. Quiet, and the end of a blocking call, wait for that.

use std::collections::VecDeque;

use super::buffers::Packet;
use super::message::{MAX_PACKED, WINDOW};
use super::tally::Tally;
use crate::buffer::{Dest, Side, Source};
use crate::descriptor::{Op, Place};
use crate::gpu::{Gpu, JobNumber};
use crate::outstanding::LinkState;
use crate::provider::{Limits, Order, Region};
use crate::request::LocalSignal;

/// A message with this many records is taken for part of a burst. A put with its signal has two.
const BURST_RECORDS: usize = 8;

/// Behind this many unfinished work requests, the last message stays open for more records. Posted,
/// it would only queue at the target, and a window of tiny messages would hold a busy caller to one
/// operation a message.
const BACKED_UP: usize = 4;

/// What a work request posts.
pub enum Transfer {
    Message(Packet),
    Write(Source, Rma),
    Read(Dest, Rma),
    /// One record of an offloaded message.
    Piece(Source, Region),
    /// A read behind offloaded writes, which shows that they are in memory.
    Flush(Region),
}

/// The far side of a read or a write.
#[derive(Clone, Copy)]
pub struct Rma {
    pub place: Place,
    pub remote: Region,
    /// Which rail `remote` is for, counted from the link's own.
    pub stripe: u8,
    /// The target's side, if the write may be offloaded.
    pub offload: Option<Side>,
}

/// What the last completion of a work request's reads or writes leaves to do.
#[derive(Default)]
pub struct Finished {
    /// The buffer of an offloaded message, which is free again.
    pub buffer: Option<usize>,
    /// The number of a write that has arrived, which its target has yet to be told.
    pub notice: Option<u64>,
}

// docs/networks.md gives what each peer costs.
const _: () = assert!(size_of::<Link>() + WINDOW as usize * size_of::<WorkRequest>() <= 5 << 10);

struct WorkRequest {
    /// `None` once posted.
    transfer: Option<Transfer>,
    /// The first operation that it carries, and the bytes of that, for reports.
    first_op: (Op, usize),
    /// The number that the target acknowledges. Reads and offloaded writes have 0, since the target
    /// never sees them.
    number: u64,
    /// The lane's epoch when the work request was pushed.
    epoch: u64,
    /// Replies still to come.
    replies: u32,
    /// Whether the provider still has, or will have, the caller's buffer.
    borrows: bool,
    /// Completions of reads and writes that are still to come.
    completions: u8,
    /// Whether its write tells the target nothing, so that a message must.
    needs_notice: bool,
    /// The buffer that its pieces lie in.
    buffer: Option<u16>,
    /// The GPU's latest job for it, which fills its message or delivers a reply or a signal.
    job: JobNumber,
    /// The link's `requests` when the work request was pushed.
    requests_before: [u32; 2],
}

/// A work request on its way to the provider.
pub struct Outgoing {
    pub index: u64,
    pub number: u64,
    pub transfer: Transfer,
    /// Whether someone is likely to wait for its acknowledgement.
    pub wants_prompt_ack: bool,
    /// Whether the link had nothing more to post.
    pub is_last: bool,
    /// Which rail a message takes, counted from the link's own.
    pub stripe: u8,
}

/// Each work request has an *index*, which counts from 0. They are posted and retired in that
/// order.
pub struct Link {
    /// The unfinished work requests. There are at most `WINDOW`, so this never reallocates.
    queue: VecDeque<WorkRequest>,
    /// The index of `queue[0]`. All below it have finished.
    retired: u64,
    /// All indices below this have gone to the provider.
    posted: u64,
    /// The number of the latest message or write.
    sent: u64,
    /// The target has applied the numbers up to this.
    acknowledged: u64,
    /// On the lazy lane, the messages up to this number ask for their acknowledgements. It is
    /// `None` on the other lanes.
    asked: Option<u64>,
    /// The link's place in its lane's list of those that are not idle.
    pub active_at: usize,
    /// Whether the link is on its lane's `ready` list.
    pub is_listed: bool,
    /// Whether a quiet has waited on the link since it was last idle, and in the busy period
    /// before.
    was_awaited: [bool; 2],
    /// Whether the latest message was part of a burst, so that the next operation likely starts
    /// one.
    pub is_bursty: bool,
    /// The latest GPU job that a work request waits for.
    last_job: JobNumber,
    /// How far the GPU had got at the last `observe`.
    gpu_finished: JobNumber,
    /// Signals, each with the index of the work request that must finish first.
    signals: VecDeque<(u64, LocalSignal)>,
    orders_sends: bool,
    needs_flush: bool,
    /// How many work requests at the front of the queue are offloaded. Nothing but the provider
    /// orders what follows them.
    offloaded: usize,
    /// The side that they go to, or `None` if one is being staged, and so is in no order.
    offloaded_to: Option<Side>,
    /// The records that have been offloaded since the last message, or since the link fell idle
    /// behind a quiet or a signal. Idleness alone ends no burst, as a NIC may keep up with one.
    offloaded_records: usize,
    /// Whether the latest offloaded message ended with a signal.
    pub has_signalled: bool,
    /// What the latest offloaded work request has yet to post.
    pub pieces: VecDeque<Transfer>,
    /// The reads and writes since the link was idle, which take the rails in turn.
    pub transfers: u8,
    /// How many stripes the latest request has yet to push.
    pub stripes_left: u8,
    /// How many writes and reads have been queued in full. The counts wrap.
    requests: [u32; 2],
}

impl Link {
    pub fn new(is_lazy: bool, limits: &Limits) -> Self {
        Self {
            queue: VecDeque::with_capacity(WINDOW as usize),
            retired: 0,
            posted: 0,
            sent: 0,
            acknowledged: 0,
            asked: is_lazy.then_some(0),
            active_at: 0,
            is_listed: false,
            was_awaited: [false; 2],
            is_bursty: false,
            last_job: JobNumber::default(),
            gpu_finished: JobNumber::default(),
            signals: VecDeque::new(),
            orders_sends: limits.order == Order::WritesAndSends,
            needs_flush: limits.completes_early,
            offloaded: 0,
            offloaded_to: None,
            offloaded_records: 0,
            has_signalled: false,
            pieces: VecDeque::new(),
            transfers: 0,
            stripes_left: 0,
            requests: [0; 2],
        }
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    /// A lazy link keeps its last place for the message that asks for an acknowledgement.
    pub fn is_full(&self) -> bool {
        self.queue.len() + usize::from(self.asked.is_some()) >= WINDOW as usize
    }

    /// The index of the oldest unfinished work request.
    pub fn oldest(&self) -> u64 {
        self.retired
    }

    /// The index that the next work request will have.
    #[inline]
    fn end(&self) -> u64 {
        self.retired + self.queue.len() as u64
    }

    /// The index of the latest work request. There has been one.
    #[inline]
    pub fn last(&self) -> u64 {
        self.end() - 1
    }

    /// What the link has unfinished, for a report. `None` if it is idle.
    pub fn state(&self, lane: u16, pe: u32) -> Option<LinkState> {
        let (submitted, posted, completed) = (self.end(), self.posted, self.retired);
        let oldest = self.queue.front()?.first_op;
        Some(LinkState { lane, pe, oldest, submitted, posted, completed })
    }

    pub fn has_unposted(&self) -> bool {
        self.posted < self.end() || !self.pieces.is_empty()
    }

    /// Whether some work request waits for a GPU job that `observe` has not seen finish.
    #[inline]
    pub fn awaits_gpu(&self) -> bool {
        self.last_job > self.gpu_finished
    }

    pub fn observe(&mut self, gpu_finished: JobNumber) {
        self.gpu_finished = gpu_finished;
    }

    /// Keeps a work request from being posted or retired until the GPU has finished a job.
    pub fn hold(&mut self, index: u64, job: JobNumber) {
        (self.at(index).job, self.last_job) = (job, job);
    }

    pub fn has_retired(&self, index: u64) -> bool {
        index < self.retired
    }

    /// Whether the work requests up to `index` have finished with their callers' buffers.
    pub fn has_released(&self, index: u64) -> bool {
        let live = (index + 1).saturating_sub(self.retired) as usize;
        !self.queue.iter().take(live).any(|work| work.borrows || work.job > self.gpu_finished)
    }

    /// Whether a work request of `epoch` or before is unfinished.
    #[inline]
    pub fn delays_quiet(&self, epoch: u64) -> bool {
        self.queue.front().is_some_and(|work| work.epoch <= epoch)
    }

    /// Notes that someone waits for the work requests so far, so that messages ask for prompt
    /// acknowledgements. Returns false if a lazy link needs one more message to ask with.
    pub fn hurry(&mut self) -> bool {
        self.was_awaited[0] = true;
        let has_message = self.open_packet().is_some();
        match &mut self.asked {
            Some(asked) if has_message => *asked = self.sent,
            Some(asked) => return self.acknowledged.max(*asked) == self.sent,
            None => {}
        }
        true
    }

    /// The last work request's message, if it is still here to be added to.
    #[inline]
    pub fn open_packet(&mut self) -> Option<&mut Packet> {
        match &mut self.queue.back_mut()?.transfer {
            Some(Transfer::Message(packet)) => Some(packet),
            _ => None,
        }
    }

    pub fn push(&mut self, transfer: Transfer, first_op: (Op, usize), epoch: u64) {
        assert!(self.queue.len() < WINDOW as usize);
        if self.is_idle() {
            if self.was_awaited[0] || self.has_signalled {
                self.offloaded_records = 0;
            }
            self.was_awaited = [false, self.was_awaited[0]];
        }
        let is_numbered = !matches!(transfer, Transfer::Read(..));
        let borrows = !matches!(transfer, Transfer::Message(_));
        self.sent += u64::from(is_numbered);
        self.queue.push_back(WorkRequest {
            transfer: Some(transfer),
            first_op,
            number: if is_numbered { self.sent } else { 0 },
            epoch,
            replies: 0,
            borrows,
            completions: borrows.into(),
            needs_notice: false,
            buffer: None,
            job: JobNumber::default(),
            requests_before: self.requests,
        });
    }

    /// Counts requests that end in the latest work request.
    #[inline(always)]
    pub fn count(&mut self, is_read: bool, requests: u32) {
        let count = &mut self.requests[usize::from(is_read)];
        *count = count.wrapping_add(requests);
    }

    /// The requests that end in an unfinished work request.
    pub fn unfinished(&self) -> Tally {
        let before = self.queue.front().map_or(self.requests, |work| work.requests_before);
        let since = |kind: usize| self.requests[kind].wrapping_sub(before[kind]).into();
        Tally { writes: since(0), reads: since(1) }
    }

    fn at(&mut self, index: u64) -> &mut WorkRequest {
        &mut self.queue[(index - self.retired) as usize]
    }

    /// Where in the queue the next work request is, if fences and the GPU let it be posted.
    #[inline]
    fn next(&self) -> Option<usize> {
        let oldest_epoch = self.queue.front()?.epoch;
        let ahead = (self.posted - self.retired) as usize;
        let next = self.queue.get(ahead)?;
        // On a lazy link, unfinished work requests say nothing of how busy the target is.
        let is_lazy = self.asked.is_some();
        let is_backed_up = ahead >= BACKED_UP && !is_lazy;
        let stays_open = is_backed_up && ahead + 1 == self.queue.len() && !next.borrows;
        // RMA bypasses the target's ordering, so after a fence it waits for all that came before.
        let is_fenced = next.borrows && next.epoch > oldest_epoch && !is_lazy;
        (!stays_open && !is_fenced && next.job <= self.gpu_finished).then_some(ahead)
    }

    /// Takes the next work request, if it may be posted now.
    pub fn take_next(&mut self) -> Option<Outgoing> {
        if !self.pieces.is_empty() {
            return self.take_piece();
        }
        let ahead = self.next()?;
        let mut stripe = 0;
        match self.queue[ahead].transfer {
            // A signal in it would pass the data of the writes before.
            Some(Transfer::Message(_)) if self.offloaded != 0 => {
                self.offloaded_to.filter(|_| self.orders_sends)?;
            }
            Some(Transfer::Message(_)) if self.queue[ahead].first_op.1 >= MAX_PACKED => {
                stripe = self.posted as u8;
            }
            Some(Transfer::Write(source, rma @ Rma { offload: Some(side), .. })) => {
                self.pieces.push_back(Transfer::Write(source, rma));
                if self.offload(side, rma.remote) {
                    return self.take_piece();
                }
            }
            _ => {}
        }
        let next = &mut self.queue[ahead];
        let (index, number, transfer) = (self.posted, next.number, next.transfer.take()?);
        self.is_bursty =
            matches!(&transfer, Transfer::Message(packet) if packet.records >= BURST_RECORDS);
        self.offloaded_records = 0;
        let wants_prompt_ack = match self.asked {
            Some(asked) => number <= asked,
            None => self.was_awaited.contains(&true) || ahead + 1 >= BACKED_UP,
        };
        self.posted += 1;
        let is_last = !self.has_unposted();
        Some(Outgoing { index, number, transfer, wants_prompt_ack, is_last, stripe })
    }

    fn take_piece(&mut self) -> Option<Outgoing> {
        let (index, transfer) = (self.posted - 1, self.pieces.pop_front()?);
        let is_last = !self.has_unposted();
        Some(Outgoing { index, number: 0, transfer, wants_prompt_ack: false, is_last, stripe: 0 })
    }

    /// Undoes the latest `take_next`, because the provider refused the work request.
    pub fn put_back(&mut self, Outgoing { index, transfer, .. }: Outgoing) {
        if index < self.retired + self.offloaded as u64 {
            return self.pieces.push_front(transfer);
        }
        self.posted = index;
        self.at(index).transfer = Some(transfer);
    }

    /// Replaces the next work request by the `pieces`, which go to that side and end at `last`, if
    /// the provider would keep them behind all before. Otherwise drops them, and returns false.
    pub fn offload(&mut self, side: Side, last: Region) -> bool {
        let ahead = (self.posted - self.retired) as usize;
        let follows = ahead == self.offloaded && (ahead == 0 || self.offloaded_to == Some(side));
        if !follows {
            self.pieces.clear();
            return false;
        }
        (self.offloaded, self.offloaded_to) = (ahead + 1, Some(side));
        self.pieces.extend(self.needs_flush.then_some(Transfer::Flush(last)));
        let work = &mut self.queue[ahead];
        (work.number, work.completions) = (0, self.pieces.len() as u8);
        if let Some(Transfer::Message(packet)) = work.transfer.take() {
            work.buffer = Some(packet.index() as u16);
            self.offloaded_records += packet.records;
        }
        // The later work requests move up, so that the target sees no gap in the numbers.
        let later = self.queue.iter_mut().skip(ahead);
        later.for_each(|work| work.number = work.number.saturating_sub(1));
        (self.sent, self.posted, self.is_bursty) = (self.sent - 1, self.posted + 1, false);
        true
    }

    /// The next work request's index and message, if that is behind nothing numbered, and no part
    /// of a burst. A burst may come a few records at a time, and each would cost a post.
    #[inline]
    pub fn offloadable(&mut self) -> Option<(u64, &mut Packet)> {
        let ahead =
            self.next().filter(|ahead| *ahead == self.offloaded && self.pieces.is_empty())?;
        match &mut self.queue[ahead].transfer {
            Some(Transfer::Message(packet))
                if self.offloaded_records + packet.records < BURST_RECORDS =>
            {
                Some((self.posted, packet))
            }
            _ => None,
        }
    }

    /// Notes that a write's target learns of it only from a notice after its completion. It may be
    /// staged, and so not be a write at all.
    pub fn note_silent_write(&mut self, index: u64, is_staged: bool) {
        let work = self.at(index);
        work.needs_notice = work.number != 0;
        if is_staged && work.number == 0 {
            self.offloaded_to = None;
        }
    }

    pub fn expect_reply(&mut self, index: u64) {
        self.at(index).replies += 1;
    }

    pub fn note_reply(&mut self, index: u64) {
        self.at(index).replies -= 1;
    }

    /// Notes the completion of a read or a write.
    pub fn note_completion(&mut self, index: u64) -> Finished {
        let work = self.at(index);
        work.completions -= 1;
        if work.completions != 0 {
            return Finished::default();
        }
        work.borrows = false;
        let notice = work.needs_notice.then_some(work.number);
        Finished { buffer: work.buffer.map(usize::from), notice }
    }

    /// Notes the target's acknowledgement. Returns false if no such number has been sent.
    pub fn acknowledge(&mut self, number: u64) -> bool {
        self.acknowledged = self.acknowledged.max(number.min(self.sent));
        number <= self.sent
    }

    /// Has a signal applied once the latest work request has finished, and before it retires.
    pub fn add_signal(&mut self, signal: LocalSignal) {
        self.signals.push_back((self.last(), signal));
    }

    /// Removes the work requests at the front that have finished.
    pub fn retire(&mut self, gpu: &Gpu) {
        let (acknowledged, gpu_finished) = (self.acknowledged, self.gpu_finished);
        let has_finished = |work: &WorkRequest| {
            work.transfer.is_none()
                && work.number <= acknowledged
                && work.replies == 0
                && work.completions == 0
                && work.job <= gpu_finished
        };
        while self.queue.front().is_some_and(has_finished) {
            if let Some(&(index, signal)) =
                self.signals.front().filter(|(index, _)| *index == self.retired)
            {
                self.signals.pop_front();
                if let Some(job) = gpu.signal(signal) {
                    self.hold(index, job);
                }
                continue;
            }
            self.queue.pop_front();
            self.retired += 1;
            self.offloaded = self.offloaded.saturating_sub(1);
        }
    }
}
