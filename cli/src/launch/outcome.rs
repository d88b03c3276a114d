//! How a PE exited, and which PE's status becomes the job's.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::sys::signal::Signal;

/// The status of a PE that the library ended because another had died.
const PEER_DIED: u8 = 125;

pub fn signal_status(signal: i32) -> u8 {
    128 + signal as u8
}

#[derive(Clone, Copy)]
pub struct Exit(pub ExitStatus);

impl Exit {
    /// The status that a shell would report.
    pub fn status(self) -> u8 {
        self.0.signal().map_or_else(|| self.0.code().unwrap_or(1) as u8, signal_status)
    }

    pub fn by_signal(self) -> bool {
        self.0.signal().is_some()
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Some(number) = self.0.signal() else {
            return write!(f, "exited with status {}", self.status());
        };
        write!(f, "was killed by signal {number}")?;
        Signal::try_from(number).map_or(Ok(()), |signal| write!(f, " ({signal})"))
    }
}

/// The job's exit status: that of its first failure. `PEER_DIED` is only a consequence of another
/// failure, so any later status replaces it.
#[derive(Default)]
pub struct Outcome(Option<u8>);

impl Outcome {
    /// Records a failure, and returns whether its status has become the job's.
    pub fn fail(&mut self, status: u8) -> bool {
        let counts = self.0.is_none_or(|first| first == PEER_DIED && status != PEER_DIED);
        if counts {
            self.0 = Some(status);
        }
        counts
    }

    pub fn has_failed(&self) -> bool {
        self.0.is_some()
    }

    pub fn status(&self) -> u8 {
        self.0.unwrap_or(0)
    }
}
