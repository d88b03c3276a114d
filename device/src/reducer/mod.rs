//! Runs the host's reductions and scans of GPU memory as a kernel, without relying on that to
//! start. A *fold* is either of the two: it combines the members' arrays in rank order.
//!
//! The program's grid may fill the chip and wait for what the host does after the reduction, and
//! any driver call may block until that grid ends. So a thread of its own makes the launch, and the
//! kernel first only says that it has arrived. The caller then lets it act. If it has not arrived
//! in time, the caller cancels it and uses the CPU.

mod layout;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use symheap_base::{Error, Result};
use symheap_job::settings::Settings;
use symheap_proxy::{Dest, Side};
use symheap_runtime::collective::{Fold, Folded, GpuReducer, Prefix};

use self::layout::*;
pub use self::layout::{FOLD_THREADS, FoldLaunch};
use crate::memory::{DeviceArray, HostBox, SharedWithKernels};
use crate::runtime::Runtime;
use crate::threads;

const STAGING_BYTES: usize = 2 << 20;
/// How long the caller waits for the kernel to arrive. That is many times what a launch takes, and
/// little beside the run of a grid that fills the chip.
const PATIENCE: Duration = Duration::from_millis(1);
/// How often the thread asks whether an unfinished kernel has failed.
const CHECK_EVERY: Duration = Duration::from_millis(100);

// SAFETY: it holds only integers, and those that change are atomic.
unsafe impl SharedWithKernels for FoldControl {}

/// One launch of the kernel. Only `Reducer::start` makes one, whose caller vouches for the arrays,
/// so a `FoldQueue` can pass the argument to the kernel.
pub struct FoldRequest(FoldLaunch);

impl FoldRequest {
    pub fn argument(&self) -> &FoldLaunch {
        &self.0
    }

    pub fn blocks(&self) -> u32 {
        (self.0.bytes as usize).div_ceil(FOLD_TILE_BYTES).min(FOLD_BLOCKS) as u32
    }
}

/// A GPU that can run the kernel.
pub trait FoldBackend: Runtime {
    /// Makes the kernel's queue. It is called once, while attaching.
    fn fold_queue(self: Arc<Self>) -> Result<impl FoldQueue>;
}

/// A back end's queue for the kernel, which is `run_fold` in the headers' `fold.hpp`. One thread
/// uses it, and the driver may block that thread.
pub trait FoldQueue: Send + 'static {
    /// Queues a launch after the earlier ones. Returns false if this GPU can never run the kernel.
    fn launch(&mut self, request: &FoldRequest) -> Result<bool>;

    fn is_idle(&mut self) -> Result<bool>;
}

/// Why the thread has stopped launching.
enum Stop {
    /// The GPU cannot run the kernel, or the reducer has been dropped.
    Done,
    Failed(String),
}

struct Reducer {
    control: HostBox<FoldControl>,
    scratch: DeviceArray<FoldScratch>,
    staging: HostBox<[u8; STAGING_BYTES]>,
    patience: Duration,
    ticket: u64,
    /// The time at which the latest launch will be cancelled. `None` once it has been answered.
    deadline: Option<Instant>,
    stop: Arc<OnceLock<Stop>>,
    thread: Option<(Sender<FoldRequest>, JoinHandle<()>)>,
}

/// Starts the reducer of a back end that is being attached. Returns `None` if the user wants the
/// CPU to do all reductions.
pub fn open(backend: &Arc<impl FoldBackend>) -> Result<Option<Box<dyn GpuReducer>>> {
    let patience = Settings::usable().gpu_reduce_wait.unwrap_or(PATIENCE);
    if patience.is_zero() {
        return Ok(None);
    }
    let (queue, (sender, launches)) = (backend.clone().fold_queue()?, channel());
    let stop = Arc::new(OnceLock::new());
    let reason = stop.clone();
    let body = move || {
        let ended = launch_all(queue, &launches);
        reason.get_or_init(|| ended.map_or_else(|e| Stop::Failed(e.to_string()), |()| Stop::Done));
    };
    let runtime: Arc<dyn Runtime> = backend.clone();
    Ok(Some(Box::new(Reducer {
        control: HostBox::zeroed(&runtime)?,
        scratch: DeviceArray::zeroed(&runtime, 1)?,
        staging: HostBox::zeroed(&runtime)?,
        patience,
        ticket: 0,
        deadline: None,
        stop,
        thread: Some((sender, threads::spawn("symheap-reduce", body)?)),
    })))
}

