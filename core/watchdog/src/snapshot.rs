//! What a PE says of itself on the control channel.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use symheap_base::{Need, Pace, Word};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Waiting {
    /// A wait that moves on gets a new one.
    pub id: u64,
    pub routine: String,
    pub need: Need,
    pub age: Duration,
    pub in_kernel: bool,
    /// `None` unless it is a loop of the program's, which may end by itself.
    pub pace: Option<Pace>,
    /// Whether it has looked again since it was asked, and still waits.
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
    /// `None` unless it is a link.
    pub peer: Option<u32>,
    /// Whether the cause is on this PE: its GPU, or a lock of its engine.
    pub is_local: bool,
    pub what: String,
    pub age: Duration,
    /// What is known of where the work is held up.
    pub detail: String,
}

/// Enough of a snapshot for PE 0 to know when a survey is worth taking.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// No thread can act, and nothing that this PE issued is in flight.
    pub is_blocked: bool,
    /// It is exiting without finalize, and has delivered everything.
    pub has_left: bool,
    /// It is in its last finalize, and has no kernel running but in a wait.
    pub is_finalizing: bool,
    /// It has reached finalize's exchange, and has delivered everything.
    pub has_finished: bool,
    /// It waits in a collective: that of finalize, and any other.
    pub in_finalize: bool,
    pub in_collective: bool,
    pub has_kernel_wait: bool,
    pub has_stall: bool,
    /// Some thread or kernel waits, or polls without working.
    pub is_waiting: bool,
    /// So does every thread that could act.
    pub only_waits: bool,
    /// A loop that does something between its polls is old enough to be reported, if the job is still.
    pub has_doubtful_poll: bool,
    /// The status, once the process has begun to exit without finalize.
    pub exit_status: Option<i32>,
    /// A thread has kept one of the engine's locks, so this PE neither delivers nor serves.
    pub is_locked_up: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub pid: u32,
    pub state: State,
    pub waits: Vec<Waiting>,
    pub stalls: Vec<Stall>,
    /// The first counters that have triggers armed, each at its lowest threshold. `others` counts
    /// the rest of its triggers.
    pub triggers: Vec<Word>,
    /// The threads and child processes that may still act, apart from those that poll.
    pub free_threads: usize,
    /// The threads that the program's own code has parked.
    pub parked_threads: usize,
    /// The signals that the program handles.
    pub signals: Vec<i32>,
    /// The time since this PE last did more than wait and poll.
    pub still_for: Duration,
    /// The collectives that it has entered on the world team.
    pub world_exchanges: u64,
    /// Changes whenever this PE does anything that the watchdog can see.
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

/// Which of its limits a PE has reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Urgency {
    Warning,
    Timeout(Duration),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub survey: u64,
    /// Whether to look up names and source lines, which is slow.
    pub is_detailed: bool,
    /// Whether the answers will be printed, so that these waits need no further warning.
    pub is_warning: bool,
    /// The least `still_for` of the survey before.
    pub job_still_for: Option<Duration>,
    /// Whether every PE has seemed blocked for a while, so that each may ask its GPU's driver.
    pub asks_gpus: bool,
}
