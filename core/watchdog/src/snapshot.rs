//! What the PEs' monitors send each other on the control channel: PE 0's `Question`, and each PE's
//! `State` and `Snapshot`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use symheap_base::{Need, Pace, Word};

/// One long wait of a thread or a kernel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Waiting {
    /// Changes whenever the wait makes progress, so the same id in two snapshots means none.
    pub id: u64,
    pub routine: String,
    pub need: Need,
    pub age: Duration,
    pub in_kernel: bool,
    /// `Some` if the wait is a polling loop of the program's own, which may give up by itself.
    pub pace: Option<Pace>,
    /// Whether the waiter has checked its condition again since the question came, and still waits.
    pub is_confirmed: bool,
    /// Where the program made the call.
    pub source: Option<String>,
}

impl Waiting {
    pub fn new(id: u64, routine: String, need: Need, age: Duration) -> Self {
        let (in_kernel, pace, is_confirmed, source) = Default::default();
        Self { id, routine, need, age, in_kernel, pace, is_confirmed, source }
    }
}

/// A link, a ring, a GPU or the engine itself, which has work and has not moved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stall {
    /// The PE at the other end, if the stall is on a link.
    pub peer: Option<u32>,
    /// Whether the cause is on this PE: its GPU, or a lock of its engine.
    pub is_local: bool,
    pub what: String,
    pub age: Duration,
    /// What is known of where the work is held up.
    pub detail: String,
}

/// A summary of a PE, from which PE 0 decides whether to ask for snapshots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// No thread can act, and nothing that this PE issued is in flight.
    pub is_blocked: bool,
    /// The PE is exiting without finalize, and has delivered everything.
    pub has_left: bool,
    /// The PE is in its last finalize, and any kernel that still runs is in a wait.
    pub is_finalizing: bool,
    /// The PE has reached finalize's exchange, and has delivered everything.
    pub has_finished: bool,
    /// The PE waits in finalize's exchange.
    pub in_finalize: bool,
    /// The PE waits in any other collective.
    pub in_collective: bool,
    pub has_kernel_wait: bool,
    pub has_stall: bool,
    /// Some thread or kernel waits, or polls without working.
    pub is_waiting: bool,
    /// Every thread that could act is waiting or polling.
    pub only_waits: bool,
    /// A loop that computes a little between its polls is old enough to be reported, provided that
    /// no PE makes progress.
    pub has_doubtful_poll: bool,
    /// The exit status, once the process has begun to exit without finalize.
    pub exit_status: Option<i32>,
    /// A thread has kept one of the engine's locks, so this PE neither delivers nor serves.
    pub is_locked_up: bool,
}

/// All that one PE tells the watchdog about itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub pid: u32,
    pub state: State,
    pub waits: Vec<Waiting>,
    pub stalls: Vec<Stall>,
    /// The state that this PE would have without its stalled transfers, if it has some and nothing
    /// else in flight.
    pub state_without_stalls: Option<State>,
    /// A broadcast that has been sent to this PE and that it has not joined, and its sender.
    pub untaken_broadcast: Option<(String, u32)>,
    /// The first few counters that have triggers armed, each with its lowest threshold. `others`
    /// counts the rest of that counter's triggers.
    pub triggers: Vec<Word>,
    /// The threads and child processes that may still act, apart from those that poll.
    pub free_threads: usize,
    /// The threads that are blocked on one of the program's own locks or conditions.
    pub parked_threads: usize,
    /// The signals that the program handles.
    pub signals: Vec<i32>,
    /// The time since this PE last did more than wait and poll.
    pub still_for: Duration,
    /// How many exchanges this PE has entered on the world team.
    pub world_exchanges: u64,
    /// Changes whenever this PE does anything that its hang monitor can see.
    pub fingerprint: u64,
    /// Changes whenever one of its parked threads has run.
    pub wakeups: u64,
    /// Whether some wait or stall is past `SYMHEAP_WARN_AFTER`, and not yet reported.
    pub is_overdue: bool,
}

impl Snapshot {
    pub(super) fn has_poll(&self) -> bool {
        self.waits.iter().any(|wait| wait.pace.is_some())
    }
}

/// Which limit a wait has reached: `SYMHEAP_WARN_AFTER` or `SYMHEAP_TIMEOUT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Urgency {
    Warning,
    Timeout(Duration),
}

/// PE 0's request for a snapshot from every PE.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Question {
    /// Each answer repeats it, so that a late answer is not taken for a later question's.
    pub number: u64,
    /// Whether to look up names and source lines, which is slow.
    pub is_detailed: bool,
    /// Whether the answers will be printed, so that these waits need no further warning.
    pub is_warning: bool,
    /// The least `still_for` in the previous job snapshot.
    pub job_still_for: Option<Duration>,
    /// Whether every PE has seemed blocked for a while, so that each may ask its GPU's driver.
    pub asks_gpus: bool,
}
