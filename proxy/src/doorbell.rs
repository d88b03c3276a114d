//! How the proxy thread sleeps, and how host threads wake it or keep it asleep.
//!
//! The proxy sleeps on an eventfd, an alarm, and the provider's file descriptor. That descriptor is
//! behind an epoll of its own, the *gate*, which a host thread can close without waking the proxy.
//!
//! A host thread closes the gate while it drives the engine, and opens it as it leaves. Otherwise
//! each reply would wake the proxy, which would take the thread's core for longer than a round trip
//! lasts. A tight loop of calls saves those system calls with a *lease*: the gate stays closed
//! until the alarm, which the loop keeps pushing back. `progress::pace` decides how long a lease
//! is.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use crate::progress::{BACKSTOP, Burst, CALLS_PER_SAMPLE, Pace, SHORTEST_TIMER, Sample};
use crate::sync::Mutex;

/// What the alarm is set for.
#[derive(Clone, Copy, Default, PartialEq)]
enum Alarm {
    #[default]
    Off,
    /// To post what a host thread has left queued.
    Flush,
    /// To end a lease.
    Lease,
    /// To make a pass anyway, in case the thread that closed the gate is stuck in a driver or on a
    /// lock.
    Backstop,
}

/// The part of the doorbell that is behind a lock. It changes only together with a system call.
#[derive(Default)]
struct State {
    /// When the gate opened. `None` while it is closed.
    opened: Option<Instant>,
    alarm: Alarm,
    pace: Pace,
    burst: Burst,
}

/// The flags are SeqCst because each side stores one and then loads another's. A host thread
/// queues work or leaves `waiters`, and then loads `armed`, `polling` or `leased`. The proxy stores
/// those, and then looks for work or loads `waiters`. So one of the two always sees the other.
pub struct Doorbell {
    event: EventFd,
    alarm: TimerFd,
    /// The gate, and the provider's file descriptor behind it.
    gate: OnceLock<(Epoll, BorrowedFd<'static>)>,
    state: Mutex<State>,
    /// How many host threads are driving the engine in a wait.
    waiters: AtomicU32,
    /// How many host calls have driven the engine. Racing threads may lose a count.
    calls: AtomicU32,
    /// Whether the provider has woken the proxy since the last `update_lease`. It is only a hint.
    has_arrival: AtomicBool,
    /// Whether a call has waited for another PE since `take_wait_for_peer`. It is only a hint too.
    has_awaited_peer: AtomicBool,
    /// Whether the alarm is set for a lease.
    leased: AtomicBool,
    /// Whether the proxy is polling and never blocks, so that host threads need not wake it.
    polling: AtomicBool,
    /// Whether the proxy is asleep, or about to be, and will not look for work soon unless it is
    /// told to.
    armed: AtomicBool,
}

impl Doorbell {
    pub fn new() -> std::io::Result<Self> {
        let event = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        let flags = TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK;
        let alarm = TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?;
        let (gate, state, waiters, calls, has_arrival, has_awaited_peer, leased, armed) =
            Default::default();
        // The proxy looks for work before it first blocks, so until then it counts as polling.
        let polling = AtomicBool::new(true);
        Ok(Self {
            event,
            alarm,
            gate,
            state,
            waiters,
            calls,
            has_arrival,
            has_awaited_peer,
            leased,
            polling,
            armed,
        })
    }

    /// Puts the provider's descriptor behind the gate, which starts closed.
    pub fn listen_to(&self, fd: BorrowedFd<'static>) -> std::io::Result<()> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        epoll.add(fd, EpollEvent::empty())?;
        assert!(self.gate.set((epoll, fd)).is_ok(), "an engine has one provider");
        Ok(())
    }

    #[inline]
    pub fn has_waiters(&self) -> bool {
        self.waiters.load(SeqCst) != 0
    }

    /// Whether a host thread has promised to drive the engine, and to hand it back.
    #[inline]
    pub fn is_host_driving(&self) -> bool {
        self.has_waiters() || self.leased.load(SeqCst)
    }

    pub fn is_lock_held(&self) -> bool {
        self.state.lock_unless_held().is_none()
    }

    pub fn calls(&self) -> u32 {
        self.calls.load(Relaxed)
    }

    pub fn set_armed(&self, armed: bool) {
        self.armed.store(armed, SeqCst);
    }

    pub fn set_polling(&self, polling: bool) {
        self.polling.store(polling, SeqCst);
    }

    #[inline]
    pub fn is_armed(&self) -> bool {
        self.armed.load(SeqCst)
    }

    /// Whether the proxy may be asleep on the gate.
    #[inline]
    pub fn has_listener(&self) -> bool {
        self.gate.get().is_some() && !self.polling.load(SeqCst)
    }

    /// Wakes the proxy now.
    #[cold]
    pub fn ring(&self) {
        let _guard = crate::sync::Uncancellable::new();
        // A full counter is the only failure, and then the doorbell is ringing already.
        let _ = self.event.write(1);
    }

    /// Makes sure that the proxy looks for work soon. Waking it at once would let it take the
    /// caller's core after each operation of a burst. `operations` gives the count of all
    /// operations so far, from which a burst is recognised.
    #[inline]
    pub fn ring_soon(&self, operations: impl FnOnce() -> u64) {
        if self.is_armed() && self.armed.swap(false, SeqCst) {
            self.set_flush_alarm(operations());
        }
    }

