//! Takes jobs in order, and gives each to the CPU, to the inbox or to a neighbour's engine.
//!
//! A job starts when those before it have finished, or are ahead of it in the same batch or
//! mailbox. Later jobs wait here in the meantime, and so form the next batch.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use super::batch::{Batch, LONGEST_RANGE};
use super::cpu_mapping::{CpuMapping, MOST_LOADED, MOST_STORED};
use super::device::{Device, Resources};
use super::forward::{Receiver, Sender};
use super::job::{HostBytes, Job};
use super::mailbox::Mailboxes;
use crate::buffer::{Dest, Source};
use crate::fault::Fault;
use crate::memory::Memory;

pub struct Queue {
    device: Arc<dyn Device>,
    pub sender: Sender,
    receiver: Receiver,
    /// Jobs that have not started. Callers limit how many they have unfinished, which bounds this.
    waiting: VecDeque<Job>,
    /// The bytes of the waiting stores that have no source, in the same order.
    saved: VecDeque<u8>,
    batch: Batch,
    /// How many jobs finish when the batch does.
    batched: u64,
    /// Whether the batch has anything but peeks.
    batch_counts: bool,
    /// Where the CPU last stored, unless that store is known to have arrived.
    unflushed: Option<CpuMapping>,
    finished: u64,
    /// Whether anything but a peek has finished since `advance` last said so.
    moved: bool,
}

/// The bytes of the next store: its source, or else the first of those that were saved.
fn bytes_of(source: Option<Source>, saved: &mut VecDeque<u8>) -> HostBytes<'_> {
    match source {
        Some(source) => HostBytes::Lent(source),
        None => HostBytes::Slice(saved.make_contiguous()),
    }
}

impl Queue {
    pub fn new(resources: Resources) -> Self {
        Self {
            device: resources.device.clone(),
            sender: Sender::default(),
            receiver: Receiver::default(),
            waiting: VecDeque::new(),
            saved: VecDeque::new(),
            batch: Batch::new(resources),
            batched: 0,
            batch_counts: false,
            unflushed: None,
            finished: 0,
            moved: false,
        }
    }

    /// How many jobs have finished. Right after `advance`, they have also taken effect.
    pub fn finished(&self) -> u64 {
        self.finished
    }

    pub fn push(&mut self, job: Job) {
        if !(self.is_idle() && self.try_with_cpu(job)) {
            self.waiting.push_back(job);
        }
    }

    /// Pushes a store whose bytes need not outlive the call. They are saved if it has to wait.
    pub fn push_bytes(&mut self, dest: Dest, bytes: &[u8]) {
        let job = Job::Store { dest, source: None };
        if self.is_idle()
            && let Some(mapping) = self.mapping(job)
        {
            mapping.store(HostBytes::Slice(bytes));
            self.finish_with_cpu(job, mapping);
        } else {
            self.waiting.push_back(job);
            self.saved.extend(bytes);
        }
    }

