//! [`Transport`], the part of a PE that every operation needs: its spaces, which say where near
//! memory is mapped; the engine, which reaches the rest; and the job, to which errors and long
//! waits are reported.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use symheap_base::{Costs, Layout, report};
use symheap_job::{Job, Placement};
use symheap_memory::Spaces;
use symheap_proxy::{Action, Counters, Engine, LaneId, MAX_LANES, Side, Tally};

use crate::history::History;
use crate::polls::{Poll, Polls};
use crate::slow_path::{Reason, SlowPath};

pub struct Transport {
    me: u32,
    npes: u32,
    pub(crate) slow_path: SlowPath,
    /// Relaxed: an init sets it before it returns, and only the program's later calls read it.
    multithreaded: AtomicBool,
    /// The engine holds the spaces too, so they outlive whatever it has registered.
    spaces: Arc<Spaces>,
    engine: Arc<Engine>,
    job: Arc<dyn Job>,
    layout: Layout,
    placement: Placement,
    /// By lane: the direct writes and reads since counting began. Relaxed: they announce nothing.
    direct: Box<[[AtomicU64; 2]]>,
    pub(crate) polls: Polls,
    costs: Costs,
    pub(crate) broadcasts: Arc<History>,
}

impl Transport {
    pub(crate) fn new(
        (layout, me): (Layout, u32),
        spaces: Arc<Spaces>,
        engine: Engine,
        job: Arc<dyn Job>,
        placement: Placement,
        costs: Costs,
        broadcasts: Arc<History>,
    ) -> Self {
        let (slow_path, multithreaded, polls) = Default::default();
        let (npes, engine) = (layout.npes(), Arc::new(engine));
        Self {
            me,
            npes,
            slow_path,
            multithreaded,
            spaces,
            engine,
            job,
            layout,
            placement,
            direct: (0..MAX_LANES).map(|_| Default::default()).collect(),
            polls,
            costs,
            broadcasts,
        }
    }

    #[inline(always)]
    pub fn me(&self) -> u32 {
        self.me
    }

    #[inline(always)]
    pub fn npes(&self) -> u32 {
        self.npes
    }

    #[inline(always)]
    pub fn spaces(&self) -> &Spaces {
        &self.spaces
    }

    #[inline(always)]
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    #[inline(always)]
    pub fn job(&self) -> &Arc<dyn Job> {
        &self.job
    }

    #[inline(always)]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    #[inline(always)]
    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    #[inline]
    pub fn costs(&self) -> Costs {
        self.costs
    }

    /// Whether any PE may have several threads in the library at once.
    #[inline]
    pub(crate) fn is_multithreaded(&self) -> bool {
        self.multithreaded.load(Relaxed)
    }

    pub fn allow_threads(&self) {
        self.multithreaded.store(true, Relaxed);
    }

    /// Whether the GPU heap is open.
    #[inline(always)]
    pub fn has_gpu(&self) -> bool {
        self.slow_path.has(Reason::Gpu)
    }

    /// Which side one of the program's pointers is on. The job ends if it is in another GPU's
    /// memory that this PE's GPU cannot reach.
    #[inline]
    pub fn side_of(&self, address: usize) -> Side {
        if self.has_gpu() && address != 0 { self.look_up_side(address) } else { Side::Host }
    }

    fn look_up_side(&self, address: usize) -> Side {
        let fail = |error| self.job.fail(report(self.me, "a call's local buffer", error));
        self.spaces.side_of(address).unwrap_or_else(fail)
    }

    /// Starts to count direct operations, which slows them. Returns whether that is a change.
    pub fn start_counting(&self) -> bool {
        self.slow_path.add(Reason::Counting)
    }

    /// Sends every put, get and atomic down the slow path, which records it.
    pub fn start_profiling(&self) {
        self.slow_path.add(Reason::Profiling);
    }

    #[inline(always)]
    pub fn is_counting(&self) -> bool {
        self.slow_path.has(Reason::Counting)
    }

    #[inline(always)]
    pub(crate) fn count_direct(&self, lane: LaneId, action: Action) {
        if self.is_counting() {
            self.direct[usize::from(lane.0)][usize::from(action.is_read())].fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn direct_operations(&self) -> u64 {
        self.direct.iter().flatten().map(|count| count.load(Relaxed)).sum()
    }

    /// A lane's operations by both routes.
    pub(crate) fn counters(&self, lane: LaneId) -> Counters {
        let [writes, reads] = &self.direct[usize::from(lane.0)];
        let direct = Tally { writes: writes.load(Relaxed), reads: reads.load(Relaxed) };
        let Counters { issued, completed } = self.engine.counters(lane);
        Counters { issued: issued + direct, completed: completed + direct }
    }

    /// Makes progress for a test or a try that has failed, since its caller is probably in a loop.
    #[inline]
    pub(crate) fn progress_once(&self) {
        if !self.engine.poll() && self.placement.is_crowded() {
            std::thread::yield_now();
        }
    }

    /// The threads that poll or have polled, and a count that grows whenever this PE does more than
    /// poll.
    pub fn polling_threads(&self) -> Option<(Vec<Poll>, u64)> {
        self.polls.look()
    }

    /// Starts a new round of samples of polling loops. The hang monitor calls it at each tick, with
    /// the time since the last.
    pub fn resample(&self, elapsed: Duration) {
        self.polls.resample(&self.slow_path, elapsed);
    }

    pub fn release_idle_memory(&self) {
        self.spaces.stores().release_idle(self.spaces.pinning(&self.engine));
    }
}
