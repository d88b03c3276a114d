//! One lane's bounded queue of steps toward one PE.

use std::collections::VecDeque;
use std::ptr::NonNull;

use super::buffers::Packet;
use super::message::WINDOW;
use crate::descriptor::Op;
use crate::gpu::{Gpu, Mark};
use crate::memory::Side;
use crate::outstanding::LinkState;
use crate::provider::Region;
use crate::request::Sequel;

/// A message of so many records shows a burst. A put with its signal has two, and a collective three.
const BURST: usize = 8;

/// Behind so many unfinished steps, a message stays open. It would only queue at the target, and
/// a window of tiny messages would keep a busy caller to one operation a message.
const CROWD: usize = 4;

/// What a step posts.
pub enum Cargo {
    Message(Packet),
    Write { local: NonNull<[u8]>, side: Side, remote: Region },
    Read { local: NonNull<[u8]>, side: Side, remote: Region },
}

// SAFETY: the caller that submitted a transfer lends its memory to whichever thread posts it.
unsafe impl Send for Cargo {}

struct Step {
    /// `None` once posted.
    cargo: Option<Cargo>,
    /// Its first operation and the bytes of that, for reports.
    what: (Op, usize),
    /// The number that the target acknowledges. A read has 0: the target never sees it.
    number: u64,
    /// The lane's epoch when the step began.
    epoch: u64,
    /// Replies still to come.
    replies: u32,
    /// Whether the provider still has, or will have, the caller's memory.
    borrows: bool,
    /// The GPU's latest job for it: filling its message, or delivering a reply.
    mark: Mark,
}

/// A step on its way to the provider.
pub struct Departure {
    pub step: u64,
    pub number: u64,
    pub cargo: Cargo,
    /// Whether someone is likely to wait for its acknowledgement.
    pub prompt: bool,
}

/// Steps are counted from 0, posted in order and retired in order.
pub struct Link {
    /// At most `WINDOW`, so it never reallocates.
    steps: VecDeque<Step>,
    /// Steps below this have finished. It is the count of `steps[0]`.
    retired: u64,
    /// Steps below this have gone to the provider.
    posted: u64,
    /// The number of the latest message or write.
    sent: u64,
    /// The target has applied the numbers up to this.
    acknowledged: u64,
    /// Whether the lane's `ready` list, or the driver that has taken that list, names this link.
    pub listed: bool,
    /// Whether a quiet has waited for the present burst of steps, and for the one before it.
    awaited: [bool; 2],
    /// Whether the latest message was part of a burst, and so the next operation likely starts one.
    pub is_bursty: bool,
    /// The latest of the steps' marks, and how far the GPU had got at the last look.
    last_mark: Mark,
    gpu_finished: Mark,
    /// Signals to apply as steps finish, in order.
    sequels: VecDeque<(u64, Sequel)>,
}

impl Link {
    pub fn new() -> Self {
        let steps = VecDeque::with_capacity(WINDOW as usize);
        Self {
            steps,
            retired: 0,
            posted: 0,
            sent: 0,
            acknowledged: 0,
            listed: false,
            awaited: [false; 2],
            is_bursty: false,
            last_mark: Mark::default(),
            gpu_finished: Mark::default(),
            sequels: VecDeque::new(),
        }
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.steps.len() == WINDOW as usize
    }

    /// The count of the oldest unfinished step.
    pub fn oldest(&self) -> u64 {
        self.retired
    }

    /// The count of the next step to be pushed.
    #[inline]
    pub fn end(&self) -> u64 {
        self.retired + self.steps.len() as u64
    }

    /// `None` if it is idle.
    pub fn state(&self, lane: u16, pe: u32) -> Option<LinkState> {
        let (submitted, posted, completed) = (self.end(), self.posted, self.retired);
        Some(LinkState { lane, pe, oldest: self.steps.front()?.what, submitted, posted, completed })
    }

    pub fn has_unposted(&self) -> bool {
        self.posted < self.end()
    }

    /// Whether some step cannot go on until `observe` has seen more.
    #[inline]
    pub fn awaits_gpu(&self) -> bool {
        self.last_mark > self.gpu_finished
    }

    pub fn observe(&mut self, gpu_finished: Mark) {
        self.gpu_finished = gpu_finished;
    }

    /// Holds a step until the GPU has finished a job.
    pub fn hold(&mut self, step: u64, mark: Mark) {
        (self.step(step).mark, self.last_mark) = (mark, mark);
    }

    pub fn has_retired(&self, step: u64) -> bool {
        step < self.retired
    }

