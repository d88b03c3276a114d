//! What a long wait is waiting for. The waiter fills it in, and the watchdog reports it.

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

/// One exchange of a collective.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    /// The same on all members, and only on them.
    pub team: u64,
    /// Its number on the team, or 0 on an active set or in a kernel.
    pub number: u64,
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
    Exchange(Exchange),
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
    pub fn is_external(&self) -> bool {
        matches!(self, Self::Kernels | Self::Queued | Self::Driver | Self::Everyone)
    }
}

