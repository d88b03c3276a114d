//! Turns the signals that oshrun handles into events, which the supervisor reads from a signalfd.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::libc;
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigHandler, SigSet, raise, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

/// The signals that ask oshrun to end the job.
const ENDING: [Signal; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];

pub enum Event {
    /// This child has ended, and perhaps others after it.
    Child(Pid),
    /// A request to end the job. `typed` means that it came from the keyboard.
    End { signal: Signal, typed: bool },
    /// Ctrl-Z.
    Suspend,
    /// A signal that oshrun only passes on to the PEs.
    Other(Signal),
}

pub struct Signals {
    fd: SignalFd,
    /// Delivers only the signals of `ending`, which `fd` delivers too.
    ending_fd: SignalFd,
    ending: SigSet,
}

impl Signals {
    /// Must be called before any thread starts, for threads inherit the mask.
    pub fn take_over() -> io::Result<Self> {
        let mut ending = SigSet::from_iter(ENDING);
        let others = SIGCHLD | SIGTSTP | SIGUSR1 | SIGUSR2;
        // With SIGTTIN blocked, reading the terminal from the background fails instead of stopping
        // us.
        (ending | others | SIGTTIN).thread_block()?;
        // An inherited SIG_IGN would discard the PEs' statuses, or make the PEs ignore what we pass
        // on.
        for signal in &(ending | others) {
            let was_ignored = set_ignored(signal, false)?;
            // The exception is `nohup`, whose job must outlive the terminal.
            if signal == SIGHUP && was_ignored {
                set_ignored(SIGHUP, true)?;
                SigSet::from(SIGHUP).thread_unblock()?;
                ending.remove(SIGHUP);
            }
        }
        let open = |set| SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC);
        Ok(Self { fd: open(ending | others)?, ending_fd: open(ending)?, ending })
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    pub fn next(&self) -> io::Result<Option<Event>> {
        let Some(info) = self.fd.read_signal()? else { return Ok(None) };
        Ok(Some(match Signal::try_from(info.ssi_signo as i32)? {
            SIGCHLD => Event::Child(Pid::from_raw(info.ssi_pid as i32)),
            SIGTSTP => Event::Suspend,
            signal if self.ending.contains(signal) => {
                Event::End { signal, typed: signal != SIGHUP && info.ssi_code == libc::SI_KERNEL }
            }
            signal => Event::Other(signal),
        }))
    }

    /// Takes the signal of a pending [`Event::End`], and leaves every other event for `next`.
    pub fn take_request_to_end(&self) -> io::Result<Option<Signal>> {
        let Some(info) = self.ending_fd.read_signal()? else { return Ok(None) };
        Ok(Some(Signal::try_from(info.ssi_signo as i32)?))
    }
}

/// Stops this process as Ctrl-Z would have, and returns when it is continued.
pub fn suspend() -> io::Result<()> {
    let stop = SigSet::from(SIGTSTP);
    raise(SIGTSTP)?;
    stop.thread_unblock()?;
    Ok(stop.thread_block()?)
}

/// Gives a new PE the signal state of an ordinary program.
pub fn reset_for_pe() -> nix::Result<()> {
    // PEs are never the terminal's foreground, so touching /dev/tty would stop the job in silence.
    for stop in [SIGTTIN, SIGTTOU] {
        set_ignored(stop, true)?;
    }
    SigSet::empty().thread_set_mask()
}

/// Ignores a signal, or gives it its default action. Returns whether it was ignored before.
fn set_ignored(which: Signal, ignored: bool) -> nix::Result<bool> {
    let action = if ignored { SigHandler::SigIgn } else { SigHandler::SigDfl };
    // SAFETY: neither action runs a handler, and the former handler is never called.
    let former = unsafe { signal(which, action) }?;
    Ok(matches!(former, SigHandler::SigIgn))
}