    #[cold]
    fn set_flush_alarm(&self, operations: u64) {
        let state = &mut *self.state.lock();
        if state.alarm != Alarm::Lease {
            // A long burst takes a lease. Otherwise each arrival would make the proxy post the
            // burst's half-empty messages, whose arrival would do the same to other PEs.
            let delay = state.burst.delay(Instant::now(), operations);
            let is_long = delay > SHORTEST_TIMER && self.has_listener();
            let alarm = if is_long { Alarm::Lease } else { Alarm::Flush };
            self.set_alarm(state, alarm, delay);
            self.move_gate(state);
        }
    }

    fn set_alarm(&self, state: &mut State, alarm: Alarm, after: Duration) {
        // The call fails only on invalid arguments.
        let _ = self.alarm.set(Expiration::OneShot(after.into()), TimerSetTimeFlags::empty());
        self.note_alarm(state, alarm);
    }

    fn note_alarm(&self, state: &mut State, alarm: Alarm) {
        state.alarm = alarm;
        self.leased.store(alarm == Alarm::Lease, SeqCst);
    }

    /// Sets the backstop in place of a sooner alarm. The caller takes on that alarm's work.
    fn set_backstop(&self, state: &mut State) {
        self.set_alarm(state, Alarm::Backstop, BACKSTOP);
        self.set_armed(true);
    }

    /// Closes the gate if a host thread is driving, and otherwise opens it. Returns whether one is.
    pub fn update_gate(&self) -> bool {
        self.move_gate(&mut self.state.lock())
    }

    fn move_gate(&self, state: &mut State) -> bool {
        let is_host_driving = self.is_host_driving();
        if let Some((epoll, fd)) = self.gate.get()
            && state.opened.is_some() == is_host_driving
        {
            match state.opened.take() {
                Some(opened) => state.pace.note_gap(opened.elapsed()),
                None => state.opened = Some(Instant::now()),
            }
            let events = if is_host_driving { EpollFlags::empty() } else { EpollFlags::EPOLLIN };
            // The call cannot fail, since the descriptor is open and in the set.
            let _ = epoll.modify(fd, &mut EpollEvent::new(events, 0));
        }
        is_host_driving
    }

    /// Notes that a host thread starts to drive the engine. If it `may_get_stuck`, the backstop is
    /// set.
    #[inline]
    pub fn enter(&self, may_get_stuck: bool) {
        self.waiters.fetch_add(1, SeqCst);
        if !self.leased.load(SeqCst) && self.has_listener() {
            self.close_gate(may_get_stuck);
        }
    }

    #[cold]
    fn close_gate(&self, may_get_stuck: bool) {
        let state = &mut *self.state.lock();
        self.move_gate(state);
        if may_get_stuck && matches!(state.alarm, Alarm::Off | Alarm::Flush) {
            self.set_backstop(state);
        }
    }

    /// Ends an `enter`. Returns whether that leaves the engine to a proxy that may be asleep.
    #[inline]
    pub fn leave(&self) -> bool {
        self.waiters.fetch_sub(1, SeqCst) == 1
            && !self.leased.load(SeqCst)
            && !self.polling.load(SeqCst)
    }

    #[inline]
    pub fn note_wait_for_peer(&self) {
        self.has_awaited_peer.store(true, Relaxed);
    }

    /// Whether a call has waited for another PE since this was last asked.
    pub fn take_wait_for_peer(&self) -> bool {
        self.has_awaited_peer.swap(false, Relaxed)
    }

    /// Counts a host call that has driven the engine. Enough of them in a tight loop earn a lease.
    #[inline]
    pub fn count_call(&self) {
        let calls = self.calls().wrapping_add(1);
        self.calls.store(calls, Relaxed);
        if calls.is_multiple_of(CALLS_PER_SAMPLE) && self.has_listener() {
            self.update_lease();
        }
    }

    fn update_lease(&self) {
        let Some(mut state) = self.state.try_lock() else { return };
        let sample = Sample {
            was_served: self.has_arrival.swap(false, Relaxed),
            has_awaited_peer: self.take_wait_for_peer(),
        };
        if let Some(lease) = state.pace.lease(Instant::now(), sample) {
            self.set_alarm(&mut state, Alarm::Lease, lease);
            self.move_gate(&mut state);
        }
    }

    /// Ends the caller's loop and any lease that it has, so that its `leave` hands the engine back.
    #[cold]
    pub fn end_lease(&self) {
        let state = &mut *self.state.lock();
        state.pace.end_loop();
        if state.alarm == Alarm::Lease {
            self.set_backstop(state);
        }
    }

    /// Sleeps until the doorbell or the alarm rings, or the time is up. If it `listens`, the
    /// provider can end the sleep too, while the gate is open. Returns whether it did.
    pub fn sleep(&self, listens: bool, limit: Option<Duration>) -> bool {
        let gate = self.gate.get().filter(|_| listens).map(|(epoll, _)| epoll.0.as_fd());
        let mut fds = [self.event.as_fd(), self.alarm.as_fd(), gate.unwrap_or(self.event.as_fd())]
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        // An interrupted sleep is only a short one.
        let _ = ppoll(&mut fds[..2 + usize::from(gate.is_some())], limit.map(Into::into), None);
        if fds[0].any() == Some(true) {
            let _ = self.event.read();
        }
        let has_arrival = gate.is_some() && fds[2].any() == Some(true);
        if has_arrival {
            self.has_arrival.store(true, Relaxed);
        }
        if fds[1].any() == Some(true) {
            let state = &mut *self.state.lock();
            // The read fails if a host thread has set the alarm again since.
            if nix::unistd::read(&self.alarm, &mut [0; 8]).is_ok() {
                self.note_alarm(state, Alarm::Off);
            }
        }
        has_arrival
    }
}
