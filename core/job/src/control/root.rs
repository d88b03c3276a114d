//! PE 0's decisions. Every message up the control channel ends here, and every message down starts
//! here, unless a PE can no longer reach PE 0.

use std::time::{Duration, Instant};

use symheap_base::{Level, log};

use super::messages::{Down, Up};
use super::monitor::{Monitor, Verdict};

/// How long the other PEs get to leave too, after one has left with a failure.
const GRACE: Duration = Duration::from_millis(500);

pub struct Root {
    npes: usize,
    /// How many PEs are exiting without finalize.
    left: usize,
    /// The first of those PEs to exit with a failure, its status, and when to stop waiting for the
    /// rest.
    failure: Option<(u32, i32, Instant)>,
    /// The status of the first `Up::Claim`.
    claimed: Option<i32>,
}

impl Root {
    pub fn new(npes: u32) -> Self {
        Self { npes: npes as usize, left: 0, failure: None, claimed: None }
    }

    /// Takes in a message, and returns what to tell every PE, if anything.
    pub fn decide(&mut self, message: Up, monitor: &mut dyn Monitor) -> Option<Down> {
        match message {
            Up::Share { part, last } => Some(Down::Gathered { whole: part.into(), last }),
            Up::End { status, report: None } => Some(end(self.claimed.unwrap_or(status), None)),
            Up::End { status, report } => Some(end(status, report)),
            Up::Claim { status } => {
                self.claimed.get_or_insert(status);
                None
            }
            Up::Left { pe, status } => {
                self.left += 1;
                if status != 0 && self.claimed.is_none() {
                    self.failure.get_or_insert((pe, status, Instant::now() + GRACE));
                }
                (self.left == self.npes).then_some(Down::Dismissed)
            }
            Up::Monitor(message) => {
                self.overdue_failure().or_else(|| monitor.receive(&message).map(carry_out))
            }
            Up::Flushed | Up::Ping(_) | Up::Report(_) => None,
        }
    }

    /// Acts on whatever has come due.
    pub fn advance(&mut self, monitor: &mut dyn Monitor) -> Option<Down> {
        self.overdue_failure().or_else(|| monitor.decide().map(carry_out))
    }

    /// Ends the job once `GRACE` has passed since a PE left with a failure. That comes before any
    /// verdict of the monitor's, which could only be about the same exit.
    fn overdue_failure(&self) -> Option<Down> {
        let (pe, status, _) = self.failure.filter(|(.., due)| *due <= Instant::now())?;
        let report = format!("symheap: PE {pe} exited with status {status} without shmem_finalize");
        Some(end(status, Some(report)))
    }
}

fn carry_out(verdict: Verdict) -> Down {
    match verdict {
        Verdict::Ask(question) => Down::Ask(question),
        Verdict::End { status, report } => end(status, Some(report)),
        Verdict::Dismiss => Down::Dismissed,
    }
}

fn end(status: i32, report: Option<String>) -> Down {
    report.inspect(|report| log(Level::Error, report));
    Down::End { status }
}
