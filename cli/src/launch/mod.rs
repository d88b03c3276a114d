//! `oshrun`: starts a job's PEs on this machine and sees the job to its end.
//!
//! The main thread serves PMI, takes signals and reaps PEs, and blocks only in `poll`. Whatever can
//! stall (the reader of the output, a terminal's input) has a thread of its own.

mod foreign;
mod group;
mod input;
mod lines;
mod outcome;
mod output;
mod pmi;
mod signals;
mod spawn;
mod supervisor;

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::Error;
use crate::args::Job;

/// Runs the job and returns its exit status.
pub fn run(job: &Job) -> Result<u8, Error> {
    let spawner = spawn::Spawner::new(job)?;
    let signals = signals::Signals::take_over()?;
    let group = group::Group::new()?;
    let mut pes = Vec::with_capacity(job.pes);
    for rank in 0..job.pes {
        if let Some(signal) = signals.pending_request_to_end() {
            return Ok(outcome::signal_status(signal as i32));
        }
        pes.push(spawner.spawn(rank, &group)?);
    }
    // A job of one is the same under any library.
    let search = (job.pes > 1).then(|| foreign::Search::new(spawner.path));
    Ok(supervisor::Supervisor::new(pes, group, signals, search)?.run()?)
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(format!(
            "oshrun: the system refused a resource: {error}; check `ulimit -a`, or start fewer PEs"
        ))
    }
}

/// Sleeps until some of `fds` can be read or `deadline` passes, and returns their indices.
fn readable<'fd>(
    fds: impl IntoIterator<Item = Option<BorrowedFd<'fd>>>,
    deadline: Option<Instant>,
) -> io::Result<Vec<usize>> {
    let (indices, mut fds): (Vec<_>, Vec<_>) = (fds.into_iter().enumerate())
        .filter_map(|(index, fd)| Some((index, PollFd::new(fd?, PollFlags::POLLIN))))
        .unzip();
    let timeout = deadline.map_or(PollTimeout::NONE, |deadline| {
        let left = deadline.saturating_duration_since(Instant::now());
        left.as_micros().div_ceil(1000).try_into().unwrap_or(PollTimeout::MAX)
    });
    match poll(&mut fds, timeout) {
        Ok(_) | Err(Errno::EINTR) => {}
        Err(errno) => return Err(errno.into()),
    }
    let ready = indices.into_iter().zip(fds).filter(|(_, fd)| fd.any() != Some(false));
    Ok(ready.map(|(index, _)| index).collect())
}
