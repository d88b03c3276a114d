//! Atomics on a neighbour's GPU memory, where the interconnect between the two GPUs cannot carry
//! atomics.
//!
//! The PE that has the job sends it through its `mailbox` to the *owner* of the memory. The owner's
//! engine adds it to its own GPU's batch, and answers with the old value.

use std::collections::VecDeque;
use std::ops::Range;

use super::batch::Batch;
use super::inbox::INBOX_ORDERS;
use super::job::Job;
use super::mailbox::{Forwarded, MAILBOX_ATOMICS, Mailboxes};
use crate::atomic::Atomic;
use crate::buffer::{Dest, Side};
use crate::descriptor::{Amo, Descriptor, Op, Place, SpaceId};
use crate::fault::Fault;
use crate::memory::Memory;

/// A neighbour's copy of a space, on which this PE's GPU cannot apply atomics.
#[derive(Debug)]
pub struct ForwardedRange {
    /// The copy's addresses in this process.
    pub memory: Range<usize>,
    pub owner: u32,
    pub space: SpaceId,
}

/// The half that sends this PE's atomics to their owners.
#[derive(Default)]
pub struct Sender {
    pub ranges: Vec<ForwardedRange>,
    /// For each atomic in this PE's mailbox, where its old value goes.
    forwarded: Vec<Option<Dest>>,
    /// The PE that those atomics went to.
    owner: u32,
}

impl Sender {
    /// The owner whose answer this PE waits for.
    pub fn awaited(&self) -> Option<u32> {
        self.forwarded.first().and(Some(self.owner))
    }

    /// The neighbour's memory that the job names, if it is an atomic that must go to the owner.
    pub fn range_of(&self, job: Job) -> Option<&ForwardedRange> {
        let Job::Atomic { word, .. } = job else { return None };
        self.ranges.iter().find(|range| range.memory.contains(&word.address().addr()))
    }

    /// If the mailbox is free, sends the next jobs for as long as they are atomics for one owner.
    pub fn send(&mut self, mailboxes: &Mailboxes, waiting: &mut VecDeque<Job>) {
        if !self.forwarded.is_empty() {
            return;
        }
        while let Some(&job @ Job::Atomic { word, atomic, old }) = waiting.front()
            && let Some(&ForwardedRange { ref memory, owner, space }) = self.range_of(job)
            && self.forwarded.len() < MAILBOX_ATOMICS
            && (self.forwarded.is_empty() || owner == self.owner)
        {
            let place = Place { space, offset: (word.address().addr() - memory.start) as u64 };
            let Atomic { amo, operand, comparand } = atomic;
            let descriptor =
                Descriptor { amo: amo as u8, ..Descriptor::new(Op::Atomic, place, word.len()) };
            let index = self.forwarded.len();
            mailboxes.own().set_atomic(index, Forwarded { descriptor, operand, comparand });
            self.owner = owner;
            self.forwarded.push(old);
            waiting.pop_front();
        }
        if !self.forwarded.is_empty() {
            mailboxes.own().send(self.owner, self.forwarded.len());
        }
    }

    /// Delivers the owner's answer, if it has come. Returns how many jobs that finishes.
    pub fn collect(&mut self, mailboxes: &Mailboxes) -> usize {
        if self.forwarded.is_empty() || !mailboxes.own().is_answered() {
            return 0;
        }
        let count = self.forwarded.len();
        for (index, old) in self.forwarded.drain(..).enumerate() {
            old.inspect(|old| old.write_word(mailboxes.own().result(index)));
        }
        count
    }
}

/// The half that applies neighbours' atomics to this PE's memory.
#[derive(Default)]
pub struct Receiver {
    /// Each neighbour whose atomics are in the batch, by its index, with the numbers of their
    /// orders.
    answering: Vec<(usize, Range<u64>)>,
    /// The neighbour at which the next search starts, so that none is starved.
    next_neighbour: usize,
}

impl Receiver {
    /// Answers the atomics that `take` added to the batch, which the GPU has now applied.
    pub fn answer(&mut self, mailboxes: &Mailboxes, batch: &Batch) {
        for (neighbour, orders) in self.answering.drain(..) {
            let (_, mailbox) = mailboxes.neighbours()[neighbour];
            for (index, order) in orders.enumerate() {
                mailbox.set_result(index, batch.old_value(order));
            }
            mailbox.answer();
        }
    }

    /// Adds the neighbours' atomics to the batch, until it is half full. Returns whether any came.
    pub fn take(
        &mut self,
        mailboxes: &Mailboxes,
        memory: &dyn Memory,
        batch: &mut Batch,
    ) -> Result<bool, Fault> {
        let (neighbours, first) = (mailboxes.neighbours(), self.next_neighbour);
        for neighbour in (first..neighbours.len()).chain(0..first) {
            let (origin, mailbox) = neighbours[neighbour];
            let count = mailbox.waiting_for(mailboxes.me);
            if count == 0 || batch.orders() >= INBOX_ORDERS / 2 {
                continue;
            }
            let mut end = 0;
            for index in 0..count {
                let Forwarded { descriptor, operand, comparand } = mailbox.atomic(index);
                let word = memory.find(mailboxes.me, descriptor.place(), descriptor.len as usize);
                let (word, amo) = word
                    .filter(|word| word.side() == Side::Gpu && word.is_word())
                    .zip(Amo::from_byte(descriptor.amo))
                    .ok_or(Fault::OutOfBounds { origin, descriptor })?;
                end = batch.atomic(word, Atomic { amo, operand, comparand }, None) + 1;
            }
            self.answering.push((neighbour, end - count as u64..end));
            self.next_neighbour = neighbour + 1;
        }
        Ok(!self.answering.is_empty())
    }
}
