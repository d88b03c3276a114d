//! Decides whether the proxy polls or blocks, and for how long, from a description of its
//! situation.

use std::time::Duration;

/// For this long after something has moved, the proxy expects more to follow.
const HOT: Duration = Duration::from_micros(300);
/// A yield or a sleep is slower than a ring's round trip, so the proxy polls for this long before
/// either. A kernel that has had its answer usually asks again within this time.
pub const TURN: Duration = Duration::from_micros(5);
/// This much of a core counts as a whole one, since a sleeping thread still wakes now and then.
const WHOLE_CORE: f32 = 0.75;

/// A timer is the time that nothing has moved divided by this, within the two bounds below. The
/// upper bound sets what an idle job costs.
const IDLE_SHARE: u32 = 8;
pub const SHORTEST_TIMER: Duration = Duration::from_micros(20);
const LONGEST_TIMER: Duration = Duration::from_millis(4);
/// The most that a kernel waits for a PE that has one core, after a pause of up to 50 ms. Each
/// waking takes 3 to 13 µs from the program's thread.
const RING_TIMER: Duration = Duration::from_micros(100);
/// After a longer pause, a kernel waits for at most the pause divided by this.
const PAUSE_SHARE: u32 = 512;
/// The proxy makes a pass this often even while a host thread waits, in case that thread is stuck.
/// It is longer than a scheduler tick, because an alarm that is due sooner reprograms the
/// hardware's timer.
pub const BACKSTOP: Duration = Duration::from_millis(12);

/// The setting `SYMHEAP_PROGRESS`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Progress {
    #[default]
    Auto,
    Poll,
    Sleep,
}

/// Where the kernels that use the rings run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kernels {
    None,
    OnDevice,
    /// On host threads. They need a core, and yield it whenever they wait.
    OnHost,
}

/// What the program's threads are doing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HostThreads {
    /// None is in a wait.
    Away,
    /// One drives the engine in a wait.
    Waiting,
    /// One sleeps in a wait, and takes its core back as soon as anything moves.
    Sleeping,
}

#[derive(Clone, Copy, Debug)]
pub struct Situation {
    pub setting: Progress,
    /// The PE's share of the machine, in cores.
    pub cores: f32,
    /// How many of those cores the PE's other threads have been using.
    pub busy_cores: f32,
    /// Whether the proxy has lately lost its core while polling.
    pub is_preempted: bool,
    pub host: HostThreads,
    pub kernels: Kernels,
    /// The time since the proxy last moved anything.
    pub idle: Duration,
    /// The time since a ring's entry or a job on the GPU moved, on any thread.
    pub rings_idle: Duration,
    pub is_gpu_busy: bool,
    pub has_triggers: bool,
    /// Whether only polling shows what the network has brought.
    pub lacks_events: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Polls on a core that is free.
    Poll,
    /// Polls in turns with a host-thread kernel, each yielding while it waits for the other.
    TakeTurns,
    Block,
}

/// Whether `Situation::busy_cores` can matter, and so is worth the system calls that measure it.
pub fn could_have_free_core(cores: f32, kernels: Kernels) -> bool {
    cores - f32::from(kernels == Kernels::None) >= WHOLE_CORE
}

impl Situation {
    pub fn action(&self) -> Action {
        let takes_turns = self.kernels == Kernels::OnHost && self.rings_idle < HOT;
        let expects_work = self.kernels != Kernels::None || self.lacks_events || self.idle < HOT;
        match self.setting {
            Progress::Poll => Action::Poll,
            Progress::Sleep => Action::Block,
            Progress::Auto if self.is_preempted => Action::Block,
            Progress::Auto if takes_turns => Action::TakeTurns,
            Progress::Auto if expects_work && self.has_free_core() => Action::Poll,
            Progress::Auto => Action::Block,
        }
    }

    /// Whether the proxy can poll without competing for a core.
    ///
    /// If a thread takes the core from a polling proxy, nothing can wake the proxy until that
    /// thread's time slice ends. So one core is set aside for host threads, even idle ones. The
    /// exception is when kernels are attached, whose entries only polling can see, and no host
    /// thread is in a wait.
    fn has_free_core(&self) -> bool {
        let takes_last_core = self.kernels != Kernels::None && self.host == HostThreads::Away;
        let taken = if takes_last_core { self.busy_cores } else { self.busy_cores.max(1.0) };
        self.cores - taken >= WHOLE_CORE
    }

    /// Whether a host thread that waits should stay awake and poll in the proxy's place: rings
    /// or the network need polling, and the PE has one core but no second one for the proxy.
    pub fn needs_host_to_poll(&self) -> bool {
        self.setting == Progress::Auto
            && (self.kernels != Kernels::None || self.lacks_events)
            && (WHOLE_CORE..1.0 + WHOLE_CORE).contains(&self.cores)
    }

    /// How long the proxy polls for more before it blocks. Nothing announces a ring's entry or a
    /// counter, so those need at least one pass that finds nothing.
    pub fn last_poll(&self) -> Option<Duration> {
        let expects_more = self.kernels == Kernels::OnDevice && self.rings_idle < TURN
            || self.has_triggers && self.idle < TURN;
        let length = if expects_more { TURN } else { Duration::ZERO };
        (self.kernels != Kernels::None || self.has_triggers).then_some(length)
    }

    /// The longest that a blocked proxy may sleep. It `must_poll` if work other than a ring's or
    /// the GPU's can appear with no event.
    pub fn timer(&self, must_poll: bool) -> Option<Duration> {
        let backing_off = |idle: Duration| (idle / IDLE_SHARE).clamp(SHORTEST_TIMER, LONGEST_TIMER);
        // PEs that share a core wake less often, so that together they cost it the same.
        let ring_timer = RING_TIMER.div_f32(self.cores.clamp(0.01, 1.0));
        let for_kernels = |idle| backing_off(idle).min(ring_timer.max(idle / PAUSE_SHARE));
        // Kernels that are host threads would lose more to each waking than it could save them.
        let least = if self.kernels == Kernels::OnHost { ring_timer } else { Duration::ZERO };
        let timers = [
            (self.kernels != Kernels::None)
                .then(|| for_kernels(self.rings_idle).max(least.min(LONGEST_TIMER))),
            self.is_gpu_busy.then(|| for_kernels(self.idle)),
            must_poll.then(|| backing_off(self.idle)),
            // A peer's wait does not depend on how long this PE has been idle.
            self.lacks_events.then(|| backing_off(self.idle).min(2 * ring_timer)),
            (self.host == HostThreads::Waiting).then_some(BACKSTOP),
        ];
        timers.into_iter().flatten().min()
    }
}
