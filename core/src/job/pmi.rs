//! A PMI-1 client: the line protocol that `oshrun` and Hydra both serve.

use std::env;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::{BorrowedFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::sys::socket::{SockType, getsockopt, sockopt};
use symheap_proxy::MAX_PES;

use crate::error::{Error, Result};

/// Variables that give a job's size under launchers that we cannot speak to.
const OTHER_LAUNCHERS: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];
const LONGEST_LINE: u64 = 4096;

/// `PMI_FD` can be taken once: it is closed afterwards, and its number reused.
static TAKEN: AtomicBool = AtomicBool::new(false);

pub struct Pmi {
    stream: BufReader<UnixStream>,
    store: String,
    pub rank: u32,
    pub size: u32,
}

fn number(name: &str) -> Option<u32> {
    env::var(name).ok()?.trim().parse().ok()
}

/// This process's PE as the launcher has it, for messages before init.
pub fn launcher_rank() -> u32 {
    number("PMI_RANK").unwrap_or(0)
}

/// Whether this PE should be the one to print an error that precedes the control channel. The
/// first to put a key wins; the others wait here while the launcher ends the job.
pub fn claim_report() -> bool {
    let Ok(Some(mut pmi)) = Pmi::connect() else { return true };
    if pmi.put("symheap-reported", "1").is_ok() {
        std::mem::forget(pmi);
        return true;
    }
    let _ = pmi.stream.get_ref().set_read_timeout(Some(Duration::from_secs(1)));
    let _ = pmi.stream.read(&mut [0]);
    false
}

fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}

fn failure(what: impl std::fmt::Display) -> Error {
    Error::Launch(format!("{what}; start the program with symheap's oshrun, or with mpiexec.hydra"))
}

impl Pmi {
    /// `None` if no launcher started this process.
    pub fn connect() -> Result<Option<Self>> {
        if env::var_os("PMI_FD").is_none() {
            let other = OTHER_LAUNCHERS
                .iter()
                .find_map(|name| Some((name, number(name).filter(|n| *n > 1)?)));
            return other.map_or(Ok(None), |(name, size)| {
                Err(failure(format_args!("a launcher set {name}={size} but offers no PMI_FD")))
            });
        }
        let (Some(fd), Some(rank), Some(size)) =
            (number("PMI_FD"), number("PMI_RANK"), number("PMI_SIZE"))
        else {
            return Err(failure("PMI_FD, PMI_RANK and PMI_SIZE are not all numbers"));
        };
        if rank >= size || size > MAX_PES {
            return Err(failure(format_args!(
                "PMI_RANK={rank} of PMI_SIZE={size} is no PE of a job of at most {MAX_PES}"
            )));
        }
        let fd = RawFd::try_from(fd).unwrap_or(RawFd::MAX);
        // SAFETY: the descriptor is only asked its type, which fails if it is not open.
        let kind = getsockopt(&unsafe { BorrowedFd::borrow_raw(fd) }, sockopt::SockType);
        if kind != Ok(SockType::Stream) || TAKEN.swap(true, Relaxed) {
            return Err(failure(format_args!("PMI_FD={fd} is not an open socket")));
        }
        // SAFETY: the launcher gave this socket to us, and `TAKEN` says that nobody owns it yet.
        let stream = BufReader::new(unsafe { UnixStream::from_raw_fd(fd) });
        let mut pmi = Self { stream, store: String::new(), rank, size };
        pmi.ask("cmd=init pmi_version=1 pmi_subversion=1", "cmd")?;
        pmi.store = pmi.ask("cmd=get_my_kvsname", "kvsname")?;
        Ok(Some(pmi))
    }

    /// Sends a command, and returns one field of the answer.
    fn ask(&mut self, command: &str, wanted: &str) -> Result<String> {
        let mut line = String::new();
        let name = field(command, "cmd").unwrap_or(command);
        self.stream
            .get_ref()
            .write_all(format!("{command}\n").as_bytes())
            .and_then(|()| self.stream.by_ref().take(LONGEST_LINE).read_line(&mut line))
            .map_err(|error| failure(format_args!("PMI {name} failed: {error}")))?;
        field(&line, wanted)
            .filter(|_| field(&line, "rc").is_none_or(|code| code == "0"))
            .map(String::from)
            .ok_or_else(|| {
                failure(format_args!("the launcher answered PMI {name} with {:?}", line.trim()))
            })
    }

    /// Neither the key nor the value may hold a space.
    pub fn put(&mut self, key: &str, value: &str) -> Result<()> {
        self.ask(&format!("cmd=put kvsname={} key={key} value={value}", self.store), "cmd")
            .map(drop)
    }

    pub fn get(&mut self, key: &str) -> Result<String> {
        self.ask(&format!("cmd=get kvsname={} key={key}", self.store), "value")
    }

    pub fn barrier(&mut self) -> Result<()> {
        self.ask("cmd=barrier_in", "cmd").map(drop)
    }

    pub fn finalize(mut self) -> Result<()> {
        self.ask("cmd=finalize", "cmd").map(drop)
    }
}
