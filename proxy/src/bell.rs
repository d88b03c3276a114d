//! How the proxy thread sleeps, and how host threads wake it.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

/// The most that the proxy naps after a host thread stops driving. It is longer than a scheduler
/// tick, because moving an alarm that is due sooner reprograms the hardware's timer.
pub const LONGEST_NAP: Duration = Duration::from_micros(6400);
/// *Effort* measures host threads' driving without a clock. An idle pass is 1, and takes about a
/// third of a microsecond; one that moves something makes slower system calls.
const EFFORT_OF_MOVING: u64 = 16;
/// About a millisecond of steady driving.
const EFFORT_PER_EXTENSION: u64 = 2048;

pub struct Bell {
    event: EventFd,
    /// Ends a nap. Host threads push the longest back while they drive, since each waking of the proxy
    /// takes a core from a PE for longer than a round trip lasts.
    alarm: TimerFd,
    extensible: AtomicBool,
    effort: AtomicU64,
    /// The proxy sets this and then looks for work; a host thread leaves work and then looks
    /// at this. Both use SeqCst, so one of them sees the other.
    armed: AtomicBool,
}

impl Bell {
    pub fn new() -> std::io::Result<Self> {
        let event = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        let alarm = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        let (extensible, effort, armed) = Default::default();
        Ok(Self { event, alarm, extensible, effort, armed })
    }

    pub fn set_armed(&self, armed: bool) {
        self.armed.store(armed, SeqCst);
    }

    #[inline]
    pub fn is_armed(&self) -> bool {
        self.armed.load(SeqCst)
    }

    /// Wakes the proxy if it would not otherwise look for work soon.
    #[inline]
    pub fn ring_if_armed(&self) {
        if self.is_armed() && self.armed.swap(false, SeqCst) {
            self.ring();
        }
    }

    #[cold]
    pub fn ring(&self) {
        // A full counter is the only failure, and then the bell is ringing already.
        let _ = self.event.write(1);
    }

    fn set_alarm(&self, after: Duration) {
        // It fails only on arguments that are not these.
        let _ = self.alarm.set(Expiration::OneShot(after.into()), TimerSetTimeFlags::empty());
    }

    /// Sleeps for `length`, or if that is the longest, for as long as host threads keep driving.
    pub fn nap(&self, length: Duration) {
        self.set_alarm(length);
        // Relaxed: a stale value costs one waking or one call too many.
        self.extensible.store(length == LONGEST_NAP, Relaxed);
        self.sleep(Some(self.alarm.as_fd().as_raw_fd()), None);
        self.extensible.store(false, Relaxed);
    }

    pub fn effort(&self) -> u64 {
        self.effort.load(Relaxed)
    }

    /// Counts a host thread's pass. Only the driver calls this, so it needs no read-modify-write.
    #[inline]
    pub fn add_effort(&self, moved: bool) {
        let before = self.effort();
        let after = before + if moved { EFFORT_OF_MOVING } else { 1 };
        self.effort.store(after, Relaxed);
        if before / EFFORT_PER_EXTENSION != after / EFFORT_PER_EXTENSION
            && self.extensible.load(Relaxed)
        {
            self.set_alarm(LONGEST_NAP);
        }
    }

    /// Sleeps until the bell rings, `also` is readable, or the time is up.
    pub fn sleep(&self, also: Option<RawFd>, limit: Option<Duration>) {
        // SAFETY: `also` is the alarm or the provider's, which the engine keeps open.
        let also = also.map_or(self.event.as_fd(), |fd| unsafe { BorrowedFd::borrow_raw(fd) });
        let mut fds = [self.event.as_fd(), also].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        // An interrupted sleep is only a short one.
        let _ = ppoll(&mut fds, limit.map(Into::into), None);
        if fds[0].any() == Some(true) {
            let _ = self.event.read();
        }
    }
}
