//! The key-value store of a PMI-1 launcher: the line protocol that `oshrun`, Hydra and Slurm's pmi2
//! plugin serve.
//!
//! A process has one connection, which the first `finalize` closes. So if the program may use MPI,
//! we leave the finalize to MPI, and send it at exit only if MPI never started.

use std::io::{BufRead, BufReader, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use once_cell::sync::OnceCell;
use symheap_base::Result;

use super::exit_hooks::{ExitHooks, set_exit_hooks};
use super::launcher::Launcher;
use super::mpi;
use super::pmi_fd::{self, failure, field, socket};
use super::store::{Fence, Store};
use crate::socket::send_all;

const LONGEST_LINE: u64 = 4096;
const INIT: &str = "cmd=init pmi_version=1 pmi_subversion=1";
/// How long an ending process waits for the launcher to answer its last command, in milliseconds.
const LAST_ANSWER_TIMEOUT: u16 = 5000;
/// How long the launcher gets to end a PE whose error another has reported, in milliseconds.
const REPORT_TIMEOUT: u16 = 1000;

/// The store's name, for `deliver_report`.
static HYDRAS_STORE: OnceCell<String> = OnceCell::new();

pub struct Pmi {
    replies: BufReader<&'static UnixStream>,
    store: String,
    place: (u32, u32),
    is_slurm: bool,
}

fn await_launcher(socket: &UnixStream, timeout: u16) {
    while poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], timeout) == Err(Errno::EINTR)
    {
    }
}

/// Sends the connection's last command, and waits for the answer. The send fails, harmlessly, if
/// MPI has finalized.
fn send_last(command: &str) {
    if let Some(socket) = socket().ok().filter(|to| send_all(to, command.as_bytes()).is_ok()) {
        await_launcher(socket, LAST_ANSWER_TIMEOUT);
    }
}

fn finalize() {
    send_last("cmd=finalize\n");
}

/// As `pmi_fd::await_stderr` explains. Hydra's proxy passes on a request for a key that it lacks.
fn deliver_report() {
    pmi_fd::await_stderr();
    if let Some(store) = HYDRAS_STORE.get() {
        send_last(&format!("cmd=get kvsname={store} key=symheap-none\n"));
    }
}

/// Keeps Hydra from seeing a crash, if the library ends the job while MPI is running.
pub fn finalize_at_job_end() {
    if socket().is_ok() {
        set_exit_hooks(ExitHooks { at_job_end: finalize, ..ExitHooks::NONE });
    }
}

impl Pmi {
    pub fn connect(launcher: &Launcher) -> Result<Self> {
        mpi::check_connection_is_open()?;
        let mut pmi = Self {
            place: pmi_fd::place()?,
            replies: BufReader::new(socket()?),
            store: String::new(),
            is_slurm: *launcher == Launcher::SlurmPmi2,
        };
        if !(pmi.is_slurm && mpi::has_started()) {
            pmi.ask(INIT, "cmd")?;
        }
        if pmi.is_slurm {
            // Unlike the other launchers, srun does not end a job when one of its processes leaves.
            set_exit_hooks(ExitHooks::abort_by(|| send_last("cmd=abort exitcode=1\n")));
        }
        pmi.store = pmi.ask("cmd=get_my_kvsname", "kvsname")?;
        if *launcher == Launcher::Hydra {
            HYDRAS_STORE.get_or_init(|| pmi.store.clone());
            set_exit_hooks(ExitHooks { at_abrupt_exit: deliver_report, ..ExitHooks::NONE });
        }
        Ok(pmi)
    }

    /// Whether this PE is the first to report an error. `oshrun` refuses a second put of a key, so
    /// the later PEs lose, and wait here for the job's end.
    pub fn claim_report(mut self) -> bool {
        let wins = self.put("symheap-reported", "1").is_ok();
        if !wins {
            await_launcher(self.replies.get_ref(), REPORT_TIMEOUT);
        }
        wins
    }

    /// Sends a command, and returns one field of the answer.
    fn ask(&mut self, command: &str, wanted: &str) -> Result<String> {
        let mut line = String::new();
        let name = field(command, "cmd").unwrap_or(command);
        send_all(self.replies.get_ref(), format!("{command}\n").as_bytes())
            .and_then(|()| self.replies.by_ref().take(LONGEST_LINE).read_line(&mut line))
            .map_err(|error| failure(format_args!("PMI {name} failed: {error}")))?;
        field(&line, wanted)
            .filter(|_| field(&line, "rc").is_none_or(|code| code == "0"))
            .map(String::from)
            .ok_or_else(|| {
                failure(format_args!("the launcher answered PMI {name} with {:?}", line.trim()))
            })
    }
}

impl Store for Pmi {
    fn place(&self) -> (u32, u32) {
        self.place
    }

    fn put(&mut self, key: &str, value: &str) -> Result<()> {
        self.ask(&format!("cmd=put kvsname={} key={key} value={value}", self.store), "cmd")
            .map(drop)
    }

    fn fence(&mut self, _: Fence) -> Result<()> {
        self.ask("cmd=barrier_in", "cmd").map(drop)
    }

    fn get(&mut self, _: u32, key: &str) -> Result<String> {
        self.ask(&format!("cmd=get kvsname={} key={key}", self.store), "value")
    }

    fn release(mut self) -> Result<()> {
        if !mpi::is_likely() {
            // Until we finalize, Hydra kills the job at a PE's death, before we have named that PE.
            set_exit_hooks(ExitHooks::NONE);
            return self.ask("cmd=finalize", "cmd").map(drop);
        }
        if self.is_slurm && !mpi::has_started() {
            pmi_fd::answer_second_init(1)?;
        }
        // An exit between MPI's init and its finalize must still make the launcher end the job.
        let at_exit = || {
            if !mpi::has_started() {
                finalize();
            }
        };
        set_exit_hooks(ExitHooks { at_exit, at_job_end: finalize, ..ExitHooks::NONE });
        Ok(())
    }
}
