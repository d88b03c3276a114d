//! The socket that a launcher passes in `PMI_FD`, which `pmi` and `pmi2` share with the program.

use std::io::{self, BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::errno::Errno;
use once_cell::sync::OnceCell;
use symheap_base::{Error, Level, Result, log};
use symheap_proxy::spawn_without_signals;

use super::channel::check_place;
use super::launcher::{number, pmi_socket, text};
use crate::socket::send_all;

/// Our own descriptor for the socket. MPI closes the other, and its number is then reused.
static SOCKET: OnceCell<UnixStream> = OnceCell::new();

pub fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}

pub fn failure(what: impl std::fmt::Display) -> Error {
    Error::Launch(format!("{what}; start the program directly under its launcher, such as oshrun"))
}

pub fn socket() -> Result<&'static UnixStream> {
    SOCKET.get_or_try_init(|| {
        let name = text("PMI_FD").unwrap_or_default();
        let fd = pmi_socket()
            .ok_or_else(|| failure(format_args!("PMI_FD={name} is not an open socket")))?;
        fd.try_clone_to_owned().map(UnixStream::from).map_err(Error::system("copy PMI_FD"))
    })
}

/// Waits, for at most a second, until the launcher has read this process's standard error.
///
/// Hydra kills the other PEs when one leaves, and if they have requests under way it may then crash,
/// with our report unprinted. Output and requests reach `mpiexec` in one order, so the answer to a
/// request that follows this call shows that the report is out.
pub fn await_stderr() {
    for _ in 0..1000 {
        let mut unread: libc::c_int = 0;
        // SAFETY: the request writes one `int`, or fails.
        unsafe { libc::ioctl(libc::STDERR_FILENO, libc::FIONREAD, &raw mut unread) };
        if unread == 0 {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// This PE's number, and the job's size.
pub fn place() -> Result<(u32, u32)> {
    let (Some(rank), Some(size)) = (number("PMI_RANK"), number("PMI_SIZE")) else {
        return Err(failure("PMI_FD is set, but PMI_RANK and PMI_SIZE are not both numbers"));
    };
    check_place(rank.into(), size.into())
}

/// Answers the program's `init`, if its first request is one. `version` is the one that we have
/// spoken.
fn answer_init(requests: &mut BufReader<&UnixStream>, version: u32) -> io::Result<()> {
    if !requests.fill_buf()?.starts_with(b"cmd=init") {
        return Ok(());
    }
    let mut line = String::new();
    requests.read_line(&mut line)?;
    let theirs = field(&line, "pmi_version").unwrap_or("?");
    let code = if theirs == version.to_string() { 0 } else { -1 };
    if code != 0 {
        let refusal = format_args!(
            "symheap: MPI_Init: this MPI speaks PMI-{theirs}, but shmem_init has spoken \
             PMI-{version} on the one connection to Slurm; call MPI_Init first, or use srun --mpi=pmix"
        );
        log(Level::Error, refusal);
    }
    let subversion = u32::from(version == 1);
    let reply = format!(
        "cmd=response_to_init pmi_version={version} pmi_subversion={subversion} rc={code}\n"
    );
    send_all(requests.get_ref(), reply.as_bytes())
}

/// Lets MPI start after us under Slurm, which answers only a connection's first `init`. `PMI_FD`
/// becomes a socket to a thread of ours, which answers MPI's `init` and relays the rest.
pub fn answer_second_init(version: u32) -> Result<()> {
    let launcher = socket()?;
    let start = || {
        let (ours, theirs) = UnixStream::pair()?;
        let fd = pmi_socket().ok_or(io::ErrorKind::NotFound)?;
        // SAFETY: nothing uses `PMI_FD` until MPI starts.
        Errno::result(unsafe { libc::dup2(theirs.as_raw_fd(), fd.as_raw_fd()) })?;
        let relay = move || -> io::Result<u64> {
            let (mut requests, replies) = (BufReader::new(&ours), ours.try_clone()?);
            answer_init(&mut requests, version)?;
            spawn_without_signals("symheap-control", move || {
                let _ = io::copy(&mut { launcher }, &mut &replies);
                let _ = replies.shutdown(std::net::Shutdown::Both);
            })?;
            io::copy(&mut requests, &mut { launcher })
        };
        spawn_without_signals("symheap-control", move || drop(relay())).map(drop)
    };
    start().map_err(Error::system("relay PMI_FD"))
}
