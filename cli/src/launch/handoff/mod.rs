//! Hands a job for other machines to the site's launcher.
//!
//! `find` lists the launchers at hand. `srun`, `hydra` and `open_mpi` each turn a plan into that
//! launcher's `line`, or say what it cannot do, and then the next is tried. The launchers disagree
//! on variables, folders and files, so `pe` has the command that sets those up under any of them.

mod find;
mod hydra;
mod line;
mod open_mpi;
mod pe;
mod srun;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use self::find::Kind;
pub use self::find::is_srun_chosen;
use super::environment::{HANDED_OFF, variable};
use super::foreign::{self, Mpi};
use super::layout::Layout;
use super::plan::Plan;
use crate::args::Owner;
use crate::error::Error;
use crate::program;

pub struct Handoff {
    pub command: Vec<OsString>,
    /// Whose options the launcher takes besides.
    pub owner: Option<Owner>,
    pub notes: Vec<String>,
}

/// The name of the job's MPI, if that cannot join a job of this launcher's.
fn stranded(mpi: Option<Mpi>, launcher: Kind) -> Option<&'static str> {
    match (mpi?, launcher.owner()?) {
        (Mpi::Open, Owner::Hydra) => Some("Open MPI"),
        (Mpi::Mpich, Owner::OpenMpi) => Some("MPICH"),
        _ => None,
    }
}

pub fn prepare(plan: &Plan, layout: &Layout) -> Result<Handoff, Error> {
    if variable(HANDED_OFF).is_some() {
        return Err(Error::usage(
            "oshrun: the launcher that oshrun chose has run oshrun again, for other machines; set \
             SYMHEAP_LAUNCHER to a real launcher, or leave out the inner oshrun"
                .into(),
        ));
    }
    let (mpi, mut launchers) = (foreign::linked_mpi(&plan.parts), find::launchers(layout)?);
    launchers.sort_by_key(|launcher| {
        let owner = launcher.kind.owner();
        // Open MPI needs PMIx, which not every Slurm has.
        let is_unsure = mpi == Some(Mpi::Open) && owner.is_none();
        (stranded(mpi, launcher.kind).is_some(), plan.job.passed_on.lost(owner).len(), is_unsure)
    });
    let mut refusals = Vec::new();
    for launcher in launchers {
        let line = match launcher.kind {
            Kind::Srun => srun::line(plan, layout, mpi),
            Kind::Hydra => hydra::line(plan, layout),
            Kind::Orte => open_mpi::line(plan, layout, false),
            Kind::Prrte => open_mpi::line(plan, layout, true),
        };
        let line = match line {
            Ok(line) => line,
            Err(what) => {
                refusals.push(format!("{:?} cannot {what}", launcher.path));
                continue;
            }
        };
        let (owner, mut notes) = (launcher.kind.owner(), line.notes);
        notes.extend(stranded(mpi, launcher.kind).map(|mpi| {
            format!(
                "warning: the program is linked to {mpi}, which under {:?} may make each process a \
                 job of one; name that MPI's launcher in SYMHEAP_LAUNCHER",
                launcher.path
            )
        }));
        let copied = plan.job.output.output_filename.iter().filter(|folder| folder.is_copy);
        notes
            .extend(copied.map(|folder| format!("the PEs' output goes only to {:?}", folder.path)));
        let passed_on = owner.into_iter().flat_map(|owner| plan.job.passed_on.words_for(owner));
        let options = line.options.iter().chain(&launcher.options).chain(passed_on);
        let mut words = Vec::from_iter(line.before.iter().map(OsString::from));
        words.push(launcher.path.into());
        words.extend(options.map(OsString::from).chain(line.programs));
        return Ok(Handoff { command: words, owner, notes });
    }
    Err(if refusals.is_empty() {
        Error::new(
            "oshrun: this job is for other machines, and PATH has no launcher for them (srun, \
             mpiexec.hydra, prterun, or MPICH's or Open MPI's mpiexec); load one, name it in \
             SYMHEAP_LAUNCHER, or add --host localhost to run here"
                .into(),
        )
    } else {
        Error::usage(format!(
            "oshrun: this job is for other machines, and {}; leave that out, or name another \
             launcher in SYMHEAP_LAUNCHER",
            refusals.join(", and ")
        ))
    })
}

/// Becomes the launcher, which then has oshrun's signals, streams and exit status.
pub fn become_launcher(words: &[OsString]) -> Error {
    let error = Command::new(&words[0]).args(&words[1..]).env(HANDED_OFF, "1").exec();
    let message = format!("oshrun: cannot run {:?}: {error}; check SYMHEAP_LAUNCHER", words[0]);
    Error { status: program::failure_status(&error), message }
}