/// The thread's body. It makes every launch, even a cancelled one, since each clears the next one's
/// counters.
fn launch_all(mut queue: impl FoldQueue, launches: &Receiver<FoldRequest>) -> Result<()> {
    let mut is_idle = true;
    loop {
        match launches.recv_timeout(if is_idle { Duration::MAX } else { CHECK_EVERY }) {
            Ok(request) => {
                if !queue.launch(&request)? {
                    return Ok(());
                }
                is_idle = false;
            }
            Err(RecvTimeoutError::Timeout) => is_idle = queue.is_idle()?,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}

impl Reducer {
    /// Relaxed: the arrival carries no data.
    fn has_arrived(&self) -> bool {
        self.control.arrived.load(Relaxed) == self.ticket
    }

    fn answer(&mut self, may_act: bool) {
        self.deadline = None;
        // Release pairs with the acquire in the kernel's `may_act`.
        self.control.answer.store(2 * self.ticket + u64::from(may_act), Release);
    }
}

impl GpuReducer for Reducer {
    fn staging(&self) -> Dest {
        // SAFETY: the memory is the reducer's own, and a reduction drains its transfers before it
        // lets go of the reducer.
        unsafe { Dest::new(self.staging.pointer().as_ptr().cast(), STAGING_BYTES, Side::Host) }
    }

    fn is_ready(&self, members: usize) -> bool {
        match self.stop.get() {
            None => members <= FOLD_MEMBERS && self.has_arrived(),
            // The next poll reports a failure.
            Some(stop) => members <= FOLD_MEMBERS && matches!(stop, Stop::Failed(_)),
        }
    }

    unsafe fn start(&mut self, fold: &Fold) {
        // Only a block that holds a tile reads the list, and the last fold has no tile left.
        // Relaxed: the release in `answer` publishes it.
        for (entry, &(source, dest)) in self.control.members.iter().zip(fold.members) {
            entry.source.store(source as u64, Relaxed);
            entry.dest.store(dest as u64, Relaxed);
        }
        let kind = match fold.prefix {
            None => FoldKind::Reduction,
            Some(Prefix::Inclusive) => FoldKind::InclusiveScan,
            Some(Prefix::Exclusive) => FoldKind::ExclusiveScan,
        };
        self.ticket += 1;
        self.deadline = Some(Instant::now() + self.patience);
        let launch = FoldLaunch {
            control: self.control.addresses().start as u64,
            scratch: self.scratch.as_ptr() as u64,
            ticket: self.ticket,
            bytes: fold.len as u64,
            members: fold.members.len() as u32,
            kind: kind as u8,
            reduction: fold.arithmetic.reduction as u8,
            number: fold.arithmetic.class as u8,
            width: fold.arithmetic.width,
        };
        let (launches, _) = self.thread.as_ref().expect("the thread runs until the drop");
        // If the thread has stopped, `poll` finds out why.
        let _ = launches.send(FoldRequest(launch));
    }

    fn poll(&mut self) -> Option<Result<Folded>> {
        if let Some(Stop::Failed(reason)) = self.stop.get() {
            return Some(Err(Error::Device(reason.clone())));
        }
        if let Some(deadline) = self.deadline {
            if self.has_arrived() {
                self.answer(true);
            } else if self.stop.get().is_some() || Instant::now() >= deadline {
                self.answer(false);
                return Some(Ok(Folded::Cancelled));
            }
        }
        // Acquire pairs with the release in the kernel's `run_fold`.
        (self.control.finished.load(Acquire) == self.ticket).then_some(Ok(Folded::Done))
    }
}

impl Drop for Reducer {
    fn drop(&mut self) {
        if let Some((launches, thread)) = self.thread.take() {
            drop(launches);
            // A panic in it has ended the process.
            let _ = thread.join();
        }
    }
}
