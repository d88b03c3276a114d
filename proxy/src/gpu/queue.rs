//! Turns jobs into batches. A batch is all copies, which the copier runs, or all atomics, which go
//! through the inbox; the next starts when it has finished, and gathers in the meantime.

use std::collections::VecDeque;
use std::io::Read;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::{AtomicOrder, Copier, INBOX_ORDERS, Inbox, STAGING_BYTES, Way};
use crate::memory::{Located, Side};
use crate::request::{Atomic, copy};

/// The most driver calls for one batch, so that starting it holds up the engine only briefly.
const BATCH_COPIES: usize = 64;
/// Adjacent copies this long are parts of bulk data, and become one. Shorter ones may be a flag
/// that must land after its neighbour.
const BULK_BYTES: usize = 4096;

/// A copy, or what is left of one. Its host side is null if its bytes are in `Queue::carried`.
#[derive(Clone, Copy)]
struct Transfer {
    way: Way,
    dest: usize,
    source: usize,
    len: usize,
}

enum Job {
    Copy { transfer: Transfer, is_peek: bool },
    Atomic { order: AtomicOrder, old: usize },
}

#[derive(Default)]
struct Batch {
    has_atomics: bool,
    /// The jobs that end with it.
    jobs: u64,
    /// Whether it has more than peeks.
    counts: bool,
    /// Results to copy out once it has finished: where to, from where, and how many bytes.
    deliveries: Vec<(usize, usize, usize)>,
}

pub struct Queue {
    pub copier: Arc<dyn Copier>,
    /// Where the GPU's atomics are not atomic against all others.
    pub unsound: Vec<Range<usize>>,
    staging: NonNull<u8>,
    inbox: NonNull<Inbox>,
    /// Callers' windows bound these two, which keep their memory once grown.
    waiting: VecDeque<Job>,
    carried: VecDeque<u8>,
    batch: Batch,
    is_flying: bool,
    published: u64,
    finished: u64,
}

// SAFETY: the two pointers are to memory that is the queue's alone, on the host's side.
unsafe impl Send for Queue {}

impl Queue {
    /// # Safety
    /// As for `Gpu::open`.
    pub unsafe fn new(
        copier: Arc<dyn Copier>,
        staging: NonNull<u8>,
        inbox: NonNull<Inbox>,
    ) -> Self {
        let (waiting, carried, batch, is_flying, published, finished) = Default::default();
        let unsound = Vec::new();
        Self {
            copier,
            unsound,
            staging,
            inbox,
            waiting,
            carried,
            batch,
            is_flying,
            published,
            finished,
        }
    }

    /// How many jobs have finished.
    pub fn finished(&self) -> u64 {
        self.finished
    }

    /// # Safety
    /// As for `Gpu::copy`.
    pub unsafe fn copy(&mut self, dest: Located, source: Located, len: usize, lent: bool) {
        let way = match (dest.side, source.side) {
            (Side::Gpu, Side::Host) => Way::ToGpu,
            (Side::Host, Side::Gpu) => Way::ToHost,
            (Side::Gpu, Side::Gpu) => Way::Within,
            (Side::Host, Side::Host) => unreachable!("the CPU does these"),
        };
        let (dest, mut source) = (dest.address as usize, source.address as usize);
        if way == Way::ToGpu && !lent {
            // SAFETY: the caller vouches for the source.
            self.carried.extend(unsafe { slice::from_raw_parts(source as *const u8, len) });
            source = 0;
        }
        let transfer = Transfer { way, dest, source, len };
        self.waiting.push_back(Job::Copy { transfer, is_peek: false });
    }

    pub fn peek(&mut self, dest: *mut u8, source: *mut u8, len: usize) {
        let (dest, source) = (dest as usize, source as usize);
        let transfer = Transfer { way: Way::ToHost, dest, source, len };
        self.waiting.push_back(Job::Copy { transfer, is_peek: true });
    }

    pub fn atomic(&mut self, word: *mut u8, width: usize, atomic: Atomic, old: *mut u8) {
        let Atomic { amo, operand, comparand } = atomic;
        let (address, amo, width) = (word as u64, amo as u32, width as u32);
        let order = AtomicOrder { address, operand, comparand, amo, width };
        self.waiting.push_back(Job::Atomic { order, old: old as usize });
    }

    /// Returns whether a batch of more than peeks has finished.
    pub fn advance(&mut self) -> Result<bool, String> {
        if self.is_flying && !self.has_landed()? {
            return Ok(false);
        }
        for (dest, source, len) in self.batch.deliveries.drain(..) {
            // SAFETY: the job's owner lends `dest` until now, and the GPU has finished writing.
            unsafe { copy(source as *const u8, dest as *mut u8, len) };
        }
        self.finished += std::mem::take(&mut self.batch.jobs);
        let moved = std::mem::take(&mut self.batch.counts);
        self.is_flying = !self.waiting.is_empty();
        self.batch.has_atomics = matches!(self.waiting.front(), Some(Job::Atomic { .. }));
        if self.batch.has_atomics {
            self.start_atomics()?;
        } else {
            self.start_copies()?;
        }
        Ok(moved)
    }

