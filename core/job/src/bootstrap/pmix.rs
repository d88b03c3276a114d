//! The key-value store of a PMIx launcher: Open MPI's mpirun, or Slurm's pmix plugin. `libpmix`
//! makes the calls.

use std::ffi::{CStr, c_int};
use std::thread;
use std::time::Duration;

use symheap_base::{Error, Result, ThinCStr, as_library_threads};

use super::channel::check_place;
use super::exit_hooks::{ExitHooks, set_exit_hooks};
use super::launcher::is_under_srun;
use super::libpmix::{
    self, EVERY_RANK, Fetched, Functions, LIBRARY, NOT_FOUND, Process, TIMEOUT, Value,
};
use super::mpi;
use super::store::{Fence, Store, c_string};

/// After `MPI_Finalize`, every PE puts this key once it has connected again.
const CONNECTED: &CStr = c"symheap-connected";

/// For `map_err` after a call of PMIx.
fn failure(pmix: &Functions, call: &str) -> impl FnOnce(c_int) -> Error {
    move |status| {
        Error::Launch(format!(
            "{call} failed with {}; start the program directly under its launcher, with the \
             launcher's own {LIBRARY} first on LD_LIBRARY_PATH",
            pmix.error_string(status).to_string_lossy()
        ))
    }
}

fn wrong_type(key: &str) -> Error {
    Error::Launch(format!("PMIx gave a value of the wrong type for {key}"))
}

fn finalize() {
    libpmix::loaded().map(Functions::finalize);
}

/// Undoes MPI's inits too, so that mpirun does not take the job's end for a crash.
fn finalize_all() {
    /// More than a program's libraries make. It ends the loop if PMIx never counts down.
    const MOST_INITS: usize = 16;
    let is_connected = |_: &usize| libpmix::loaded().is_some_and(Functions::is_initialized);
    (0..MOST_INITS).take_while(is_connected).for_each(|_| finalize());
}

fn abort() {
    libpmix::loaded().inspect(|pmix| pmix.abort(1, c"symheap could not start"));
}

/// Keeps mpirun from seeing a crash, if the library ends the job while MPI is running.
pub fn finalize_at_job_end() {
    if libpmix::load().is_ok() {
        set_exit_hooks(ExitHooks { at_job_end: finalize_all, ..ExitHooks::NONE });
    }
}

/// Connects to the launcher, and returns who this process is.
pub fn init() -> Result<(&'static Functions, Process)> {
    let functions = libpmix::load()?;
    let me = as_library_threads(|| functions.init()).map_err(failure(functions, "PMIx_Init"))?;
    if is_under_srun() {
        // Unlike mpirun, srun does not end a job when one of its processes leaves.
        set_exit_hooks(ExitHooks::abort_by(abort));
    }
    Ok((functions, me))
}

pub struct Pmix {
    functions: &'static Functions,
    me: Process,
    size: u32,
    /// Whether MPI has finalized, and so has closed a connection to the server.
    follows_mpi: bool,
}

impl Pmix {
    pub fn connect() -> Result<Self> {
        let ((functions, me), follows_mpi) = (init()?, mpi::has_finalized());
        let mut pmix = Self { functions, me, size: 0, follows_mpi };
        let key = "pmix.job.size";
        let Fetched::Number(size) = pmix.fetch(EVERY_RANK, key)? else {
            return Err(wrong_type(key));
        };
        (_, pmix.size) = check_place(me.rank.into(), size.into())?;
        if follows_mpi {
            pmix.await_neighbours()?;
        }
        Ok(pmix)
    }

    /// Waits until all of this machine's PEs have connected again after `MPI_Finalize`. A PMIx
    /// server takes a closed connection for a death, and would end an open fence without that
    /// process.
    fn await_neighbours(&mut self) -> Result<()> {
        let functions = self.functions;
        functions.put(CONNECTED, Value::Flag(true)).map_err(failure(functions, "PMIx_Put"))?;
        functions.commit().map_err(failure(functions, "PMIx_Commit"))?;
        let neighbours = self.get(EVERY_RANK, "pmix.lpeers")?;
        for rank in neighbours.split(',').filter_map(|rank| rank.parse().ok()) {
            while let Err(status) = self.functions.get(self.me.with_rank(rank), CONNECTED) {
                if ![TIMEOUT, NOT_FOUND].contains(&status) {
                    return Err(failure(self.functions, "PMIx_Get")(status));
                }
                thread::sleep(Duration::from_millis(1));
            }
        }
        Ok(())
    }

    fn fetch(&self, rank: u32, key: &str) -> Result<Fetched> {
        let value = self.functions.get(self.me.with_rank(rank), &c_string(key));
        value.map_err(failure(self.functions, "PMIx_Get"))
    }
}

impl Store for Pmix {
    fn place(&self) -> (u32, u32) {
        (self.me.rank, self.size)
    }

    fn put(&mut self, key: &str, value: &str) -> Result<()> {
        let (key, text) = (c_string(key), c_string(value));
        let value = Value::Text(ThinCStr::new(&text));
        self.functions.put(&key, value).map_err(failure(self.functions, "PMIx_Put"))?;
        self.functions.commit().map_err(failure(self.functions, "PMIx_Commit"))
    }

    fn fence(&mut self, Fence { ranks, carries_values }: Fence) -> Result<()> {
        let ranks = ranks.unwrap_or(&[EVERY_RANK]).iter().map(|rank| self.me.with_rank(*rank));
        let outcome = self.functions.fence(&Vec::from_iter(ranks), carries_values);
        outcome.map_err(failure(self.functions, "PMIx_Fence"))
    }

    /// A server may take MPI's closed connection for a death, and from then on counts one process
    /// too few for the wildcard. It counts named ranks afresh.
    fn must_name_ranks(&self) -> bool {
        self.follows_mpi
    }

    fn get(&mut self, writer: u32, key: &str) -> Result<String> {
        match self.fetch(writer, key)? {
            Fetched::Text(text) => Ok(text),
            _ => Err(wrong_type(key)),
        }
    }

    fn release(self) -> Result<()> {
        let mut hooks = ExitHooks { at_job_end: finalize_all, ..ExitHooks::NONE };
        if mpi::is_likely() && !mpi::has_started() {
            // Not every PMIx server takes a process back once it has finalized.
            hooks.at_exit = finalize;
        } else {
            finalize();
        }
        set_exit_hooks(hooks);
        Ok(())
    }
}
