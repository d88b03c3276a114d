//! The key-value store of a PMI-1 launcher: the line protocol that `oshrun`, Hydra and Slurm's pmi2
//! plugin serve.
//!
//! A process has one connection, which the first `finalize` closes. So if the program may use MPI,
//! we leave the finalize to MPI, and send it at exit only if MPI never started.

use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use once_cell::sync::OnceCell;
use symheap_base::{Error, Level, Result, log};
use symheap_proxy::spawn_without_signals;

use super::channel::check_place;
use super::exit_hooks::{ExitHooks, set_exit_hooks};
use super::launcher::{Launcher, number, pmi_socket, text};
use super::mpi;
use super::store::Store;
use crate::socket::send_all;

const LONGEST_LINE: u64 = 4096;
const INIT: &str = "cmd=init pmi_version=1 pmi_subversion=1";
/// How long an ending process waits for the launcher to answer its last command, in milliseconds.
const LAST_ANSWER_TIMEOUT: u16 = 5000;
/// How long the launcher gets to end a PE whose error another has reported, in milliseconds.
const REPORT_TIMEOUT: u16 = 1000;
const PMI2_REFUSAL: &str = "this MPI speaks PMI-2 and symheap speaks PMI-1, and they have one \
    connection; use srun --mpi=pmix, or call MPI_Init and then shmemx_init_with_allgather";

/// Our own descriptor for `PMI_FD`'s socket. MPI closes the other, and its number is then reused.
static SOCKET: OnceCell<UnixStream> = OnceCell::new();

pub struct Pmi {
    replies: BufReader<&'static UnixStream>,
    store: String,
    place: (u32, u32),
    is_slurm: bool,
}

fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}

fn failure(what: impl std::fmt::Display) -> Error {
    Error::Launch(format!("{what}; start the program directly under its launcher, such as oshrun"))
}

fn socket() -> Result<&'static UnixStream> {
    SOCKET.get_or_try_init(|| {
        let name = text("PMI_FD").unwrap_or_default();
        let fd = pmi_socket()
            .ok_or_else(|| failure(format_args!("PMI_FD={name} is not an open socket")))?;
        fd.try_clone_to_owned().map(UnixStream::from).map_err(Error::system("copy PMI_FD"))
    })
}

fn await_launcher(socket: &UnixStream, timeout: u16) {
    while poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], timeout) == Err(Errno::EINTR)
    {
    }
}

/// Sends the connection's last command, and waits for the answer. The send fails, harmlessly, if
/// MPI has finalized.
fn send_last(command: &str) {
    if let Some(socket) = SOCKET.get().filter(|to| send_all(to, command.as_bytes()).is_ok()) {
        await_launcher(socket, LAST_ANSWER_TIMEOUT);
    }
}

fn finalize() {
    send_last("cmd=finalize\n");
}

/// Keeps Hydra from seeing a crash, if the library ends the job while MPI is running.
pub fn finalize_at_job_end() {
    if socket().is_ok() {
        set_exit_hooks(ExitHooks { at_job_end: finalize, ..ExitHooks::NONE });
    }
}

/// Lets MPI start after us under Slurm, which answers only a connection's first `init`. `PMI_FD`
/// becomes a socket to a thread of ours, which answers MPI's `init` and relays the rest.
fn answer_second_init(launcher: &'static UnixStream) -> io::Result<()> {
    let (ours, theirs) = UnixStream::pair()?;
    let fd = pmi_socket().ok_or(io::ErrorKind::NotFound)?;
    // SAFETY: nothing uses `PMI_FD` until MPI starts.
    Errno::result(unsafe { libc::dup2(theirs.as_raw_fd(), fd.as_raw_fd()) })?;
    let relay = move || -> io::Result<u64> {
        let (mut requests, mut line) = (BufReader::new(ours.try_clone()?), String::new());
        requests.read_line(&mut line)?;
        let is_ours = field(&line, "pmi_version") == Some("1");
        if !is_ours && !line.is_empty() {
            log(Level::Error, format_args!("symheap: MPI_Init: {PMI2_REFUSAL}"));
        }
        let code = if is_ours { 0 } else { -1 };
        let reply = format!("cmd=response_to_init pmi_version=1 pmi_subversion=1 rc={code}\n");
        send_all(&ours, reply.as_bytes())?;
        spawn_without_signals("symheap-control", move || {
            let _ = io::copy(&mut { launcher }, &mut &ours);
            let _ = ours.shutdown(std::net::Shutdown::Both);
        })?;
        io::copy(&mut requests, &mut { launcher })
    };
    spawn_without_signals("symheap-control", move || drop(relay())).map(drop)
}

impl Pmi {
    pub fn connect(launcher: &Launcher) -> Result<Self> {
        if mpi::has_finalized() {
            return Err(Error::Launch(
                "MPI_Finalize has closed the connection to the launcher; make the first \
                 shmem_init before it"
                    .into(),
            ));
        }
        if mpi::speaks_pmi2() {
            return Err(Error::Launch(PMI2_REFUSAL.into()));
        }
        let (Some(rank), Some(size)) = (number("PMI_RANK"), number("PMI_SIZE")) else {
            return Err(failure("PMI_FD is set, but PMI_RANK and PMI_SIZE are not both numbers"));
        };
        let mut pmi = Self {
            place: check_place(rank.into(), size.into())?,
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

    fn fence(&mut self) -> Result<()> {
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
            answer_second_init(self.replies.get_ref()).map_err(Error::system("relay PMI_FD"))?;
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