    fn inbox(&self) -> &Inbox {
        // SAFETY: it lives as long as the copier.
        unsafe { self.inbox.as_ref() }
    }

    fn has_landed(&self) -> Result<bool, String> {
        if !self.batch.has_atomics {
            return self.copier.is_idle();
        }
        // Acquire pairs with the release in the headers' `serve_inbox`.
        let applied = self.inbox().applied.load(Acquire) == self.published;
        // The last service kernel may have come too early, or found a waiter holding the lock.
        if applied { Ok(true) } else { self.copier.serve_inbox().map(|()| false) }
    }

    fn start_atomics(&mut self) -> Result<(), String> {
        while let Some(&Job::Atomic { order, old }) = self.waiting.front()
            && self.batch.jobs < INBOX_ORDERS as u64
        {
            if self.unsound.iter().any(|memory| memory.contains(&(order.address as usize))) {
                return Err("an atomic names a neighbour's GPU, and the link between the two has \
                            no atomics; set SYMHEAP_PES_PER_NODE=1, so that each PE applies its own"
                    .into());
            }
            let index = self.published as usize % INBOX_ORDERS;
            // SAFETY: every earlier batch is applied, so the GPU is done with this index.
            unsafe { self.inbox().orders[index].get().write(order) };
            if old != 0 {
                // GPUs are little-endian, so a narrow word's value comes first.
                let result = self.inbox().results[index].get() as usize;
                self.batch.deliveries.push((old, result, order.width as usize));
            }
            self.waiting.pop_front();
            self.published += 1;
            self.batch.jobs += 1;
        }
        self.batch.counts = true;
        // Release pairs with the acquire in the headers' `serve_inbox`.
        self.inbox().published.store(self.published, Release);
        self.copier.serve_inbox()
    }

    fn start_copies(&mut self) -> Result<(), String> {
        let (mut used, mut calls, mut open) = (0, 0, None::<Transfer>);
        while let Some(&mut Job::Copy { ref mut transfer, is_peek }) = self.waiting.front_mut()
            && calls < BATCH_COPIES
            && (transfer.way == Way::Within || used < STAGING_BYTES)
        {
            let mut part = *transfer;
            if part.way != Way::Within {
                part.len = part.len.min(STAGING_BYTES - used);
            }
            transfer.len -= part.len;
            transfer.dest += part.len;
            transfer.source += if part.source == 0 { 0 } else { part.len };
            if transfer.len == 0 {
                self.waiting.pop_front();
                self.batch.jobs += 1;
            }
            self.batch.counts |= !is_peek;
            used = (used + self.stage(&mut part, used)).next_multiple_of(16);

            match &mut open {
                Some(open) if open.continues_with(&part) => open.len += part.len,
                _ => {
                    self.launch(open.replace(part))?;
                    calls += 1;
                }
            }
        }
        self.launch(open)
    }

    /// Moves a transfer's host side to the staging memory at `offset`. Returns the room it takes.
    fn stage(&mut self, part: &mut Transfer, offset: usize) -> usize {
        let staged = self.staging.as_ptr().wrapping_add(offset);
        match part.way {
            Way::Within => return 0,
            Way::ToHost => {
                self.batch.deliveries.push((part.dest, staged as usize, part.len));
                part.dest = staged as usize;
                return part.len;
            }
            Way::ToGpu if part.source == 0 => {
                // SAFETY: the part fits in the staging memory, which no copy is using.
                let room = unsafe { slice::from_raw_parts_mut(staged, part.len) };
                self.carried.read_exact(room).expect("a job's bytes are carried");
            }
            // SAFETY: as above, and the job's owner lends the source.
            Way::ToGpu => unsafe { ptr::copy(part.source as *const u8, staged, part.len) },
        }
        part.source = staged as usize;
        part.len
    }

    fn launch(&self, transfer: Option<Transfer>) -> Result<(), String> {
        match transfer {
            // SAFETY: each side is lent by the job's owner, or is this batch's staging memory.
            Some(Transfer { way, dest, source, len }) if dest != source => unsafe {
                self.copier.copy(way, dest, source, len)
            },
            _ => Ok(()),
        }
    }
}

impl Transfer {
    fn continues_with(&self, next: &Self) -> bool {
        self.way != Way::Within
            && (next.way, next.dest, next.source)
                == (self.way, self.dest + self.len, self.source + self.len)
            && self.len.min(next.len) >= BULK_BYTES
    }
}
