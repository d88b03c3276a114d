//! What a PE says of itself on the control channel.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A condition on a word of this PE.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Word {
    pub address: usize,
    pub width: u8,
    pub is_signed: bool,
    /// A `Compare`.
    pub compare: i32,
    pub wanted: u64,
    /// How many more words the call watches.
    pub others: usize,
    /// The observer fills in these two.
    pub seen: Option<u64>,
    pub object: String,
}

/// A word that a loop fetches, or a lock that it tries.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Polled {
    pub pe: Option<u32>,
    pub address: usize,
    /// `None` for a lock.
    pub seen: Option<i64>,
    /// The observer fills it in.
    pub object: String,
}

/// What a thread does between its polls.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Pace {
    /// Nothing.
    Tight,
    Sleeping,
    /// A little, which may be work or may be a backoff.
    Busy,
    /// More than any backoff.
    Working,
}

/// One step of a collective.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Meeting {
    /// The same on all members, and only on them.
    pub team: u64,
    /// The step's number on a team, or 0 on an active set or in a kernel.
    pub step: u64,
    pub is_world: bool,
    pub is_finalize: bool,
    /// What the collective is, in words.
    pub what: String,
    /// Numbers in the world. They travel only in a detailed survey.
    pub members: Vec<u32>,
    /// The PE whose message this one needs next.
    pub awaited: u32,
}

/// What a wait is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Need {
    Word(Word),
    /// Any change of a word. Only the program knows which it wants.
    Change(Polled),
    /// `lock` is its space and offset. With nobody `ahead`, another thread of this PE has it.
    Lock {
        lock: (u16, u64),
        address: usize,
        object: String,
        ahead: Option<u32>,
    },
    Meeting(Meeting),
    /// The rest of a group of host threads, in a kernel's call.
    Group {
        size: u32,
    },
    /// This PE's own operations, or room for another.
    Transfers,
    /// The end of this PE's kernels and queued work, in finalize.
    Kernels,
    /// The end of some queued work, in any other call.
    Queued,
    /// The return of a call to the GPU's driver.
    Driver,
    /// Every PE, on the control channel.
    Everyone,
    /// This PE is exiting without finalize, and serves the others until they do too.
    Dismissal {
        status: i32,
    },
}

impl Need {
    /// Whether the thread is blocked outside the library's polling, where anything may end the wait.
    pub(super) fn is_external(&self) -> bool {
        matches!(self, Self::Kernels | Self::Queued | Self::Driver | Self::Everyone)
    }
}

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
    pub(super) fn new(id: u64, routine: String, need: Need, age: Duration) -> Self {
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

/// Enough of a state for PE 0 to know when a survey is worth taking.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// No thread can act, and nothing that this PE issued is in flight.
    pub is_blocked: bool,
    /// It is exiting without finalize, and has delivered everything.
    pub has_left: bool,
    /// It is in its last finalize, and has no kernel running but in a wait.
    pub is_finalizing: bool,
    /// It has reached finalize's meeting, and has delivered everything.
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
pub struct State {
    pub pid: u32,
    pub standing: Standing,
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
    pub world_step: u64,
    /// Changes whenever this PE does anything that the watchdog can see.
    pub fingerprint: u64,
    /// Changes whenever one of its parked threads has run.
    pub wakeups: u64,
    /// Whether some wait or stall is past `SYMHEAP_WARN_AFTER`, and not yet reported.
    pub is_overdue: bool,
}

impl State {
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
