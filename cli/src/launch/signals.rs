//! The signals that oshrun takes, as events on a descriptor.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};

use nix::libc;
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigHandler, SigSet, raise, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

const ENDING: [Signal; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];

pub enum Event {
    /// This child has ended, and perhaps others after it.
    Child(Pid),
    /// A request to end the job. `typed` means that it came from the keyboard.
    End { signal: Signal, typed: bool },
    /// Ctrl-Z.
    Suspend,
    /// A signal whose meaning is the program's business.
    Other(Signal),
}

pub struct Signals {
    fd: SignalFd,
    ending: SigSet,
}

impl Signals {
    /// Must be called before any thread starts, for threads inherit the mask.
    pub fn take_over() -> io::Result<Self> {
        let under_nohup = |signal: &Signal| *signal == SIGHUP && is_ignored(SIGHUP);
        let ending: SigSet = ENDING.into_iter().filter(|signal| !under_nohup(signal)).collect();
        let taken = ending | SIGCHLD | SIGTSTP | SIGUSR1 | SIGUSR2;
        // With SIGTTIN blocked, reading the terminal from the background fails instead of stopping us.
        (taken | SIGTTIN).thread_block()?;
        // An inherited SIG_IGN would discard the PEs' statuses, or deafen them to what we pass on.
        for taken in &taken {
            // SAFETY: the default action runs no code of ours.
            unsafe { signal(taken, SigHandler::SigDfl) }?;
        }
        let fd = SignalFd::with_flags(&taken, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        Ok(Self { fd, ending })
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

    /// Looks for an [`Event::End`] without taking any event.
    pub fn pending_request_to_end(&self) -> Option<Signal> {
        let mut pending = *SigSet::empty().as_ref();
        // SAFETY: `pending` is an initialised set, before the call and after it.
        let pending = unsafe {
            libc::sigpending(&mut pending);
            SigSet::from_sigset_t_unchecked(pending)
        };
        self.ending.iter().find(|signal| pending.contains(*signal))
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
        // SAFETY: ignoring a signal runs no code of ours.
        unsafe { signal(stop, SigHandler::SigIgn) }?;
    }
    SigSet::empty().thread_set_mask()
}

fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: a null new action only reads the current one, and zeroes are a valid `sigaction`.
    let action = unsafe {
        libc::sigaction(signal as i32, std::ptr::null(), action.as_mut_ptr());
        action.assume_init()
    };
    action.sa_sigaction == libc::SIG_IGN
}
