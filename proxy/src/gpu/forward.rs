//! Atomics on a neighbour's GPU, where the link between the two GPUs has none. The *owner* of the
//! memory has its own GPU apply them.

use std::collections::VecDeque;
use std::ops::Range;

use super::INBOX_ORDERS;
use super::batch::Batch;
use super::job::Job;
use super::mailbox::{Forwarded, Mailboxes};
use crate::copy::copy;
use crate::descriptor::{Amo, Descriptor, Op, Place, SpaceId};
use crate::fault::Fault;
use crate::memory::{Memory, Side};
use crate::request::Atomic;

/// A neighbour's copy of a space, on which this PE's GPU has no atomics.
pub struct Foreign {
    pub memory: Range<usize>,
    pub owner: u32,
    pub space: SpaceId,
}

/// The end that has the jobs.
#[derive(Default)]
pub struct Sender {
    pub foreign: Vec<Foreign>,
    /// For each atomic in this PE's own mailbox: where its old value goes, and its width.
    forwarded: Vec<(usize, usize)>,
    /// The PE that those went to.
    owner: u32,
}

impl Sender {
    /// The owner whose answer this PE waits for.
    pub fn awaited(&self) -> Option<u32> {
        self.forwarded.first().and(Some(self.owner))
    }

    /// The neighbour's memory that the job names, if it is an atomic that must go to the owner.
    pub fn foreign_of(&self, job: Job) -> Option<&Foreign> {
        let Job::Atomic { word, .. } = job else { return None };
        self.foreign.iter().find(|foreign| foreign.memory.contains(&word))
    }

    /// Sends the next jobs to their owner, if they are atomics for one and the mailbox is free.
    pub fn send(&mut self, mailboxes: &Mailboxes, waiting: &mut VecDeque<Job>) {
        if !self.forwarded.is_empty() {
            return;
        }
        while let Some(&job @ Job::Atomic { word, width, atomic, old }) = waiting.front()
            && let Some(&Foreign { ref memory, owner, space }) = self.foreign_of(job)
            && let Some(slot) = mailboxes.own().atomics.get(self.forwarded.len())
            && (self.forwarded.is_empty() || owner == self.owner)
        {
            let place = Place { space, offset: (word - memory.start) as u64 };
            let Atomic { amo, operand, comparand } = atomic;
            let descriptor =
                Descriptor { amo: amo as u8, ..Descriptor::new(Op::Atomic, place, width) };
            // SAFETY: the last sending is answered, so the mailbox is this PE's.
            unsafe { slot.get().write(Forwarded { descriptor, operand, comparand }) };
            self.owner = owner;
            self.forwarded.push((old, width));
            waiting.pop_front();
        }
        if !self.forwarded.is_empty() {
            mailboxes.own().send(self.owner, self.forwarded.len());
        }
    }

    /// Delivers the answer, if it has come. Returns how many jobs that finishes.
    pub fn collect(&mut self, mailboxes: &Mailboxes) -> usize {
        if self.forwarded.is_empty() || !mailboxes.own().is_answered() {
            return 0;
        }
        let count = self.forwarded.len();
        for ((old, width), result) in self.forwarded.drain(..).zip(&mailboxes.own().results) {
            if old != 0 {
                // SAFETY: the job's owner lends `old`, and the mailbox is this PE's again.
                unsafe { copy(result.get().cast(), old as *mut u8, width) };
            }
        }
        count
    }
}

/// The owner's end.
#[derive(Default)]
pub struct Receiver {
    /// The neighbours whose atomics are in the batch, by their place among the mailboxes.
    answering: Vec<usize>,
    /// Where the next search of the mailboxes starts, so that none is starved.
    next_mailbox: usize,
}

impl Receiver {
    /// Answers what it has taken. The batch is applied.
    pub fn answer(&mut self, mailboxes: &Mailboxes) {
        for place in self.answering.drain(..) {
            mailboxes.others().nth(place).expect("a neighbour").1.answer();
        }
    }

    /// Adds the neighbours' atomics to the batch, up to half of it. Returns whether there were any.
    pub fn take(
        &mut self,
        mailboxes: &Mailboxes,
        memory: &dyn Memory,
        batch: &mut Batch,
    ) -> Result<bool, Fault> {
        let others = || mailboxes.others().enumerate();
        let first = self.next_mailbox;
        for (place, (origin, mailbox)) in others().skip(first).chain(others().take(first)) {
            let count = mailbox.waiting_for(mailboxes.me);
            if count == 0 || batch.orders() >= INBOX_ORDERS / 2 {
                continue;
            }
            for (atomic, result) in mailbox.atomics.iter().zip(&mailbox.results).take(count) {
                // SAFETY: the mailbox is this PE's until it answers.
                let Forwarded { descriptor, operand, comparand } = unsafe { atomic.get().read() };
                let width = descriptor.len as usize;
                let word = memory.find(mailboxes.me, descriptor.place(), width);
                let (word, amo) = word
                    .filter(|word| word.side == Side::Gpu)
                    .zip(Amo::from_byte(descriptor.amo))
                    .ok_or(Fault::OutOfBounds { origin, descriptor })?;
                let atomic = Atomic { amo, operand, comparand };
                batch.atomic(word.address as usize, width, atomic, result.get() as usize);
            }
            self.answering.push(place);
            self.next_mailbox = place + 1;
        }
        Ok(!self.answering.is_empty())
    }
}
