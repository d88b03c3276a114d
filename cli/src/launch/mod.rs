//! `oshrun`: starts a job's PEs on this machine and sees the job to its end, or hands it off.
//!
//! The command line becomes a `plan`. Its `layout` deals PEs to the `hosts` that are named or are
//! in the `allocation` that the `environment` shows, by the line's `policy`. A job for other
//! machines goes to `handoff`.
//!
//! `spawn` starts each PE in the process `group`. The main thread then runs the `supervisor`, which
//! serves `pmi`, takes `signals` and reaps PEs, and blocks only in `poll`. Forwarding the `output`
//! and a terminal's `input` can stall, so each has a thread of its own.
//!
//! A PE's `binding` is one of the `shares` into which the machine's `topology` is divided.

mod allocation;
mod binding;
mod environment;
mod foreign;
mod group;
mod handoff;
mod hosts;
mod input;
mod layout;
mod lines;
mod outcome;
mod output;
mod plan;
mod pmi;
mod policy;
mod poll;
mod quoting;
mod shares;
mod signals;
mod spawn;
mod supervisor;
mod topology;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use self::plan::Plan;
use crate::args::{Job, MAX_LOCAL_PES, Owner};
use crate::error::Error;
use crate::stdout;

/// Runs the job and returns its exit status.
pub fn run(job: &Job) -> Result<u8, Error> {
    let plan = Plan::new(job, handoff::is_srun_chosen())?;
    if !job.has_input() {
        nix::unistd::dup2_stdin(File::open("/dev/null")?).map_err(io::Error::from)?;
    }
    let Some(layout) = &plan.layout else {
        if plan.pes > MAX_LOCAL_PES {
            return Err(Error::usage(format!(
                "oshrun: {} PEs are too many for one machine; start from 1 to {MAX_LOCAL_PES}",
                plan.pes
            )));
        }
        print_notes(&plan, None, &[]);
        return if job.dry_run {
            print(&crate::args::without_dry_run(), "")
        } else {
            run_here(&plan)
        };
    };
    let handoff::Handoff { command, owner, notes } = handoff::prepare(&plan, layout)?;
    print_notes(&plan, owner, &notes);
    let input = if job.has_input() { "" } else { " </dev/null" };
    if job.dry_run { print(&command, input) } else { Err(handoff::become_launcher(&command)) }
}

fn print(command: &[OsString], redirection: &str) -> Result<u8, Error> {
    stdout::print(&[quoting::join(command).as_bytes(), redirection.as_bytes(), b"\n"].concat())
}

/// `launcher` is the one that gets the options that mean nothing to oshrun.
fn print_notes(plan: &Plan, launcher: Option<Owner>, more: &[String]) {
    let lost = plan.job.passed_on.lost(launcher);
    let ignored = (!lost.is_empty() && !plan.job.quiet)
        .then(|| format!("ignored, with no meaning for this job: {}", lost.join(", ")));
    for note in plan.notes.iter().chain(more).chain(&ignored) {
        // A closed stderr is no reason to refuse the job.
        let _ = writeln!(io::stderr(), "symheap: oshrun: {note}");
    }
}

fn run_here(plan: &Plan) -> Result<u8, Error> {
    let spawner = spawn::Spawner::new(plan)?;
    let signals = signals::Signals::take_over()?;
    let group = group::Group::new()?;
    let mut pes = Vec::with_capacity(plan.pes);
    for rank in 0..plan.pes {
        if let Some(signal) = signals.take_request_to_end()? {
            return Ok(outcome::signal_status(signal as i32));
        }
        pes.push(spawner.spawn(rank, &group)?);
    }
    // A job of one PE runs correctly on another library too, so it needs no warning.
    let scan = (plan.pes > 1).then(|| foreign::LibraryScan::new(spawner.first_program()));
    Ok(supervisor::Supervisor::new(plan, pes, group, signals, scan)?.run()?)
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(format!(
            "oshrun: the system refused a resource: {error}; check `ulimit -a`, or start fewer PEs"
        ))
    }
}
