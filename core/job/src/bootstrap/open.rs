//! Chooses the kind of bootstrap, from what the program asks for and which launcher started it.

use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use symheap_base::{Error, Result};

use super::channel::{Channel, check_place};
use super::delegates::Delegates;
use super::launcher::{self, Launcher, launcher_size};
use super::mpi;
use super::pmi::{self, Pmi};
use super::pmi2::{self, Pmi2};
use super::pmix::{self, Pmix};
use super::rendezvous::{AllGather, Client, ID_BYTES, ServerId, all_gather, torchrun};
use super::store::Store;
use crate::debug::debug;
use crate::settings::Settings;
use crate::socket::machine_name;

/// How the program asks to find its job.
pub enum Bootstrap<'a> {
    /// Through the launcher that the environment shows. With none, this process is the whole job.
    Launcher,
    /// Through the rendezvous server that `new_id` has started.
    Id { id: &'a [u8; ID_BYTES], pe: i64, npes: i64 },
    /// Through a rendezvous whose ID is passed by the program's own all-gather.
    AllGather { all_gather: &'a mut AllGather<'a>, pe: i64, npes: i64 },
}

/// The number that the program has given this PE, if it has.
static GIVEN_PE: Mutex<Option<u32>> = Mutex::new(None);
/// Set once this process has connected to its launcher, which it can do only once.
static CONTACTED: OnceCell<()> = OnceCell::new();

/// This process's PE, for messages before init.
pub fn launcher_rank() -> u32 {
    GIVEN_PE.lock().or_else(launcher::launcher_rank).unwrap_or(0)
}

/// Opens the bootstrap channel. Returns `None` if this process is the whole job.
pub fn open(how: Bootstrap, settings: &Settings) -> Result<Option<Box<dyn Channel>>> {
    if let Bootstrap::Id { pe, .. } | Bootstrap::AllGather { pe, .. } = how {
        *GIVEN_PE.lock() = Some(pe.try_into().unwrap_or(0));
    }
    let client = match how {
        Bootstrap::Launcher => return by_launcher(settings),
        Bootstrap::Id { id, pe, npes } => {
            debug(pe, format_args!("finds the job's {npes} PEs through a unique ID"));
            Client::connect(&ServerId::from_bytes(id)?, pe, npes, settings)?
        }
        Bootstrap::AllGather { all_gather, pe, npes } => {
            debug(pe, format_args!("finds the job's {npes} PEs through the program's all-gather"));
            let server_id = all_gather::share_server_id(all_gather, check_place(pe, npes)?)?;
            Client::connect(&server_id, pe, npes, settings)?
        }
    };
    // If the MPI job is larger than ours, a crash is what makes the launcher end its other ranks,
    // so nothing is hidden.
    if mpi::is_running() && launcher_size() == client.place().1 {
        match Launcher::find() {
            launcher if pmi2::is_needed(&launcher) => pmi2::finalize_at_job_end(),
            Launcher::Hydra => pmi::finalize_at_job_end(),
            Launcher::Pmix => pmix::finalize_at_job_end(),
            _ => {}
        }
    }
    Ok(Some(Box::new(client)))
}

fn through(store: impl Store + 'static, settings: &Settings) -> Result<Box<dyn Channel>> {
    let machine = machine_name().map_err(Error::system("read /proc"))?;
    Ok(Box::new(Delegates::connect(store, &machine, settings)?))
}

fn by_launcher(settings: &Settings) -> Result<Option<Box<dyn Channel>>> {
    let is_first = CONTACTED.set(()).is_ok();
    let launcher = Launcher::find();
    debug(launcher_rank(), format_args!("finds the job's PEs through its launcher: {launcher}"));
    Ok(Some(match launcher {
        Launcher::None => return Ok(None),
        Launcher::Foreign { name, evidence } => {
            return Err(Error::Launch(format!(
                "{name} started this process ({evidence}) but offers neither PMI-1 nor PMIx; use \
                 srun with --mpi=pmix, pmi2 or cray_shasta, Open MPI's mpirun, mpiexec.hydra, PALS \
                 or torchrun, or put `oshrun -np 1` before the program to make each process a job \
                 of its own"
            )));
        }
        Launcher::Torchrun => Box::new(torchrun::connect(settings)?),
        _ if !is_first => {
            return Err(Error::Launch("an earlier init has failed; start the job again".into()));
        }
        Launcher::Pmix => through(Pmix::connect()?, settings)?,
        _ if pmi2::is_needed(&launcher) => through(Pmi2::connect(&launcher)?, settings)?,
        launcher => through(Pmi::connect(&launcher)?, settings)?,
    }))
}

/// Whether this PE should be the one to print an error that precedes the control channel. Its
/// exit then ends the job.
pub fn claim_report() -> bool {
    if GIVEN_PE.lock().is_some() || CONTACTED.set(()).is_err() {
        return true;
    }
    match Launcher::find() {
        launcher if pmi2::is_needed(&launcher) => {
            pmi2::abort_at_exit(&launcher);
            true
        }
        launcher @ (Launcher::Pmi | Launcher::Hydra | Launcher::SlurmPmi2) => {
            Pmi::connect(&launcher).map_or(true, Pmi::claim_report)
        }
        Launcher::Pmix if launcher::is_under_srun() => {
            // srun must be told to end the other PEs. Connecting sets the exit hook that does so.
            let _ = pmix::init();
            true
        }
        _ => true,
    }
}