    /// Whether every job so far has finished.
    fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.batched == 0 && self.sender.awaited().is_none()
    }

    /// Collects what has finished and starts more. Returns whether anything but a peek has
    /// finished.
    pub fn advance(&mut self, mailboxes: &Mailboxes, memory: &dyn Memory) -> Result<bool, Fault> {
        let answered = self.sender.collect(mailboxes);
        self.finished += answered as u64;
        self.moved |= answered > 0;
        if !self.batch.finish() {
            self.flush();
            return self.device.check().map(|()| mem::take(&mut self.moved)).map_err(Fault::Gpu);
        }
        self.finished += mem::take(&mut self.batched);
        self.moved |= mem::take(&mut self.batch_counts);
        self.receiver.answer(mailboxes, &self.batch);
        while let Some(&job) = self.waiting.front()
            && self.sender.awaited().is_none()
            && self.try_with_cpu(job)
        {
            self.waiting.pop_front();
        }
        self.flush();
        self.sender.send(mailboxes, &mut self.waiting);
        // A neighbour's atomics never wait for this PE's own, which may be waiting for that
        // neighbour.
        self.batch_counts = self.receiver.take(mailboxes, memory, &mut self.batch)?;
        while self.sender.awaited().is_none() && self.batch.has_room() && self.add_to_batch() {}
        if let Some(published) = self.batch.publish() {
            self.device.request_service(published);
        }
        Ok(mem::take(&mut self.moved))
    }

    /// The mapping through which the CPU can do the job, if the job suits the CPU.
    fn mapping(&self, job: Job) -> Option<CpuMapping> {
        let on_gpu = match job {
            Job::Store { dest, .. } if (1..=MOST_STORED).contains(&dest.len()) => dest.source(),
            Job::Load { source, .. } if source.len() <= MOST_LOADED => source,
            _ => return None,
        };
        let mapping = self.device.mapping(on_gpu.address() as usize, on_gpu.len())?;
        assert_eq!(mapping.len(), on_gpu.len(), "a mapping of the wrong length");
        Some(mapping)
    }

    /// Does the job through a mapping, if there is one. The jobs before it have finished.
    fn try_with_cpu(&mut self, job: Job) -> bool {
        let Some(mapping) = self.mapping(job) else { return false };
        match job {
            Job::Load { dest, .. } => mapping.load(dest),
            Job::Store { dest, source } => {
                mapping.store(bytes_of(source, &mut self.saved));
                if source.is_none() {
                    self.saved.drain(..dest.len());
                }
            }
            _ => unreachable!("only loads and stores have a mapping"),
        }
        self.finish_with_cpu(job, mapping);
        true
    }

    fn finish_with_cpu(&mut self, job: Job, mapping: CpuMapping) {
        if matches!(job, Job::Store { .. }) {
            self.unflushed = Some(mapping);
        }
        self.finished += 1;
        self.moved |= !job.is_peek();
    }

    /// Waits for the CPU's stores to arrive. Their jobs are not reported as finished until then, so
    /// the memory is still mapped.
    fn flush(&mut self) {
        if let Some(mapping) = self.unflushed.take() {
            mapping.flush();
        }
    }

    /// Adds the next job to the batch, or as much of it as fits. Returns false if there is none, or
    /// if it must go to a neighbour.
    fn add_to_batch(&mut self) -> bool {
        let Some(&job) = self.waiting.front() else { return false };
        if self.sender.range_of(job).is_some() {
            return false;
        }
        let rest = match job {
            Job::Store { dest, source } => {
                let done = self.batch.store(dest, bytes_of(source, &mut self.saved));
                if source.is_none() {
                    self.saved.drain(..done);
                }
                let (dest, source) = (dest.skip(done), source.map(|source| source.skip(done)));
                (!dest.is_empty()).then_some(Job::Store { dest, source })
            }
            Job::Load { dest, source, is_peek } => {
                let done = self.batch.load(dest, source);
                let (dest, source) = (dest.skip(done), source.skip(done));
                (!dest.is_empty()).then_some(Job::Load { dest, source, is_peek })
            }
            Job::Within { dest, source } => {
                let done = dest.len().min(LONGEST_RANGE);
                self.batch.copy(dest.slice(0, done), source);
                let (dest, source) = (dest.skip(done), source.skip(done));
                (!dest.is_empty()).then_some(Job::Within { dest, source })
            }
            Job::Zero { dest } => {
                let done = dest.len().min(LONGEST_RANGE);
                self.batch.zero(dest.slice(0, done));
                (done < dest.len()).then_some(Job::Zero { dest: dest.skip(done) })
            }
            Job::Atomic { word, atomic, old } => {
                self.batch.atomic(word, atomic, old);
                None
            }
        };
        self.batch_counts |= !job.is_peek();
        match rest {
            Some(rest) => self.waiting[0] = rest,
            None => {
                self.waiting.pop_front();
                self.batched += 1;
            }
        }
        true
    }
}
