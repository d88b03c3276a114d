//! Takes jobs in order, and gives each to the CPU, to the inbox or to a neighbour's engine.
//!
//! A job starts when those before it have finished, or are ahead of it in the same batch or mailbox.
//! The next ones gather in the meantime.

use std::collections::VecDeque;
use std::io::Read;
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;

use super::batch::{Batch, LONGEST_RANGE};
use super::forward::{Receiver, Sender};
use super::job::Job;
use super::mailbox::Mailboxes;
use super::{Device, mapped};
use crate::copy::copy;
use crate::fault::Fault;
use crate::memory::Memory;

pub struct Queue {
    device: Arc<dyn Device>,
    pub sender: Sender,
    receiver: Receiver,
    /// Callers' windows bound these two, which keep their memory once grown.
    waiting: VecDeque<Job>,
    carried: VecDeque<u8>,
    batch: Batch,
    /// The jobs that end with the batch, and whether it has more than peeks.
    batched: u64,
    batch_counts: bool,
    /// The CPU's latest store, unless it is known to have arrived.
    unflushed: Option<usize>,
    finished: u64,
    /// Whether more than peeks have finished since `advance` last said so.
    moved: bool,
}

impl Queue {
    pub fn new(device: Arc<dyn Device>, batch: Batch) -> Self {
        Self {
            device,
            sender: Sender::default(),
            receiver: Receiver::default(),
            waiting: VecDeque::new(),
            carried: VecDeque::new(),
            batch,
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

    /// # Safety
    /// The job's memory is valid until it has finished.
    pub unsafe fn push(&mut self, job: Job) {
        // SAFETY: passed on from the caller.
        if !(self.waiting.is_empty() && self.has_no_job_out() && unsafe { self.by_cpu(job) }) {
            self.waiting.push_back(job);
        }
    }

    /// Pushes a store whose bytes need not outlive the call.
    ///
    /// # Safety
    /// As for `push`.
    pub unsafe fn push_bytes(&mut self, dest: usize, bytes: &[u8]) {
        // SAFETY: passed on from the caller. If the job has to wait, it takes a copy of the bytes.
        unsafe {
            self.push(Job::Store { dest, source: Some(bytes.as_ptr() as usize), len: bytes.len() })
        };
        if let Some(Job::Store { source, .. }) = self.waiting.back_mut() {
            *source = None;
            self.carried.extend(bytes);
        }
    }

    fn has_no_job_out(&self) -> bool {
        self.batched == 0 && self.sender.awaited().is_none()
    }

    /// Returns whether anything but a peek has finished.
    pub fn advance(&mut self, mailboxes: &Mailboxes, memory: &dyn Memory) -> Result<bool, Fault> {
        let answered = self.sender.collect(mailboxes);
        self.finished += answered as u64;
        self.moved |= answered > 0;
        // SAFETY: a job's owner lends its memory until it has finished, and a neighbour its
        // mailbox until it is answered.
        if !unsafe { self.batch.finish() } {
            self.flush();
            return self
                .device
                .check()
                .map(|()| std::mem::take(&mut self.moved))
                .map_err(Fault::Gpu);
        }
        self.finished += std::mem::take(&mut self.batched);
        self.moved |= std::mem::take(&mut self.batch_counts);
        self.receiver.answer(mailboxes);
        while let Some(&job) = self.waiting.front()
            && self.sender.awaited().is_none()
            // SAFETY: by the contract of `push`.
            && unsafe { self.by_cpu(job) }
        {
            self.waiting.pop_front();
        }
        self.flush();
        self.sender.send(mailboxes, &mut self.waiting);
        // A neighbour's atomics never wait for this PE's own, which may be waiting for that neighbour.
        self.batch_counts = self.receiver.take(mailboxes, memory, &mut self.batch)?;
        while self.sender.awaited().is_none() && self.batch.has_room() && self.add_to_batch() {}
        if let Some(published) = self.batch.publish() {
            self.device.request_service(published);
        }
        Ok(std::mem::take(&mut self.moved))
    }

    /// The mapping through which the CPU can do the job.
    fn mapping(&self, job: Job) -> Option<NonNull<u8>> {
        match job {
            Job::Store { dest, len: len @ 1..=mapped::MOST_STORED, .. } => {
                self.device.mapping(dest, len)
            }
            Job::Load { source, len, .. } if len <= mapped::MOST_LOADED => {
                self.device.mapping(source, len)
            }
            _ => None,
        }
    }

    /// Does the job through a mapping, if there is one.
    ///
    /// # Safety
    /// As for `push`, and the jobs before it have finished.
    unsafe fn by_cpu(&mut self, job: Job) -> bool {
        let Some(mapping) = self.mapping(job).map(NonNull::as_ptr) else { return false };
        // SAFETY: the mapping has the job's length, and the caller vouches for the host's side.
        unsafe {
            match job {
                Job::Load { dest, len, .. } => mapped::load(dest as *mut u8, mapping, len),
                Job::Store { source: Some(source), len, .. } => {
                    mapped::store(mapping, slice::from_raw_parts(source as *const u8, len));
                }
                Job::Store { len, .. } => {
                    mapped::store(mapping, &self.carried.make_contiguous()[..len]);
                    self.carried.drain(..len);
                }
                _ => unreachable!("only those have a mapping"),
            }
        }
        if matches!(job, Job::Store { .. }) {
            self.unflushed = Some(mapping as usize);
        }
        self.finished += 1;
        self.moved |= !matches!(job, Job::Load { is_peek: true, .. });
        true
    }

    fn flush(&mut self) {
        if let Some(address) = self.unflushed.take() {
            // SAFETY: the store's job is not yet known to have finished, so its memory is mapped.
            unsafe { mapped::flush(address as *const u8) };
        }
    }

    /// Adds the next job to the batch, or as much of it as fits. Returns false if it is not the
    /// inbox's to do.
    fn add_to_batch(&mut self) -> bool {
        let Some(&job) = self.waiting.front() else { return false };
        if self.sender.foreign_of(job).is_some() {
            return false;
        }
        let rest = match job {
            Job::Store { dest, source, len } => {
                let done = self.batch.store(dest, len, |room| match source {
                    // SAFETY: the job's owner lends the source.
                    Some(source) => unsafe { copy(source as _, room.as_mut_ptr(), room.len()) },
                    None => self.carried.read_exact(room).expect("a job's bytes are carried"),
                });
                let source = source.map(|source| source + done);
                (done < len).then_some(Job::Store { dest: dest + done, source, len: len - done })
            }
            Job::Load { dest, source, len, is_peek } => {
                let done = self.batch.load(dest, source, len);
                let (dest, source) = (dest + done, source + done);
                (done < len).then_some(Job::Load { dest, source, len: len - done, is_peek })
            }
            Job::Within { dest, source, len } => {
                let done = len.min(LONGEST_RANGE);
                self.batch.copy(dest, source, done);
                let (dest, source) = (dest + done, source + done);
                (done < len).then_some(Job::Within { dest, source, len: len - done })
            }
            Job::Zero { dest, len } => {
                let done = len.min(LONGEST_RANGE);
                self.batch.zero(dest, done);
                (done < len).then_some(Job::Zero { dest: dest + done, len: len - done })
            }
            Job::Atomic { word, width, atomic, old } => {
                self.batch.atomic(word, width, atomic, old);
                None
            }
        };
        self.batch_counts |= !matches!(job, Job::Load { is_peek: true, .. });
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
