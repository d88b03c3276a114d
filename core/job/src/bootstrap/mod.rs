//! How PEs first hear of each other, before there is a control channel.
//!
//! Every way is an [`Exchange`]. Under a launcher that is its key-value store (`pmi`, `pmix`).
//! Otherwise it is a *meeting*, which one process holds (`host`) and each PE attends (`guest`) by
//! an `invitation`: a unique ID, one sent through the program's `all_gather`, or one that all
//! derive from `torchrun`'s variables and their user's `secret`.

mod all_gather;
mod duties;
mod environment;
mod guest;
mod host;
mod invitation;
mod mpi;
mod pmi;
mod pmix;
mod secret;
mod store;
#[cfg(test)]
mod tests;
mod torchrun;

use symheap_base::{Error, Result};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use symheap_proxy::MAX_PES;

pub use all_gather::AllGather;
pub use duties::{before_abrupt_exit, before_job_ends};
pub use environment::{Launcher, launcher_size};
pub use invitation::{ID_BYTES, new_id};
pub use mpi::is_running as is_mpi_running;

use crate::Peer;
use crate::settings::Settings;
use guest::Guest;
use invitation::Invitation;
use pmi::Pmi;
use pmix::Pmix;
use store::ThroughStore;

/// Carries short notes, without spaces, to PE 0 and back. Every call but `place` and `alarm` is
/// collective.
pub trait Exchange {
    /// This PE, and the job's size.
    fn place(&self) -> (u32, u32);

    /// PE 0 gets every PE's note, and the others get none.
    fn gather(&mut self, note: &str) -> Result<Vec<String>>;

    /// PE 0 gives an answer for every PE, and each gets its own.
    fn scatter(&mut self, answers: Vec<String>) -> Result<String>;

    /// Becomes readable when another PE has failed, if no launcher would then end this one.
    fn alarm(&self) -> Option<&Peer> {
        None
    }

    /// Returns the job's outcome, given this PE's. A failure ends the other PEs.
    fn finish(self: Box<Self>, outcome: Result<()>) -> Result<()>;
}

/// How a program asks to find its job.
pub enum Way<'a> {
    /// By the environment.
    Launcher,
    Id {
        id: &'a [u8; ID_BYTES],
        pe: i64,
        npes: i64,
    },
    AllGather {
        all_gather: &'a mut AllGather<'a>,
        pe: i64,
        npes: i64,
    },
}

/// The PE that the program has said that it is.
static GIVEN_PE: Mutex<Option<u32>> = Mutex::new(None);
/// Set once this process has turned to its launcher, which it can do only once.
static CONTACTED: OnceCell<()> = OnceCell::new();

/// This process's PE, for messages before init.
pub fn launcher_rank() -> u32 {
    GIVEN_PE.lock().or_else(environment::launcher_rank).unwrap_or(0)
}

fn check_place(pe: i64, npes: i64) -> Result<(u32, u32)> {
    if !(0..npes).contains(&pe) || npes > MAX_PES.into() {
        return Err(Error::Argument(format!(
            "PE {pe} of {npes} is no place in a job; give a size from 1 to {MAX_PES}, and a PE \
             below it"
        )));
    }
    Ok((pe as u32, npes as u32))
}

/// `None` if this process is the whole job.
pub fn open(way: Way, settings: &Settings) -> Result<Option<Box<dyn Exchange>>> {
    if let Way::Id { pe, .. } | Way::AllGather { pe, .. } = way {
        *GIVEN_PE.lock() = Some(pe.try_into().unwrap_or(0));
    }
    let guest = match way {
        Way::Launcher => return by_launcher(settings),
        Way::Id { id, pe, npes } => Guest::attend(&Invitation::from_id(id)?, pe, npes, settings)?,
        Way::AllGather { all_gather, pe, npes } => {
            let invitation = all_gather::invite(all_gather, check_place(pe, npes)?)?;
            Guest::attend(&invitation, pe, npes, settings)?
        }
    };
    // The other ranks of a larger MPI job are left for the launcher to end.
    if mpi::is_running() && launcher_size() == guest.place().1 {
        match Launcher::find() {
            Launcher::Hydra => pmi::excuse_mpi(),
            Launcher::Pmix => pmix::excuse_mpi(),
            _ => {}
        }
    }
    Ok(Some(Box::new(guest)))
}

fn by_launcher(settings: &Settings) -> Result<Option<Box<dyn Exchange>>> {
    let is_first = CONTACTED.set(()).is_ok();
    Ok(Some(match Launcher::find() {
        Launcher::None => return Ok(None),
        Launcher::Foreign { name, evidence } => {
            return Err(Error::Launch(format!(
                "{name} started this process ({evidence}) but offers neither PMI-1 nor PMIx; use \
                 srun --mpi=pmix or --mpi=pmi2, Open MPI's mpirun, mpiexec.hydra or torchrun, or \
                 put `oshrun -np 1` before the program to make each process a job of its own"
            )));
        }
        Launcher::Torchrun => Box::new(torchrun::attend(settings)?),
        _ if !is_first => {
            return Err(Error::Launch("an earlier init has failed; start the job again".into()));
        }
        Launcher::Pmix => Box::new(ThroughStore::new(Pmix::connect()?)),
        launcher => Box::new(ThroughStore::new(Pmi::connect(&launcher)?)),
    }))
}

/// Whether this PE should be the one to print an error that precedes the control channel. Its
/// exit then ends the job.
pub fn claim_report() -> bool {
    if GIVEN_PE.lock().is_some() || CONTACTED.set(()).is_err() {
        return true;
    }
    match Launcher::find() {
        launcher @ (Launcher::Pmi | Launcher::Hydra | Launcher::SlurmPmi2) => {
            Pmi::connect(&launcher).map_or(true, Pmi::claim_report)
        }
        Launcher::Pmix if environment::is_under_srun() => {
            // srun must be told to end the others, and connecting makes that a duty.
            let _ = Pmix::connect();
            true
        }
        _ => true,
    }
}
