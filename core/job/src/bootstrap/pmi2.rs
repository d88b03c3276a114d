//! A launcher's key-value store through the site's PMI library. `libpmi2` makes the calls.
//!
//! Cray's launchers can be reached in no other way. Those that give a socket in `PMI_FD` serve one
//! version of the protocol on it, so there the library is used only if the program uses it too.
//! Whoever starts the library finalizes it.

use std::ffi::CString;
use std::sync::mpsc;
use std::time::Duration;

use symheap_base::{Error, Result, as_library_threads};
use symheap_proxy::spawn_without_signals;

use super::channel::check_place;
use super::exit_hooks::{ExitHooks, exit_at_once_with_1, set_exit_hooks};
use super::launcher::{Launcher, least_cray_size, number, pmi_socket};
use super::libpmi2::{self, CRAY_REMEDY, Functions, LIBRARY};
use super::store::{Fence, Store, c_string};
use super::{mpi, pmi_fd};
use crate::flush::flush_streams;
use crate::loader;

/// How long an ending process waits for its last call, which may wait for a PE that has died.
const LAST_CALL_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether this launcher must be reached through the library.
pub fn is_needed(launcher: &Launcher) -> bool {
    let is_started = || libpmi2::loaded().is_some_and(Functions::is_initialized);
    match launcher {
        Launcher::Cray => true,
        Launcher::Pmi | Launcher::Hydra => is_started(),
        // The program may start the library later, and Slurm keeps to the first version spoken.
        Launcher::SlurmPmi2 => is_started() || loader::has("/libpmi2.so") && !mpi::has_started(),
        _ => false,
    }
}

/// Whether nobody has finalized the library, which closes `PMI_FD`.
fn is_reachable() -> bool {
    Launcher::find() == Launcher::Cray || pmi_socket().is_some()
}

fn last_call(call: impl FnOnce() + Send + 'static) {
    let (running, ended) = mpsc::channel::<()>();
    let call = move || {
        call();
        drop(running);
    };
    if is_reachable() && spawn_without_signals("symheap-control", call).is_ok() {
        let _ = ended.recv_timeout(LAST_CALL_TIMEOUT);
    }
}

fn finalize() {
    last_call(|| _ = libpmi2::loaded().filter(|pmi| pmi.is_initialized()).map(Functions::finalize));
}

fn abort() {
    flush_streams();
    last_call(|| {
        if let Ok(pmi) = libpmi2::load()
            && (pmi.is_initialized() || pmi.init().is_ok())
        {
            exit_at_once_with_1();
            pmi.abort(c"symheap could not start");
        }
    });
}

/// As `pmi_fd::await_stderr` explains. Hydra's proxy passes on every put.
fn deliver_report() {
    pmi_fd::await_stderr();
    let started = libpmi2::loaded().filter(|pmi| pmi.is_initialized());
    last_call(move || _ = started.map(|pmi| pmi.put(c"symheap-reported", c"1")));
}

/// Makes any end of this process end the job, which srun does not do by itself. Hydra does, and may
/// lose the report.
pub fn abort_at_exit(launcher: &Launcher) {
    if matches!(launcher, Launcher::Cray | Launcher::SlurmPmi2) {
        set_exit_hooks(ExitHooks::abort_by(abort));
    } else if *launcher == Launcher::Hydra {
        set_exit_hooks(ExitHooks { at_abrupt_exit: deliver_report, ..ExitHooks::NONE });
    }
}

/// Keeps the launcher from seeing a crash, if the library ends the job while MPI is running.
pub fn finalize_at_job_end() {
    set_exit_hooks(ExitHooks { at_job_end: finalize, ..ExitHooks::NONE });
}

/// Slurm's library finds no launcher under Cray's, and makes each process a job of one.
fn check_cray_place(place: Option<(i32, i32)>) -> Result<(u32, u32)> {
    let rank = number("PALS_RANKID").unwrap_or(0);
    let place = place.and_then(|(rank, size)| check_place(rank.into(), size.into()).ok());
    place.filter(|(me, npes)| *me == rank && *npes >= least_cray_size()).ok_or_else(|| {
        let says = place.map_or("no rank".into(), |(me, npes)| format!("rank {me} of {npes}"));
        Error::Launch(format!(
            "the launcher has started this process as rank {rank} of at least {}, but {LIBRARY} \
             gives {says}, so it is not Cray's; {CRAY_REMEDY}",
            least_cray_size().max(rank + 1)
        ))
    })
}

pub struct Pmi2 {
    functions: &'static Functions,
    job: CString,
    place: (u32, u32),
    /// Whether we have started the library, and whether the program may use it too.
    is_ours: bool,
    is_shared: bool,
    is_slurm_socket: bool,
    /// Whether a fence waits for every PE. Hydra's returns at once.
    fence_waits: bool,
}

impl Pmi2 {
    pub fn connect(launcher: &Launcher) -> Result<Self> {
        mpi::check_connection_is_open()?;
        if *launcher != Launcher::Cray {
            pmi_fd::socket()?;
        }
        let is_shared = libpmi2::loaded().is_some() || mpi::is_likely();
        let functions = libpmi2::load()?;
        let is_ours = !functions.is_initialized();
        let given = is_ours.then(|| as_library_threads(|| functions.init())).transpose()?;
        let place = match launcher {
            Launcher::Cray => check_cray_place(given.or_else(|| functions.place()))?,
            _ => pmi_fd::place()?,
        };
        abort_at_exit(launcher);
        let job = c_string(&functions.job_id()?);
        let is_slurm_socket = *launcher == Launcher::SlurmPmi2;
        let fence_waits = matches!(launcher, Launcher::Cray | Launcher::SlurmPmi2);
        Ok(Self { functions, job, place, is_ours, is_shared, is_slurm_socket, fence_waits })
    }
}

impl Store for Pmi2 {
    fn place(&self) -> (u32, u32) {
        self.place
    }

    fn put(&mut self, key: &str, value: &str) -> Result<()> {
        self.functions.put(&c_string(key), &c_string(value))
    }

    fn fence(&mut self, fence: Fence) -> Result<()> {
        self.functions.fence()?;
        if !self.fence_waits && !fence.carries_values {
            // A get of a key that nobody puts fails only once every PE has fenced.
            let _ = self.functions.get(&self.job, c"symheap-none");
        }
        Ok(())
    }

    fn get(&mut self, _: u32, key: &str) -> Result<String> {
        self.functions.get(&self.job, &c_string(key))
    }

    fn release(self) -> Result<()> {
        if !self.is_shared {
            set_exit_hooks(ExitHooks::NONE);
            return self.functions.finalize();
        }
        let mut hooks = ExitHooks { at_job_end: finalize, ..ExitHooks::NONE };
        if self.is_ours {
            if self.is_slurm_socket {
                pmi_fd::answer_second_init(2)?;
            }
            // An exit between MPI's init and its finalize must still make the launcher end the job.
            hooks.at_exit = || {
                if !mpi::has_started() {
                    finalize();
                }
            };
        }
        set_exit_hooks(hooks);
        Ok(())
    }
}
