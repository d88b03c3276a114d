//! Starting one PE: its program, environment, descriptors, limits and CPUs.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, Command, Stdio};
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, rlim_t, setrlimit};
use nix::sys::signal::Signal;
use nix::unistd::{Pid, dup2, execve, getpid, getppid};

use super::binding::Bindings;
use super::group::Group;
use super::{output, signals};
use crate::args::Job;
use crate::error::Error;
use crate::program;

/// oshrun holds a descriptor for the PMI socket, the stdout and the stderr of each PE.
const DESCRIPTORS_PER_PE: rlim_t = 3;
const OWN_DESCRIPTORS: rlim_t = 32;

/// A running PE, and our ends of its channels.
pub struct Pe {
    pub pid: Pid,
    pub pmi: UnixStream,
    /// The pipe to the PE's stdin. Only PE 0 has one, and only if our stdin is a terminal.
    pub stdin: Option<ChildStdin>,
    pub stdout: File,
    pub stderr: File,
}

pub struct Spawner<'a> {
    job: &'a Job,
    pub path: PathBuf,
    bindings: Bindings,
    /// The PEs' environment. It has none of the PMI variables of a launcher that started oshrun.
    environment: Vec<CString>,
    /// The soft and hard limits that we were started with.
    descriptor_limits: (rlim_t, rlim_t),
    /// Reserves the lowest descriptor that oshrun did not inherit, where each child puts its PMI
    /// socket. The socket's own number may exceed the restored limit, and a shell can name only 0
    /// to 9.
    pmi_fd: Arc<Mutex<OwnedFd>>,
}

impl<'a> Spawner<'a> {
    /// Must be called before oshrun opens any other descriptor.
    pub fn new(job: &'a Job, variables: &[(&str, String)]) -> Result<Self, Error> {
        let bindings = Bindings::of(job)?;
        let name = &job.command[0];
        let path = program::candidates(name).into_iter().next();
        let path = path.unwrap_or_else(|| Path::new(".").join(name));
        let environment = std::env::vars_os()
            .filter(|(name, _)| !name.as_bytes().starts_with(b"PMI_"))
            .filter(|(name, _)| variables.iter().all(|(overridden, _)| name != overridden))
            .chain(variables.iter().map(|(name, value)| (name.into(), value.into())))
            .map(|(name, value)| c_string([name, value].join(OsStr::new("="))))
            .collect();
        let descriptor_limits = raise_descriptor_limit(job.pes)?;
        let pmi_fd = Arc::new(Mutex::new(io::stderr().as_fd().try_clone_to_owned()?));
        Ok(Self { job, path, bindings, environment, descriptor_limits, pmi_fd })
    }

    /// Must be called on the main thread, before any other starts. The PE is killed when the thread
    /// that started it ends.
    pub fn spawn(&self, rank: usize, group: &Group) -> Result<Pe, Error> {
        let (pmi, their_pmi) = UnixStream::pair()?;
        pmi.set_nonblocking(true)?;
        let (stdout, their_stdout) = output::stdout_channel()?;
        let (stderr, their_stderr) = output::pipe()?;
        let stdin = match rank {
            0 if io::stdin().is_terminal() => Stdio::piped(),
            0 => Stdio::inherit(),
            _ => Stdio::null(),
        };

        let mut command = Command::new(&self.path);
        command.stdin(stdin).stdout(their_stdout).stderr(their_stderr);
        command.process_group(group.id().as_raw());
        // SAFETY: the process has one thread, so its child may call anything.
        unsafe { command.pre_exec(self.become_pe(rank, their_pmi.into())) };
        let child = command.spawn().map_err(|error| self.explain(error))?;
        Ok(Pe { pid: Pid::from_raw(child.id() as i32), pmi, stdin: child.stdin, stdout, stderr })
    }

    /// What the child does after the fork.
    fn become_pe(&self, rank: usize, pmi: OwnedFd) -> impl FnMut() -> io::Result<()> + use<> {
        let launcher = getpid();
        let (soft, hard) = self.descriptor_limits;
        let path = c_string(&self.path);
        let args: Vec<_> = self.job.command.iter().map(c_string).collect();
        let mut environment = self.environment.clone();
        environment.push(c_string(format!("PMI_RANK={rank}")));
        environment.push(c_string(format!("PMI_SIZE={}", self.job.pes)));
        let pmi_fd = Arc::clone(&self.pmi_fd);
        let bind = self.bindings.binder(rank);
        move || {
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            // The launcher may have died before the line above.
            if getppid() != launcher {
                return Err(Errno::ESRCH.into());
            }
            let mut pmi_fd = pmi_fd.lock().expect("only this child's one thread takes the lock");
            // The duplicate stays open across exec, unlike every other descriptor of ours.
            dup2(&pmi, &mut pmi_fd)?;
            environment.push(c_string(format!("PMI_FD={}", pmi_fd.as_raw_fd())));
            setrlimit(RLIMIT_NOFILE, soft, hard)?;
            bind()?;
            signals::reset_for_pe()?;
            // `Command` would use execvp, which runs a binary for another machine as a shell
            // script.
            let Err(errno) = execve(&path, &args, &environment);
            Err(errno.into())
        }
    }

    fn explain(&self, error: io::Error) -> Error {
        let why = match Errno::from_raw(error.raw_os_error().unwrap_or(0)) {
            Errno::EAGAIN | Errno::ENOMEM | Errno::EMFILE | Errno::ENFILE => return error.into(),
            Errno::ENOENT if self.path.exists() => {
                "its interpreter does not exist; check its #! line, or rebuild it here"
            }
            Errno::ENOENT => "no such program; check the name, or give its path",
            Errno::EACCES if self.path.is_dir() => "it is a directory; name a program",
            Errno::EACCES => "permission denied; make it executable (chmod +x)",
            Errno::ENOEXEC => {
                "not a program for this machine; rebuild it, or give a script a #! line"
            }
            errno => errno.desc(),
        };
        Error {
            status: program::failure_status(&error),
            message: format!("oshrun: cannot run {:?}: {why}", self.job.command[0]),
        }
    }
}

/// Raises the limit on open files to fit the job's channels, and returns the former limits.
fn raise_descriptor_limit(pes: usize) -> Result<(rlim_t, rlim_t), Error> {
    let (soft, hard) = getrlimit(RLIMIT_NOFILE).map_err(io::Error::from)?;
    let needed = pes as rlim_t * DESCRIPTORS_PER_PE + OWN_DESCRIPTORS;
    if needed > hard {
        let most = hard.saturating_sub(OWN_DESCRIPTORS) / DESCRIPTORS_PER_PE;
        return Err(Error::usage(format!(
            "oshrun: {pes} PEs need {needed} open files and the hard limit is {hard}; \
             raise `ulimit -Hn`, or start at most {most} PEs"
        )));
    }
    setrlimit(RLIMIT_NOFILE, hard, hard).map_err(io::Error::from)?;
    Ok((soft, hard))
}

fn c_string(text: impl AsRef<OsStr>) -> CString {
    CString::new(text.as_ref().as_bytes()).expect("arguments and variables hold no NUL")
}
