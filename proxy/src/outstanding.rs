//! What an engine has yet to finish, for reports of a hang. Looking never waits long for a lock,
//! whose holder may be the very thing that is stuck.

use crate::descriptor::Op;

/// A link with unfinished steps. Its positions count steps.
#[derive(Clone, Copy, Debug)]
pub struct LinkState {
    pub lane: u16,
    pub pe: u32,
    /// The first operation of the oldest step, and its bytes.
    pub oldest: (Op, usize),
    pub submitted: u64,
    /// Steps from here on wait for the provider to take them.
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
    /// The jobs and the calls to the driver that have finished.
    pub completed: u64,
    /// What holds the oldest up, in words.
    pub obstacle: String,
}

#[derive(Default)]
pub struct Outstanding {
    pub links: Vec<LinkState>,
    pub rings: Vec<RingState>,
    pub gpu: Option<GpuState>,
    /// Grows with every request, ring entry and trigger.
    pub activity: u64,
    /// The number of the latest pass, if some thread has the driver's lock.
    pub pass: Option<u64>,
    /// Whether the doorbell stayed locked, or a lane, which is then missing from all this.
    pub has_held_lock: bool,
}
