//! Reaching memory that the CPU cannot touch.
//!
//! Whatever has a side in GPU memory becomes a *job* in one queue, and gets a *mark*. Jobs finish
//! in order, so one number says how far the GPU has got. The engine advances the queue, and holds
//! back signals, replies and acknowledgements until their marks have finished.
//!
//! A kernel may be waiting for a job, and may be blocking the GPU's driver, so no job depends on a
//! call to the driver. The CPU does it through a mapping (`mapped`), or the GPU through the `inbox`,
//! or a neighbour's GPU through its owner's engine (`forward`).

mod batch;
mod forward;
mod inbox;
mod job;
mod mailbox;
mod mapped;
mod queue;

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use once_cell::sync::OnceCell;

use self::batch::Batch;
pub use self::batch::Published;
pub use self::forward::Foreign;
pub use self::inbox::*;
use self::job::Job;
pub use self::mailbox::{Mailbox, Mailboxes};
pub use self::mapped::flush as flush_mapping;
use self::queue::Queue;
use crate::descriptor::{Amo, SpaceId};
use crate::fault::Fault;
use crate::memory::{Located, Memory, Side};
use crate::outstanding::GpuState;
use crate::request::{Action, Request};
use crate::sync::{Mutex, MutexGuard};

/// The pinned memory through which the inbox's copies to and from the host go.
pub const STAGING_BYTES: usize = 1 << 20;

/// Names a job. The default names none, and has always finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(u64);

/// What the engine asks of a GPU. Any thread may call. No call may wait for the program's kernels,
/// nor for a lock that the driver may hold while it waits for them.
pub trait Device: Send + Sync {
    /// Where the CPU can load and store a range of GPU memory, until that is freed.
    fn mapping(&self, address: usize, len: usize) -> Option<NonNull<u8>>;

    /// Has a service kernel launched for the batch, unless waiting kernels apply it first.
    fn request_service(&self, batch: Published);

    /// Fails, naming the driver's call, once the GPU can run no service kernel.
    fn check(&self) -> Result<(), String>;

    /// Why the service kernel has not applied the latest batch, for the report of a hang.
    fn obstacle(&self) -> String;

    /// Makes what a network card has written to GPU memory visible to running kernels. On some GPUs
    /// only the driver can, so this call alone may need its lock.
    fn flush_network_writes(&self) -> Result<(), String>;
}

/// What a queue of jobs works with.
pub struct Resources {
    pub device: Arc<dyn Device>,
    pub staging: NonNull<u8>,
    pub inbox: NonNull<Inbox>,
}

struct Opened {
    queue: Mutex<Queue>,
    device: Arc<dyn Device>,
    mailboxes: Mailboxes,
}

/// A PE's queue of jobs. It takes none until it is opened.
#[derive(Default)]
pub struct Gpu {
    opened: OnceCell<Opened>,
    started: AtomicU64,
    finished: AtomicU64,
    /// Odd while the engine is in `in_driver`. Relaxed: it is only for reports.
    driver_calls: AtomicU64,
    /// Whether the provider reads and writes GPU memory. Relaxed: it is set before any is allocated.
    pub(crate) has_rma: AtomicBool,
}

impl Gpu {
    /// # Safety
    /// `staging` has `STAGING_BYTES`, aligned to 16, and the inbox started zeroed. The GPU sees both
    /// at the same addresses. They live as long as the device, and are this queue's alone.
    pub(crate) unsafe fn open(&self, resources: Resources, mailboxes: Mailboxes) {
        let Resources { device, staging, inbox } = resources;
        // SAFETY: passed on from the caller.
        let queue = Mutex::new(Queue::new(device.clone(), unsafe { Batch::new(inbox, staging) }));
        assert!(self.opened.set(Opened { queue, device, mailboxes }).is_ok(), "a second GPU");
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.opened.get().expect("GPU memory without a GPU").queue.lock()
    }

    /// Sends later atomics on a neighbour's memory to that neighbour's engine.
    pub fn forward_atomics(&self, foreign: Foreign) {
        self.queue().sender.foreign.push(foreign);
    }

    /// Undoes `forward_atomics` for a space that is gone.
    pub(crate) fn forget(&self, space: SpaceId) {
        if self.opened.get().is_some() {
            self.queue().sender.foreign.retain(|foreign| foreign.space != space);
        }
    }

    fn push(&self, push: impl FnOnce(&mut Queue)) -> Mark {
        let queue = &mut *self.queue();
        push(queue);
        // SeqCst pairs with `Bell`: either the proxy sees this job or the caller sees it asleep.
        Mark(self.started.fetch_add(1, SeqCst) + 1)
    }

    /// # Safety
    /// The job's memory is valid until the mark has finished.
    unsafe fn push_job(&self, job: Job) -> Mark {
        // SAFETY: passed on from the caller.
        self.push(|queue| unsafe { queue.push(job) })
    }

    /// Queues a copy with a side on the GPU.
    ///
    /// # Safety
    /// Both sides are valid until the mark has finished, and do not overlap. A source in host
    /// memory is read at once unless it is `lent`.
    pub unsafe fn copy(&self, dest: Located, source: Located, len: usize, lent: bool) -> Mark {
        let (sides, bytes) = ((dest.side, source.side), source.address);
        let (dest, source) = (dest.address as usize, source.address as usize);
        // SAFETY: passed on from the caller.
        unsafe {
            self.push_job(match sides {
                (Side::Gpu, Side::Host) if !lent => {
                    let bytes = std::slice::from_raw_parts(bytes, len);
                    return self.push(|queue| queue.push_bytes(dest, bytes));
                }
                (Side::Gpu, Side::Host) => Job::Store { dest, source: Some(source), len },
                (Side::Host, Side::Gpu) => Job::Load { dest, source, len, is_peek: false },
                (Side::Gpu, Side::Gpu) => Job::Within { dest, source, len },
                (Side::Host, Side::Host) => unreachable!("the CPU does these"),
            })
        }
    }

