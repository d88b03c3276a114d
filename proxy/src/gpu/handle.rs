//! The handle through which any thread gives the GPU's queue a job, and learns that it has
//! finished.
//!
//! Operations on host memory come here too, even in a PE with no GPU. The CPU does those at once,
//! and the caller gets no job's number.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use once_cell::sync::OnceCell;

use super::device::{Device, Resources};
use super::forward::ForwardedRange;
use super::job::{Job, JobNumber};
use super::mailbox::Mailboxes;
use super::queue::Queue;
use crate::buffer::{Dest, Mapped, Side, Source};
use crate::descriptor::{Amo, SpaceId};
use crate::fault::Fault;
use crate::memory::Memory;
use crate::outstanding::GpuState;
use crate::request::{Action, LocalSignal};
use crate::sync::{Mutex, MutexGuard};

struct Opened {
    queue: Mutex<Queue>,
    device: Arc<dyn Device>,
    mailboxes: Mailboxes,
}

/// A PE's queue of jobs. It takes none until it is opened.
///
/// A job has finished with its buffers once `finished` has reached its number. Whoever starts one
/// must drive the engine until then.
#[derive(Default)]
pub struct Gpu {
    opened: OnceCell<Opened>,
    started: AtomicU64,
    finished: AtomicU64,
    /// Counts entries to `in_driver` and returns from it, so it is odd during a call. Relaxed: only
    /// reports read it.
    driver_calls: AtomicU64,
    /// Whether the provider reads and writes GPU memory. Relaxed: it is set before any is
    /// allocated.
    has_rma: AtomicBool,
}

impl Gpu {
    pub(crate) fn open(&self, resources: Resources, mailboxes: Mailboxes) {
        let device = resources.device.clone();
        let queue = Mutex::new(Queue::new(resources));
        assert!(self.opened.set(Opened { queue, device, mailboxes }).is_ok(), "a second GPU");
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.opened.get().expect("GPU memory without a GPU").queue.lock()
    }

    /// Sends later atomics on a neighbour's memory to that neighbour's engine.
    pub fn forward_atomics(&self, range: ForwardedRange) {
        self.queue().sender.ranges.push(range);
    }

    /// Undoes `forward_atomics` for a space that is gone.
    pub(crate) fn forget(&self, space: SpaceId) {
        if self.opened.get().is_some() {
            self.queue().sender.ranges.retain(|range| range.space != space);
        }
    }

    /// Numbers the one job that `push` adds to the queue.
    fn push_with(&self, push: impl FnOnce(&mut Queue)) -> JobNumber {
        let queue = &mut *self.queue();
        push(queue);
        // SeqCst pairs with the doorbell's flags: either the proxy sees this job, or the caller
        // sees that the proxy is asleep.
        JobNumber(self.started.fetch_add(1, SeqCst) + 1)
    }

    fn push(&self, job: Job) -> JobNumber {
        self.push_with(|queue| queue.push(job))
    }

    // `copy`, `write` and `start` are inlined for the sake of the CPU's case. For the GPU's case
    // they pass fresh copies of their arguments, made by `skip(0)` or `slice`. Passing the
    // originals would force those out of registers in both cases, which costs a small put some 6
    // ns.

    /// Copies between ranges of the same length, wherever they are. If both are on the host, the
    /// CPU does it at once and there is no job. Only then may they overlap.
    #[inline(always)]
    pub fn copy(&self, dest: Dest, source: Source) -> Option<JobNumber> {
        if dest.try_copy_from(source) {
            return None;
        }
        Some(self.push_copy(dest.skip(0), source.skip(0)))
    }

    fn push_copy(&self, dest: Dest, source: Source) -> JobNumber {
        assert_eq!(dest.len(), source.len(), "the two sides of a copy differ in length");
        self.push(match (dest.side(), source.side()) {
            (Side::Gpu, Side::Host) => Job::Store { dest, source: Some(source) },
            (Side::Host, Side::Gpu) => Job::Load { dest, source, is_peek: false },
            (Side::Gpu, Side::Gpu) => Job::Within { dest, source },
            (Side::Host, Side::Host) => unreachable!("the CPU makes these copies"),
        })
    }

