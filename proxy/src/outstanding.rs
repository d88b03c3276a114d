//! What an engine has yet to finish, as plain data for the hang monitor's snapshots.
//!
//! `Engine::outstanding` gathers it. That never waits long for a lock, since the lock's holder may
//! be the very thing that is stuck.

use crate::descriptor::Op;

/// A link with unfinished work requests. Its positions count work requests.
#[derive(Clone, Copy, Debug)]
pub struct LinkState {
    pub lane: u16,
    pub pe: u32,
    /// The first operation of the oldest work request, and its length in bytes.
    pub oldest: (Op, usize),
    pub submitted: u64,
    /// Work requests from here on wait for the provider to take them.
    pub posted: u64,
    pub completed: u64,
}

/// A ring with unfinished entries. Its positions count entries.
#[derive(Clone, Copy, Debug)]
pub struct RingState {
    pub ring: usize,
    pub submitted: u64,
    /// Entries from here on wait for the engine to take them.
    pub consumed: u64,
    pub completed: u64,
}

/// A GPU with unfinished jobs.
#[derive(Clone, Debug)]
pub struct GpuState {
    /// How many jobs and calls to the GPU's driver have finished.
    pub completed: u64,
    /// What holds the oldest job up, in words.
    pub obstacle: String,
}

#[derive(Debug, Default)]
pub struct Outstanding {
    pub links: Vec<LinkState>,
    pub rings: Vec<RingState>,
    pub gpu: Option<GpuState>,
    /// A count that grows with every request, ring entry and trigger.
    pub activity: u64,
    /// The number of the latest pass, if some thread has the engine's lock.
    pub pass: Option<u64>,
    /// Whether the lock of the doorbell or of a lane could not be had. Such a lane is missing here.
    pub has_held_lock: bool,
}
