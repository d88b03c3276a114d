//! `oshrun`: starts a job's PEs on this machine and sees the job to its end.
//!
//! `spawn` starts each PE in the process `group`. The main thread then runs the `supervisor`, which
//! serves `pmi`, takes `signals` and reaps PEs, and blocks only in `poll`. Forwarding the `output`
//! and a terminal's `input` can stall, so each has a thread of its own.
//!
//! A PE's `binding` is one of the `shares` into which the machine's `topology` is divided.

mod binding;
mod foreign;
mod group;
mod input;
mod lines;
mod outcome;
mod output;
mod pmi;
mod poll;
mod shares;
mod signals;
mod spawn;
mod supervisor;
mod topology;

use std::io;

use crate::args::Job;
use crate::error::Error;

/// Runs the job and returns its exit status. The PEs get our environment, overridden by
/// `variables`.
pub fn run(job: &Job, variables: &[(&str, String)]) -> Result<u8, Error> {
    let spawner = spawn::Spawner::new(job, variables)?;
    let signals = signals::Signals::take_over()?;
    let group = group::Group::new()?;
    let mut pes = Vec::with_capacity(job.pes);
    for rank in 0..job.pes {
        if let Some(signal) = signals.take_request_to_end()? {
            return Ok(outcome::signal_status(signal as i32));
        }
        pes.push(spawner.spawn(rank, &group)?);
    }
    // A job of one PE runs correctly on another library too, so it needs no warning.
    let scan = (job.pes > 1).then(|| foreign::LibraryScan::new(spawner.path));
    Ok(supervisor::Supervisor::new(pes, group, signals, scan)?.run()?)
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(format!(
            "oshrun: the system refused a resource: {error}; check `ulimit -a`, or start fewer PEs"
        ))
    }
}
