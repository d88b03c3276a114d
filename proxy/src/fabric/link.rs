//! One lane's bounded queue of work requests toward one PE.
//!
//! `lane` pushes work requests, and `network` takes them to post. The link tracks what each still
//! waits for, and retires them in order. Quiet, and the end of a blocking call, wait for that.

use std::collections::VecDeque;

use super::buffers::Packet;
use super::message::WINDOW;
use crate::buffer::{Dest, Source};
use crate::descriptor::Op;
use crate::gpu::{Gpu, JobNumber};
use crate::outstanding::LinkState;
use crate::provider::Region;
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
    Write { source: Source, remote: Region },
    Read { dest: Dest, remote: Region },
}

struct WorkRequest {
    /// `None` once posted.
    transfer: Option<Transfer>,
    /// The first operation that it carries, and the bytes of that, for reports.
    first_op: (Op, usize),
    /// The number that the target acknowledges. A read has 0, since the target never sees it.
    number: u64,
    /// The lane's epoch when the work request was pushed.
    epoch: u64,
    /// Replies still to come.
    replies: u32,
    /// Whether the provider still has, or will have, the caller's buffer.
    borrows: bool,
    /// The GPU's latest job for it, which fills its message or delivers a reply or a signal.
    job: JobNumber,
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
}

impl Link {
    pub fn new(is_lazy: bool) -> Self {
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
        self.posted < self.end()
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
            self.was_awaited = [false, self.was_awaited[0]];
        }
        let is_numbered = !matches!(transfer, Transfer::Read { .. });
        let borrows = !matches!(transfer, Transfer::Message(_));
        self.sent += u64::from(is_numbered);
        self.queue.push_back(WorkRequest {
            transfer: Some(transfer),
            first_op,
            number: if is_numbered { self.sent } else { 0 },
            epoch,
            replies: 0,
            borrows,
            job: JobNumber::default(),
        });
    }

    fn at(&mut self, index: u64) -> &mut WorkRequest {
        &mut self.queue[(index - self.retired) as usize]
    }

    /// Takes the next work request, if it may be posted now.
    pub fn take_next(&mut self) -> Option<Outgoing> {
        let oldest_epoch = self.queue.front()?.epoch;
        let ahead = (self.posted - self.retired) as usize;
        // On a lazy link, unfinished work requests say nothing of how busy the target is.
        let is_lazy = self.asked.is_some();
        let is_backed_up = ahead >= BACKED_UP && !is_lazy;
        if is_backed_up && ahead + 1 == self.queue.len() && self.open_packet().is_some() {
            return None;
        }
        let next = self.queue.get_mut(ahead)?;
        // RMA bypasses the target's ordering, so after a fence it waits for all that came before.
        let is_fenced = next.borrows && next.epoch > oldest_epoch && !is_lazy;
        if is_fenced || next.job > self.gpu_finished {
            return None;
        }
        let (index, number, transfer) = (self.posted, next.number, next.transfer.take()?);
        self.is_bursty =
            matches!(&transfer, Transfer::Message(packet) if packet.records >= BURST_RECORDS);
        let wants_prompt_ack = match self.asked {
            Some(asked) => number <= asked,
            None => self.was_awaited.contains(&true) || ahead + 1 >= BACKED_UP,
        };
        self.posted += 1;
        Some(Outgoing { index, number, transfer, wants_prompt_ack, is_last: !self.has_unposted() })
    }

    /// Undoes the latest `take_next`, because the provider refused the work request.
    pub fn put_back(&mut self, outgoing: Outgoing) {
        self.posted = outgoing.index;
        self.at(outgoing.index).transfer = Some(outgoing.transfer);
    }

    pub fn expect_reply(&mut self, index: u64) {
        self.at(index).replies += 1;
    }

    pub fn note_reply(&mut self, index: u64) {
        self.at(index).replies -= 1;
    }

    /// Notes the completion of a read or a write.
    pub fn note_completion(&mut self, index: u64) {
        self.at(index).borrows = false;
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
                && !work.borrows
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
        }
    }
}
