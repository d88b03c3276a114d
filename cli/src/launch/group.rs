//! The process group that holds the PEs and whatever they start.
//!
//! The group is separate from oshrun's, so a PE gets each signal once, from oshrun, even behind a
//! wrapper script. Its leader is the *guard*, a child of oshrun that kills the group if oshrun
//! dies. `PR_SET_PDEATHSIG` alone would kill a wrapper script and spare the program that it
//! started.

use std::io::{self, PipeReader, PipeWriter, Read};

use nix::libc;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, getpgid, getpid, setpgid};

pub struct Group {
    guard: Pid,
    /// The guard kills the group when this pipe closes, as it does when oshrun dies.
    _to_guard: PipeWriter,
}

impl Group {
    /// Must be called while the process has one thread.
    pub fn new() -> io::Result<Self> {
        // A wrapper's orphans become our children, so that we can wait for them.
        prctl::set_child_subreaper(true)?;
        let (from_oshrun, to_guard) = io::pipe()?;
        // This is a fork whose child has no exit signal. Only a wait with `__WALL` sees such a
        // child, so `is_occupied` does not count the guard.
        // SAFETY: with all arguments zero the child has a copy of this single-threaded process.
        match unsafe { libc::syscall(libc::SYS_clone, 0usize, 0usize, 0usize, 0usize, 0usize) } {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                drop(to_guard);
                guard(from_oshrun)
            }
            pid => {
                let guard = Pid::from_raw(pid as i32);
                setpgid(guard, guard)?;
                Ok(Self { guard, _to_guard: to_guard })
            }
        }
    }

    pub fn id(&self) -> Pid {
        self.guard
    }

    /// Signals the group, and those of the unreaped `pes` that have left it (as `timeout` does).
    pub fn signal(&self, signal: Signal, pes: impl Iterator<Item = Pid>) {
        // These fail only for a process that has ended already.
        let _ = killpg(self.guard, signal);
        for pe in pes {
            let _ = match getpgid(Some(pe)) {
                Ok(group) if group == self.guard => Ok(()),
                Ok(group) if group == pe => killpg(pe, signal),
                _ => kill(pe, signal),
            };
        }
    }

    /// Whether any child of ours but the guard is still in the group.
    pub fn is_occupied(&self) -> bool {
        let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        waitid(Id::PGid(self.guard), peek) != Err(nix::Error::ECHILD)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = killpg(self.guard, Signal::SIGKILL);
        let any = WaitPidFlag::WEXITED | WaitPidFlag::__WALL;
        while waitid(Id::PGid(self.guard), any) != Err(nix::Error::ECHILD) {}
    }
}

fn guard(mut from_oshrun: PipeReader) -> ! {
    let _ = SigSet::all().thread_block();
    // With a name of its own, the guard survives a kill of every process called oshrun.
    let _ = prctl::set_name(c"symheap-guard");
    let _ = from_oshrun.read_exact(&mut [0]);
    let _ = killpg(getpid(), Signal::SIGKILL);
    // There is no such group if oshrun died before it could create it.
    let _ = kill(getpid(), Signal::SIGKILL);
    std::process::abort()
}
