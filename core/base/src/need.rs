//! What a long wait is waiting for. The waiting thread writes that into the table in `waits`, the
//! hang monitor copies it into a snapshot, and the watchdog puts it into words.

use serde::{Deserialize, Serialize};

/// A condition on a word of this PE.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Word {
    pub address: usize,
    pub width: u8,
    pub is_signed: bool,
    /// The code of a `Compare`.
    pub compare: i32,
    pub wanted: u64,
    /// How many other words the same call waits on.
    pub others: usize,
    /// The word's present value, if it can be read. The monitor fills it in.
    pub seen: Option<u64>,
    /// The word's name in the program. The monitor fills it in.
    pub object: String,
}

/// A word that a loop of the program's keeps fetching, or a lock that it keeps trying.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Polled {
    pub pe: Option<u32>,
    pub address: usize,
    /// The value that the loop keeps getting, or `None` for a lock.
    pub seen: Option<i64>,
    /// The word's name in the program. The monitor fills it in.
    pub object: String,
}

/// What a polling thread does between its polls.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Pace {
    /// It does nothing else.
    Tight,
    /// It sleeps.
    Sleeping,
    /// It computes a little, which may be work or may be a backoff.
    Busy,
    /// It computes for longer than any backoff would.
    Working,
}

/// An exchange of a collective: the point at which all of a team's members wait for each other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    /// Identifies the team: all of its members have this value, and no other team's do.
    pub team: u64,
    /// The exchange's sequence number on the team, or 0 on an active set or in a kernel.
    pub number: u64,
    pub is_world: bool,
    pub is_finalize: bool,
    /// What the collective is, in words.
    pub what: String,
    /// The team's PEs, by their numbers in the world team. Only a detailed snapshot has them.
    pub members: Vec<u32>,
    /// The PE whose message this PE needs next.
    pub awaited: u32,
}

/// What a wait is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Need {
    Word(Word),
    /// Any change of a polled word. Only the program knows which value it wants.
    Change(Polled),
    /// A lock, which `lock` names by space and offset. `ahead` is the PE before this one in its
    /// queue, or `None` if another thread of this PE has taken the lock.
    Lock {
        lock: (u16, u64),
        address: usize,
        object: String,
        ahead: Option<u32>,
    },
    Exchange(Exchange),
    /// Another PE's side of a send or a receive, or with `None` any PE's. A call that `is_timed`
    /// will soon end by itself, and may also be a collective.
    Peer {
        what: String,
        pe: Option<u32>,
        is_timed: bool,
    },
    /// The other threads of a group, when host threads make a kernel's call together.
    Group {
        size: u32,
    },
    /// The completion of this PE's own operations, or room in a queue for another.
    Transfers,
    /// The end of this PE's kernels and queued work, in finalize.
    Kernels,
    /// The end of some queued work, in any other call.
    Queued,
    /// The return of a call to the GPU's driver.
    Driver,
    /// Every PE's part of an all-gather on the control channel.
    Everyone,
    /// The other PEs' exits. This PE is exiting without finalize, and serves their operations until
    /// they exit too.
    Dismissal {
        status: i32,
    },
}

impl Need {
    /// Whether the wait depends on something that no snapshot shows, and so may end at any time.
    pub fn is_external(&self) -> bool {
        matches!(self, Self::Kernels | Self::Queued | Self::Driver | Self::Everyone)
            || matches!(self, Self::Peer { is_timed: true, .. })
    }
}