    /// As `copy`, from bytes that need not outlive the call.
    #[inline(always)]
    pub fn write(&self, dest: Dest, bytes: &[u8]) -> Option<JobNumber> {
        if dest.side() == Side::Host {
            dest.write(bytes);
            return None;
        }
        Some(self.push_write(dest.skip(0), bytes))
    }

    fn push_write(&self, dest: Dest, bytes: &[u8]) -> JobNumber {
        assert_eq!(dest.len(), bytes.len(), "the two sides of a copy differ in length");
        self.push_with(|queue| queue.push_bytes(dest, bytes))
    }

    /// Carries out an action on a near PE, wherever its two sides are. If both are on the host, the
    /// CPU does it at once and there is no job. Panics if the action does not suit the target.
    #[inline(always)]
    pub fn start(&self, target: Mapped, action: Action) -> Option<JobNumber> {
        if action.try_apply(target) {
            return None;
        }
        Some(self.push_action(target.skip(0), action.slice(0, action.len())))
    }

    fn push_action(&self, target: Mapped, action: Action) -> JobNumber {
        let suits_atomic = target.is_word()
            && target.len() == action.len()
            && (target.side(), action.side()) == (Side::Gpu, Side::Host);
        assert!(action.atomic().is_none() || suits_atomic, "an atomic does not suit its target");
        // A copy of one aligned word is a single access. So an atomic that only sets or only reads
        // can be a copy, which the CPU may make through a mapping.
        match action {
            Action::Put(source) => self.push_copy(target.dest(), source),
            Action::Get(dest) => self.push_copy(dest, target.source()),
            Action::Atomic { atomic, width } if atomic.amo == Amo::Swap => {
                self.push_write(target.dest(), &atomic.operand.to_le_bytes()[..width])
            }
            Action::FetchAtomic { atomic, old } if atomic.amo == Amo::Load => {
                self.push_copy(old, target.source())
            }
            Action::Atomic { atomic, .. } => {
                self.push(Job::Atomic { word: target, atomic, old: None })
            }
            Action::FetchAtomic { atomic, old } => {
                self.push(Job::Atomic { word: target, atomic, old: Some(old) })
            }
        }
    }

    /// As `start`, for the signal that follows a get.
    pub(crate) fn signal(&self, LocalSignal { word, atomic }: LocalSignal) -> Option<JobNumber> {
        self.start(word, Action::Atomic { atomic, width: size_of::<u64>() })
    }

    /// Fills GPU memory with zeros.
    pub fn zero(&self, dest: Dest) -> JobNumber {
        assert_eq!(dest.side(), Side::Gpu);
        self.push(Job::Zero { dest })
    }

    /// Copies GPU memory to the host, for a wait. Unlike `copy`, it does not count as progress.
    pub fn peek(&self, dest: Dest, source: Source) -> JobNumber {
        assert_eq!((dest.side(), source.side(), dest.len()), (Side::Host, Side::Gpu, source.len()));
        self.push(Job::Load { dest, source, is_peek: true })
    }

    /// The number of the latest job.
    pub fn started(&self) -> JobNumber {
        // Relaxed: the caller has synchronised with whoever queued the jobs that it cares about.
        JobNumber(self.started.load(Relaxed))
    }

    /// Every job up to this one has finished.
    #[inline]
    pub fn finished(&self) -> JobNumber {
        // Acquire pairs with the release in `advance`, after results are delivered.
        JobNumber(self.finished.load(Acquire))
    }

    /// Whether a job is unfinished, or a neighbour waits for an answer.
    #[inline]
    pub fn is_busy(&self) -> bool {
        // SeqCst pairs with the increment in `push_with`.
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

    /// What holds the GPU up, for the report of a hang. `None` if it has nothing to do.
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

    pub(crate) fn set_has_rma(&self, has_rma: bool) {
        self.has_rma.store(has_rma, Relaxed);
    }

    pub(crate) fn orders_network_writes(&self) -> bool {
        self.opened.get().is_some_and(|opened| opened.device.orders_network_writes())
    }

    pub(crate) fn flush_network_writes(&self) -> Result<(), Fault> {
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

impl fmt::Debug for Gpu {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (started, finished) = (&self.started, &self.finished);
        out.debug_struct("Gpu")
            .field("started", started)
            .field("finished", finished)
            .finish_non_exhaustive()
    }
}
