//! The hang monitor, as the control thread sees it. The thread calls the monitor, and carries its
//! messages without reading them. `symheap-process` implements it, with the watchdog.

use std::time::Instant;

/// Runs on every PE's control thread. Its messages go up to PE 0's monitor, and down to all.
pub trait Monitor: Send {
    /// When `observe` is next due, at the latest.
    fn next_tick(&self) -> Instant;

    /// Returns messages for PE 0. It is called whenever the thread wakes, which may be long before
    /// `next_tick`. `has_caller` says that the status socket has a connection to accept.
    fn observe(&mut self, has_caller: bool) -> Vec<Vec<u8>>;

    /// Returns the reply to one of PE 0's questions.
    fn answer(&mut self, question: &[u8]) -> Vec<u8>;

    /// Whether this PE has reported a timeout because PE 0 did not, and so must end the job.
    fn has_timed_out(&self) -> bool;

    /// On PE 0: takes in a message from any PE's monitor.
    fn receive(&mut self, message: &[u8]) -> Option<Verdict>;

    /// On PE 0: acts on what has come due. It is called after every `observe`, once that call's
    /// messages have been received.
    fn decide(&mut self) -> Option<Verdict>;
}

/// What PE 0's monitor wants the control channel to do.
#[derive(Debug)]
pub enum Verdict {
    /// Give this question to every PE's monitor.
    Ask(Vec<u8>),
    /// Print the report, and end every PE.
    End { status: i32, report: String },
    /// Every PE is exiting, and may stop serving the others.
    Dismiss,
}
