//! The process group that holds the PEs and whatever they start.
//!
//! Outside oshrun's group, a PE gets each signal once, from oshrun, even behind a wrapper script.
//! The group's leader is a guard that kills it when oshrun is gone: `PR_SET_PDEATHSIG` alone would
//! end a wrapper and spare its child.

use std::io::{self, PipeReader, PipeWriter, Read};

use nix::libc;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, getpgid, getpid, setpgid};

pub struct Group {
    guard: Pid,
    /// The guard acts when this closes.
    _lifeline: PipeWriter,
}

impl Group {
    /// Must be called while the process has one thread.
    pub fn new() -> io::Result<Self> {
        // A wrapper's orphans become our children, so that we can wait for them.
        prctl::set_child_subreaper(true)?;
        let (watched, lifeline) = io::pipe()?;
        // A fork with no exit signal: only a wait with `__WALL` sees such a child.
        // SAFETY: with all arguments zero the child has a copy of this single-threaded process.
        match unsafe { libc::syscall(libc::SYS_clone, 0usize, 0usize, 0usize, 0usize, 0usize) } {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                drop(lifeline);
                guard(watched)
            }
            pid => {
                let guard = Pid::from_raw(pid as i32);
                setpgid(guard, guard)?;
                Ok(Self { guard, _lifeline: lifeline })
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

fn guard(mut lifeline: PipeReader) -> ! {
    let _ = SigSet::all().thread_block();
    // Under another name it survives a kill of every process called oshrun.
    let _ = prctl::set_name(c"symheap-guard");
    let _ = lifeline.read_exact(&mut [0]);
    let _ = killpg(getpid(), Signal::SIGKILL);
    // SAFETY: `_exit` is always safe, and runs none of the parent's clean-up.
    unsafe { libc::_exit(0) }
}
