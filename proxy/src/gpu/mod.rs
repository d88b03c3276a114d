//! Reaching memory that the CPU cannot touch.
//!
//! Whatever has a side in GPU memory becomes a *job* in one queue, and gets a *mark*. Jobs finish
//! in order, so one number says how far the GPU has got. The engine advances the queue, and holds
//! back signals, replies and acknowledgements until their marks have finished.

mod inbox;
mod queue;

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use once_cell::sync::OnceCell;
use parking_lot::Mutex;

pub use self::inbox::*;
use self::queue::Queue;
use crate::descriptor::Amo;
use crate::fault::Fault;
use crate::memory::{Located, Side};
use crate::request::{Action, Request};

/// The pinned memory that every copy to or from the host goes through.
pub const STAGING_BYTES: usize = 1 << 20;

/// Names a job. The default names none, and has always finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(u64);

/// Which way a copy goes. Its host side is always in the staging memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    ToGpu,
    ToHost,
    Within,
}

/// What the engine asks of a GPU. Any thread may call, one at a time, and no call may wait for
/// the program's kernels, which may be waiting for the engine. An error names the driver's call.
pub trait Copier: Send + Sync {
    /// Starts a copy, which takes effect after the earlier ones.
    ///
    /// # Safety
    /// Both sides are valid for `len` bytes until `is_idle`, and do not overlap.
    unsafe fn copy(&self, way: Way, dest: usize, source: usize, len: usize) -> Result<(), String>;

    /// Whether every copy has finished.
    fn is_idle(&self) -> Result<bool, String>;

    /// Launches the kernel that serves the inbox, apart from the copies, unless the last one has
    /// still to finish.
    fn serve_inbox(&self) -> Result<(), String>;

    /// Makes what a network card has written to GPU memory visible to running kernels.
    fn flush_network_writes(&self) -> Result<(), String>;
}

/// A PE's queue of jobs. It takes none until it is opened.
#[derive(Default)]
pub struct Gpu {
    queue: OnceCell<Mutex<Queue>>,
    started: AtomicU64,
    finished: AtomicU64,
    /// Whether the provider reads and writes GPU memory. Relaxed: it is set before any is allocated.
    pub(crate) has_rma: AtomicBool,
}

impl Gpu {
    /// # Safety
    /// `staging` has `STAGING_BYTES` that the copier can use, and the inbox started zeroed. Both
    /// live as long as the copier, and are this queue's alone.
    pub(crate) unsafe fn open(
        &self,
        copier: Arc<dyn Copier>,
        staging: NonNull<u8>,
        inbox: NonNull<Inbox>,
    ) {
        // SAFETY: passed on from the caller.
        let queue = unsafe { Queue::new(copier, staging, inbox) };
        assert!(self.queue.set(Mutex::new(queue)).is_ok(), "a second GPU");
    }

    /// Says whether the GPU's atomics are sound on a neighbour's memory. If not, each is a fault.
    pub fn set_atomics(&self, memory: Range<usize>, are_sound: bool) {
        let unsound = &mut self.queue.get().expect("GPU memory without a GPU").lock().unsound;
        unsound.retain(|known| *known != memory);
        unsound.extend((!are_sound).then_some(memory));
    }

    fn push(&self, job: impl FnOnce(&mut Queue)) -> Mark {
        let queue = &mut *self.queue.get().expect("GPU memory without a GPU").lock();
        job(queue);
        // SeqCst pairs with `Bell`: either the proxy sees this job or the caller sees it asleep.
        Mark(self.started.fetch_add(1, SeqCst) + 1)
    }

    /// Queues a copy with a side on the GPU.
    ///
    /// # Safety
    /// Both sides are valid until the mark has finished, and do not overlap. A source in host
    /// memory is read at once unless it is `lent`.
    pub unsafe fn copy(&self, dest: Located, source: Located, len: usize, lent: bool) -> Mark {
        // SAFETY: passed on from the caller.
        self.push(|queue| unsafe { queue.copy(dest, source, len, lent) })
    }

    /// Queues a request that has a side on the GPU. An atomic's old value goes to host memory.
    ///
    /// # Safety
    /// As for `copy`, with `target` as the request's symmetric side.
    pub unsafe fn start(&self, target: Located, request: &Request, lent: bool) -> Mark {
        let local = |address| Located { address, side: request.side };
        // SAFETY: passed on from the caller. A copy of one aligned word is a single access, and
        // needs no kernel.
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
                    self.push(|queue| queue.atomic(target.address, request.len, atomic, old))
                }
            }
        }
    }

    /// Reads GPU memory for a wait. Unlike a copy it does not count as progress.
    ///
    /// # Safety
    /// As for `copy`.
    pub unsafe fn peek(&self, dest: *mut u8, source: *mut u8, len: usize) -> Mark {
        self.push(|queue| queue.peek(dest, source, len))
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

    #[inline]
    pub fn is_busy(&self) -> bool {
        // SeqCst: see `push`.
        self.started.load(SeqCst) != self.finished.load(Relaxed)
    }

    /// Collects what has finished and starts more. Returns whether anything but a peek finished.
    #[inline]
    pub(crate) fn advance(&self) -> Result<bool, Fault> {
        let Some(queue) = self.queue.get().filter(|_| self.is_busy()) else { return Ok(false) };
        let queue = &mut *queue.lock();
        let moved = queue.advance().map_err(Fault::Gpu)?;
        self.finished.store(queue.finished(), Release);
        Ok(moved)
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
        let flush = |queue: &Mutex<Queue>| queue.lock().copier.flush_network_writes();
        self.queue.get().map_or(Ok(()), flush).map_err(Fault::Gpu)
    }
}