    /// Queues the zeroing of GPU memory.
    ///
    /// # Safety
    /// The range is valid until the mark has finished, and is not empty.
    pub unsafe fn zero(&self, dest: *mut u8, len: usize) -> Mark {
        // SAFETY: passed on from the caller.
        unsafe { self.push_job(Job::Zero { dest: dest as usize, len }) }
    }

    /// Queues a request that has a side on the GPU. An atomic's old value goes to host memory.
    ///
    /// # Safety
    /// As for `copy`, with `target` as the request's symmetric side.
    pub unsafe fn start(&self, target: Located, request: &Request, lent: bool) -> Mark {
        let local = |address| Located { address, side: request.side };
        // SAFETY: passed on from the caller. A copy of one aligned word is a single access, which
        // the CPU can make through a mapping.
        unsafe {
            match request.action {
                Action::Put { source } => {
                    self.copy(target, local(source.cast_mut()), request.len, lent)
                }
                Action::Get { dest } => self.copy(local(dest), target, request.len, lent),
                Action::Atomic { atomic, old } if atomic.amo == Amo::Swap && old.is_null() => {
                    let mut value = atomic.operand.to_le_bytes();
                    self.copy(target, Located::host(value.as_mut_ptr()), request.len, false)
                }
                Action::Atomic { atomic, old } if atomic.amo == Amo::Load && !old.is_null() => {
                    self.copy(local(old), target, request.len, false)
                }
                Action::Atomic { atomic, old } => {
                    debug_assert!(target.side == Side::Gpu && request.side == Side::Host);
                    let (word, width) = (target.address as usize, request.len);
                    self.push_job(Job::Atomic { word, width, atomic, old: old as usize })
                }
            }
        }
    }

    /// Reads GPU memory for a wait. Unlike a copy it does not count as progress.
    ///
    /// # Safety
    /// As for `copy`.
    pub unsafe fn peek(&self, dest: *mut u8, source: *mut u8, len: usize) -> Mark {
        let (dest, source) = (dest as usize, source as usize);
        // SAFETY: passed on from the caller.
        unsafe { self.push_job(Job::Load { dest, source, len, is_peek: true }) }
    }

    /// The latest job's mark.
    pub fn started(&self) -> Mark {
        // Relaxed: the caller has synchronised with whoever queued the jobs that it cares about.
        Mark(self.started.load(Relaxed))
    }

    /// Every mark up to this one has finished.
    #[inline]
    pub fn finished(&self) -> Mark {
        // Acquire pairs with the release in `advance`, after results are delivered.
        Mark(self.finished.load(Acquire))
    }

    /// Whether a job is unfinished, or a neighbour waits for an answer.
    #[inline]
    pub fn is_busy(&self) -> bool {
        // SeqCst: see `push`.
        self.started.load(SeqCst) != self.finished.load(Relaxed)
            || self.opened.get().is_some_and(|opened| opened.mailboxes.has_requests())
    }

    /// Collects what has finished and starts more. Returns whether anything but a peek finished.
    #[inline]
    pub(crate) fn advance(&self, memory: &dyn Memory) -> Result<bool, Fault> {
        let Some(opened) = self.opened.get().filter(|_| self.is_busy()) else { return Ok(false) };
        let queue = &mut *opened.queue.lock();
        let moved = queue.advance(&opened.mailboxes, memory)?;
        self.finished.store(queue.finished(), Release);
        Ok(moved)
    }

    /// What is unfinished, if anything is.
    pub(crate) fn state(&self) -> Option<GpuState> {
        let calls = self.driver_calls.load(Relaxed);
        let completed = self.finished().0 + calls / 2;
        if calls % 2 == 1 {
            let obstacle = "the driver has not returned from registering memory for the network \
                            card, or flushing its writes: another thread holds its lock; set \
                            SYMHEAP_GPU_STAGING=1, which needs neither";
            return Some(GpuState { completed, obstacle: obstacle.into() });
        }
        let opened = self.opened.get().filter(|_| self.is_busy())?;
        let owner = opened.queue.lock_unless_held()?.sender.awaited();
        let obstacle = owner.map_or_else(
            || opened.device.obstacle(),
            |owner| format!("it is with PE {owner}, whose GPU must apply it"),
        );
        Some(GpuState { completed, obstacle })
    }

    #[inline]
    pub(crate) fn has_rma(&self) -> bool {
        self.has_rma.load(Relaxed)
    }

    pub(crate) fn flush_network_writes(&self) -> Result<(), Fault> {
        #[cfg(test)]
        if crate::planted::Bug::GpuWritesUnflushed.is_on() {
            return Ok(());
        }
        let flush = |opened: &Opened| opened.device.flush_network_writes();
        self.in_driver(|| self.opened.get().map_or(Ok(()), flush)).map_err(Fault::Gpu)
    }

    /// Makes a call for RMA that may need the driver's lock, so that a report can name it.
    pub(crate) fn in_driver<T>(&self, call: impl FnOnce() -> T) -> T {
        self.driver_calls.fetch_add(1, Relaxed);
        let result = call();
        self.driver_calls.fetch_add(1, Relaxed);
        result
    }
}
