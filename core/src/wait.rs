//! The one loop that every host wait runs.
//!
//! Whatever can block is an `async fn`, which makes it a resumable state machine: one thread can
//! step many PEs. No executor or waker is involved. `Pe::block_on` polls it, drives the engine
//! between polls, and backs off while nothing moves.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{self, Poll, Waker};
use std::time::{Duration, Instant};

use crate::pe::Pe;
use crate::placement::yield_alone;
use crate::routine::Routine;

/// Polls before the first yield: a few microseconds' worth. A PE without a core of its own has none.
const SPINS: u32 = 256;
/// What a poll that drives the engine counts as, so that the spinning covers a round trip.
const SPINS_PER_PASS: u32 = 3;
/// How long a wait yields before it starts to sleep.
const YIELDING: Duration = Duration::from_millis(2);
/// It then sleeps for this share of its age, up to a limit.
const SLEEP_SHARE: u32 = 32;
const LONGEST_SLEEP: Duration = Duration::from_millis(2);
/// The age at which a wait is put down to a PE that has left.
const STRANDED_AFTER: Duration = Duration::from_secs(1);

/// One blocking call in progress.
pub struct Call<'a> {
    pub pe: &'a Pe,
    routine: Routine,
    /// Set whenever the call gets past a wait, so that its next starts fresh.
    advanced: AtomicBool,
    needs_every_pe: AtomicBool,
}

impl<'a> Call<'a> {
    #[inline]
    pub fn new(pe: &'a Pe, routine: Routine) -> Self {
        Self {
            pe,
            routine,
            advanced: AtomicBool::new(false),
            needs_every_pe: AtomicBool::new(false),
        }
    }

    /// Waits until `check` returns something.
    #[inline]
    pub fn until_some<T>(&self, mut check: impl FnMut() -> Option<T>) -> impl Future<Output = T> {
        poll_fn(move |_| {
            check()
                .inspect(|_| self.advanced.store(true, Relaxed))
                .map_or(Poll::Pending, Poll::Ready)
        })
    }

    #[inline]
    pub fn until(&self, mut check: impl FnMut() -> bool) -> impl Future<Output = ()> {
        self.until_some(move || check().then_some(()))
    }

    /// Runs `work`, but abandons it as soon as `hopeless` says so.
    pub(crate) async fn give_up_when(
        &self,
        work: impl Future<Output = ()>,
        hopeless: impl Fn() -> bool,
    ) {
        let mut work = pin!(work);
        poll_fn(|context| if hopeless() { Poll::Ready(()) } else { work.as_mut().poll(context) })
            .await;
    }

    #[inline]
    pub(crate) fn set_needs_every_pe(&self, needs: bool) {
        self.needs_every_pe.store(needs, Relaxed);
    }
}

/// Spin, yield, sleep.
#[derive(Default)]
struct Backoff {
    spins: u32,
    /// When the yielding began. Short waits never read the clock.
    since: Option<Instant>,
    /// The PEs that had left before the latest poll.
    departures: u32,
    /// How many had left when this wait was reported as stranded, or 0.
    reported: u32,
}

impl Backoff {
    #[inline]
    fn step(&mut self, call: &Call) {
        let engine = &call.pe.engine;
        let advanced = call.advanced.load(Relaxed);
        if advanced {
            call.advanced.store(false, Relaxed);
            self.withdraw_report(call);
        }
        if engine.drive() | advanced {
            (self.spins, self.since) = (0, None);
        } else if self.spins < SPINS && call.pe.has_own_core() {
            if engine.has_duties() {
                self.spins += SPINS_PER_PASS;
            } else {
                self.spins += 1;
                std::hint::spin_loop();
            }
        } else {
            self.give_way(call);
        }
    }

    #[inline]
    fn withdraw_report(&mut self, call: &Call) {
        if std::mem::take(&mut self.reported) != 0 {
            call.pe.home.job.set_stranded(None);
        }
    }

    #[cold]
    fn give_way(&mut self, call: &Call) {
        let now = Instant::now();
        let age = now - *self.since.get_or_insert(now);
        if age < YIELDING {
            return if call.pe.has_own_core() {
                yield_alone(now)
            } else {
                std::thread::yield_now()
            };
        }
        let job = &call.pe.home.job;
        job.exit_if_over();
        if age > STRANDED_AFTER && self.reported != self.departures {
            self.reported = self.departures;
            let doomed = call.needs_every_pe.load(Relaxed);
            job.set_stranded(Some((&call.routine.to_string(), doomed, self.departures)));
        }
        self.departures = job.departures();
        if call.pe.engine.doze((age / SLEEP_SHARE).min(LONGEST_SLEEP)) {
            self.since = None;
        }
    }
}

impl Pe {
    /// Not if PEs outnumber cores, or if kernels and the proxy may want one.
    #[inline]
    fn has_own_core(&self) -> bool {
        !self.crowded && !self.engine.has_rings()
    }

    /// Runs `body` to its end on this thread.
    #[inline]
    pub fn block_on<T>(&self, routine: Routine, body: impl AsyncFnOnce(&Call) -> T) -> T {
        let call = Call::new(self, routine);
        let mut body = pin!(body(&call));
        let mut backoff = Backoff::default();
        let result = loop {
            match body.as_mut().poll(&mut task::Context::from_waker(Waker::noop())) {
                Poll::Ready(result) => break result,
                Poll::Pending => backoff.step(&call),
            }
        };
        backoff.withdraw_report(&call);
        // A call that never had to wait may still have packed something that a peer waits for.
        self.engine.flush();
        result
    }
}
