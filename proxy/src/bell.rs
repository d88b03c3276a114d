//! How the proxy thread sleeps, and how host threads wake it.

use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::{EfdFlags, EventFd};

pub struct Bell {
    event: EventFd,
    /// The proxy sets this and then looks for work; a host thread leaves work and then looks
    /// at this. Both use SeqCst, so one of them sees the other.
    armed: AtomicBool,
}

impl Bell {
    pub fn new() -> std::io::Result<Self> {
        let event = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Ok(Self { event, armed: AtomicBool::new(false) })
    }

    pub fn set_armed(&self, armed: bool) {
        self.armed.store(armed, SeqCst);
    }

    /// Wakes the proxy if it would not otherwise look for work soon.
    #[inline]
    pub fn ring_if_armed(&self) {
        if self.armed.load(SeqCst) && self.armed.swap(false, SeqCst) {
            self.ring();
        }
    }

    #[cold]
    pub fn ring(&self) {
        // A full counter is the only failure, and then the bell is ringing already.
        let _ = self.event.write(1);
    }

    /// Sleeps until the bell rings, `also` is readable, or the time is up.
    pub fn sleep(&self, also: Option<RawFd>, limit: Option<Duration>) {
        // SAFETY: `also` is the provider's, which the caller's engine keeps open.
        let also = also.map_or(self.event.as_fd(), |fd| unsafe { BorrowedFd::borrow_raw(fd) });
        let mut fds = [self.event.as_fd(), also].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        // An interrupted sleep is only a short one.
        let _ = ppoll(&mut fds, limit.map(Into::into), None);
        if fds[0].any() == Some(true) {
            let _ = self.event.read();
        }
    }
}