    /// Whether the steps up to `step` have finished with their callers' memory.
    pub fn has_released(&self, step: u64) -> bool {
        let live = (step + 1).saturating_sub(self.retired) as usize;
        !self.steps.iter().take(live).any(|step| step.borrows || step.mark > self.gpu_finished)
    }

    /// Whether a quiet must go on waiting for a step that began in `epoch` or before.
    pub fn keeps_waiting(&mut self, epoch: u64) -> bool {
        let unfinished = self.steps.front().is_some_and(|step| step.epoch <= epoch);
        self.awaited[0] |= unfinished;
        unfinished
    }

    /// The last step's message, if it is still here to be added to.
    #[inline]
    pub fn open_packet(&mut self) -> Option<&mut Packet> {
        match &mut self.steps.back_mut()?.cargo {
            Some(Cargo::Message(packet)) => Some(packet),
            _ => None,
        }
    }

    pub fn push(&mut self, cargo: Cargo, what: (Op, usize), epoch: u64) {
        assert!(!self.is_full());
        if self.is_idle() {
            self.awaited = [false, self.awaited[0]];
        }
        let numbered = !matches!(cargo, Cargo::Read { .. });
        let borrows = !matches!(cargo, Cargo::Message(_));
        self.sent += u64::from(numbered);
        let number = if numbered { self.sent } else { 0 };
        let (cargo, mark) = (Some(cargo), Mark::default());
        self.steps.push_back(Step { cargo, what, number, epoch, replies: 0, borrows, mark });
    }

    fn step(&mut self, step: u64) -> &mut Step {
        &mut self.steps[(step - self.retired) as usize]
    }

    /// Takes the next step to post. RMA bypasses the target's ordering, so a transfer that
    /// follows a fence stays until everything before the fence has finished.
    pub fn depart(&mut self) -> Option<Departure> {
        let oldest = self.steps.front()?.epoch;
        #[cfg(test)]
        let oldest = if crate::planted::Bug::RmaIgnoresFences.is_on() { u64::MAX } else { oldest };
        let ahead = (self.posted - self.retired) as usize;
        if ahead >= CROWD && ahead + 1 == self.steps.len() && self.open_packet().is_some() {
            return None;
        }
        let next = self.steps.get_mut(ahead)?;
        if next.borrows && next.epoch > oldest || next.mark > self.gpu_finished {
            return None;
        }
        let (number, cargo) = (next.number, next.cargo.take()?);
        self.is_bursty = matches!(&cargo, Cargo::Message(packet) if packet.records >= BURST);
        let prompt = self.awaited.contains(&true) || ahead + 1 >= CROWD;
        let departure = Departure { step: self.posted, number, cargo, prompt };
        self.posted += 1;
        Some(departure)
    }

    /// Takes back the latest departure, which the provider refused.
    pub fn turn_back(&mut self, departure: Departure) {
        self.posted = departure.step;
        self.step(departure.step).cargo = Some(departure.cargo);
    }

    pub fn expect_reply(&mut self, step: u64) {
        self.step(step).replies += 1;
    }

    pub fn replied(&mut self, step: u64) {
        self.step(step).replies -= 1;
    }

    pub fn transferred(&mut self, step: u64) {
        self.step(step).borrows = false;
    }

    /// Returns false if that number has not been used.
    pub fn acknowledge(&mut self, number: u64) -> bool {
        self.acknowledged = self.acknowledged.max(number.min(self.sent));
        number <= self.sent
    }

    /// Has a signal applied once the last step has finished, before it retires.
    ///
    /// # Safety
    /// As for `Sequel::apply`, until then.
    pub unsafe fn follow(&mut self, sequel: Sequel) {
        self.sequels.push_back((self.end() - 1, sequel));
    }

    pub fn retire(&mut self, gpu: &Gpu) {
        let (acknowledged, gpu_finished) = (self.acknowledged, self.gpu_finished);
        let finished = |step: &Step| {
            step.cargo.is_none()
                && step.number <= acknowledged
                && step.replies == 0
                && !step.borrows
                && step.mark <= gpu_finished
        };
        while self.steps.front().is_some_and(finished) {
            if let Some(&(step, sequel)) =
                self.sequels.front().filter(|(step, _)| *step == self.retired)
            {
                self.sequels.pop_front();
                // SAFETY: promised to `follow`.
                unsafe { sequel.apply(gpu) }.into_iter().for_each(|mark| self.hold(step, mark));
                continue;
            }
            self.steps.pop_front();
            self.retired += 1;
        }
    }
}
