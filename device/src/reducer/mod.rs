//! Runs the host's reductions of GPU memory as kernels, without relying on any to start.
//!
//! The program's grid may fill the chip and wait for what the host does after the reduction, and
//! any driver call may block until that grid ends. So a thread of its own makes the launch, and the
//! kernel first only says that it has arrived. The caller then lets it act. If it has not arrived
//! in time, the caller cancels it and uses the CPU.

mod layout;

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use symheap_core::settings::Settings;
use symheap_core::{Error, Fold, Folded, GpuReducer, Prefix, Result};
use symheap_proxy::spawn_without_signals;

use self::layout::*;
pub use self::layout::{FOLD_THREADS, FoldLaunch};
use crate::runtime::Runtime;

const STAGING_BYTES: usize = 2 << 20;
/// Many launches' time, and little beside a step of a program whose grid fills the chip.
const PATIENCE: Duration = Duration::from_millis(1);
/// How often the thread asks whether an unfinished kernel has failed.
const CHECK_EVERY: Duration = Duration::from_millis(100);

pub trait FoldBackend: Runtime {
    /// It is called once, while attaching.
    fn fold_queue(self: Arc<Self>) -> Result<impl FoldQueue>;
}

/// A back end's queue for the kernel that calls `run_fold`. One thread uses it, and may be blocked.
pub trait FoldQueue: Send + 'static {
    /// Launches run one after another. False if this GPU can never run the kernel.
    fn launch(&mut self, launch: &FoldLaunch, blocks: u32) -> Result<bool>;

    fn is_idle(&mut self) -> Result<bool>;
}

/// Why the thread has stopped launching.
enum Stop {
    /// The GPU cannot run the kernel, or the reducer has been dropped.
    Done,
    Failed(String),
}

struct Reducer {
    board: NonNull<FoldBoard>,
    scratch: usize,
    staging: NonNull<u8>,
    patience: Duration,
    ticket: u64,
    /// When the latest launch is cancelled, until it has been answered.
    deadline: Option<Instant>,
    stop: Arc<OnceLock<Stop>>,
    thread: Option<(Sender<FoldLaunch>, JoinHandle<()>)>,
    /// It owns the memory above.
    _runtime: Arc<dyn Runtime>,
}

// SAFETY: the pointers are to memory that the runtime keeps, and that any thread may use.
unsafe impl Send for Reducer {}

/// `None` if the user wants the CPU to do all reductions. The back end is being attached.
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
    let no_thread = |error| Error::Device(format!("cannot start a thread: {error}"));
    Ok(Some(Box::new(Reducer {
        board: backend.allocate_shared(size_of::<FoldBoard>())?.cast(),
        scratch: backend.allocate(size_of::<FoldScratch>())?,
        staging: backend.allocate_shared(STAGING_BYTES)?,
        patience,
        ticket: 0,
        deadline: None,
        stop,
        thread: Some((sender, spawn_without_signals("symheap-reduce", body).map_err(no_thread)?)),
        _runtime: backend.clone(),
    })))
}

/// The thread. It makes every launch, even one that is cancelled, since each clears the next one's
/// counters.
fn launch_all(mut queue: impl FoldQueue, launches: &Receiver<FoldLaunch>) -> Result<()> {
    let mut is_idle = true;
    loop {
        match launches.recv_timeout(if is_idle { Duration::MAX } else { CHECK_EVERY }) {
            Ok(launch) => {
                let blocks = (launch.bytes as usize).div_ceil(FOLD_TILE_BYTES).min(FOLD_BLOCKS);
                if !queue.launch(&launch, blocks as u32)? {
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
    fn board(&self) -> &FoldBoard {
        // SAFETY: the runtime keeps it, and kernels write only its atomics.
        unsafe { self.board.as_ref() }
    }

    /// Relaxed: the arrival carries no data.
    fn has_arrived(&self) -> bool {
        self.board().arrived.load(Relaxed) == self.ticket
    }

    fn answer(&mut self, may_act: bool) {
        self.deadline = None;
        // Release pairs with the acquire in the kernel's `may_act`.
        self.board().answer.store(2 * self.ticket + u64::from(may_act), Release);
    }
}

impl GpuReducer for Reducer {
    fn staging(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.staging, STAGING_BYTES)
    }

    fn is_ready(&self, members: usize) -> bool {
        match self.stop.get() {
            None => members <= FOLD_MEMBERS && self.has_arrived(),
            // The next poll reports a failure.
            Some(stop) => members <= FOLD_MEMBERS && matches!(stop, Stop::Failed(_)),
        }
    }

    unsafe fn start(&mut self, fold: &Fold) {
        // SAFETY: only blocks that hold a tile read the list, and the last fold has none left.
        let list = unsafe { &mut (*self.board.as_ptr()).members };
        for (entry, &(source, dest)) in list.iter_mut().zip(fold.members) {
            *entry = FoldMember { source: source as u64, dest: dest as u64 };
        }
        let kind = match fold.prefix {
            None => FoldKind::Reduction,
            Some(Prefix::Inclusive) => FoldKind::InclusiveScan,
            Some(Prefix::Exclusive) => FoldKind::ExclusiveScan,
        };
        self.ticket += 1;
        self.deadline = Some(Instant::now() + self.patience);
        let launch = FoldLaunch {
            board: self.board.addr().get() as u64,
            scratch: self.scratch as u64,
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
        let _ = launches.send(launch);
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
        (self.board().finished.load(Acquire) == self.ticket).then_some(Ok(Folded::Done))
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
