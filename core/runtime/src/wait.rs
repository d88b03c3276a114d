//! The one loop that every host wait runs.
//!
//! Whatever can block is an `async fn`, which makes it a resumable state machine: one thread can
//! step many PEs. No executor or waker is involved. `Pe::block_on` polls it, drives the engine
//! between polls, and backs off while nothing moves. A wait that lasts shows itself to the watchdog.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{self, Poll, Waker};
use std::time::{Duration, Instant};

use symheap_proxy::Driving;
use symheap_proxy::stack::with_stack_for;

use crate::pe::Pe;
use crate::routine::Routine;
use crate::watch::{LASTING, Need, WaitId};

/// Polls before the first yield: a few microseconds' worth. A PE without a core of its own has none.
const SPINS: u32 = 256;
/// What a poll that drives the engine counts as, so that the spinning covers a round trip.
const SPINS_PER_PASS: u32 = 3;
/// How long a wait yields before it starts to sleep.
const YIELDING: Duration = Duration::from_millis(2);
/// A wait that has been idle for this long is not part of a tight loop.
const UNHURRIED: Duration = Duration::from_micros(200);
/// A yield that takes this long has lost the core to a thread that computes.
const TIME_SLICE: Duration = Duration::from_micros(500);
/// A wait sleeps for this share of its age, up to a limit.
const SLEEP_SHARE: u32 = 32;
const LONGEST_SLEEP: Duration = Duration::from_millis(2);
/// A wait that keeps serving other PEs never gives way, so it checks its age after this many passes.
const BUSY_PASSES: u32 = 1024;

/// One blocking call in progress.
pub struct Call<'a> {
    pub pe: &'a Pe,
    pub(crate) routine: Routine,
    /// Set whenever the call gets past a wait, so that its next starts fresh.
    advanced: Cell<bool>,
    /// The watchdog's query, which the next failed check answers.
    query: Cell<Option<(WaitId, u64)>>,
    is_cancellable: Cell<bool>,
}

impl<'a> Call<'a> {
    #[inline]
    pub fn new(pe: &'a Pe, routine: Routine) -> Self {
        let (advanced, query, is_cancellable) = Default::default();
        Self { pe, routine, advanced, query, is_cancellable }
    }

    /// Lets `pthread_cancel` end the thread once the wait has lasted. It is for a call that leaves
    /// nothing half done, as a collective or a place in a lock's queue would be.
    #[inline]
    pub(crate) fn allow_cancellation(&self) {
        self.is_cancellable.set(true);
    }

    /// Waits until `check` returns something. `need` is called only if the wait lasts.
    #[inline]
    pub fn until_about<T>(
        &self,
        mut check: impl FnMut() -> Option<T>,
        need: impl Fn() -> Need,
    ) -> impl Future<Output = T> {
        poll_fn(move |_| {
            let found = check();
            if found.is_some() {
                self.advanced.set(true);
            } else if self.query.get().is_some() {
                self.answer(&need);
            }
            found.map_or(Poll::Pending, Poll::Ready)
        })
    }

    #[cold]
    fn answer(&self, need: &dyn Fn() -> Need) {
        if let Some((id, query)) = self.query.take().filter(|_| !self.advanced.get()) {
            self.pe.home.job.waits().answer(id, query, need());
        }
    }

    /// Waits for this PE's own transfers, until `check` returns something.
    #[inline]
    pub fn until_some<T>(&self, check: impl FnMut() -> Option<T>) -> impl Future<Output = T> {
        self.until_about(check, || Need::Transfers)
    }

    #[inline]
    pub fn until(&self, mut check: impl FnMut() -> bool) -> impl Future<Output = ()> {
        self.until_some(move || check().then_some(()))
    }

    /// Runs `work`, but abandons it as soon as `hopeless` says so. Returns whether it finished.
    pub(crate) async fn give_up_when(
        &self,
        work: impl Future<Output = ()>,
        hopeless: impl Fn() -> bool,
    ) -> bool {
        let mut work = pin!(work);
        poll_fn(|context| match work.as_mut().poll(context) {
            Poll::Pending if hopeless() => Poll::Ready(false),
            poll => poll.map(|()| true),
        })
        .await
    }
}

/// Spin, yield, sleep.
#[derive(Default)]
struct Backoff<'a> {
    /// Held while the wait spins and yields.
    driving: Option<Driving<'a>>,
    /// Set while the engine is left to the proxy.
    is_resting: bool,
    is_unhurried: bool,
    /// Whether it has lost its core. From then on the proxy answers other PEs sooner than it would.
    is_displaced: bool,
    spins: u32,
    /// When the yielding began. Short waits never read the clock.
    since: Option<Instant>,
    /// Passes in which the engine moved.
    passes: u32,
    /// When the call was first found not to have advanced. Serving others does not reset it.
    stuck_since: Option<Instant>,
    /// Its entry with the watchdog, and the latest query that it has been given.
    shown: Option<(WaitId, u64)>,
}

impl<'a> Backoff<'a> {
    #[inline]
    fn step(&mut self, call: &Call<'a>) {
        let engine = &call.pe.engine;
        if self.driving.is_none() && !self.is_resting && engine.has_duties() {
            self.driving = Some(engine.start_driving());
        }
        let advanced = call.advanced.take();
        if advanced {
            self.withdraw(call);
        }
        if engine.drive() | advanced {
            self.passes = self.passes.wrapping_add(1);
            if self.passes.is_multiple_of(BUSY_PASSES) && !advanced {
                self.show(call, Instant::now());
            }
            self.restart();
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
    fn restart(&mut self) {
        (self.spins, self.since, self.is_resting) = (0, None, self.is_displaced);
    }

    /// Leaves the engine to the proxy.
    #[inline]
    fn rest(&mut self) {
        self.is_resting = true;
        match self.driving.take() {
            Some(driving) if self.is_unhurried => driving.end_loop(),
            Some(driving) => driving.end_call(),
            None => {}
        }
    }

    #[inline]
    fn withdraw(&mut self, call: &Call) {
        self.stuck_since = None;
        if let Some((id, _)) = self.shown.take() {
            call.query.set(None);
            call.pe.home.job.waits().end(id);
        }
    }

    /// Enters the wait with the watchdog once it has lasted, and passes on its queries.
    #[cold]
    fn show(&mut self, call: &Call, now: Instant) {
        if now - *self.stuck_since.get_or_insert(now) < LASTING {
            return;
        }
        let waits = call.pe.home.job.waits();
        let (id, latest) = self.shown.get_or_insert_with(|| (waits.begin(call.routine), 0));
        if call.is_cancellable.get() {
            waits.test_cancel(*id);
        }
        let query = waits.query();
        if std::mem::replace(latest, query) != query {
            call.query.set(Some((*id, query)));
        }
    }

    #[cold]
    fn give_way(&mut self, call: &Call) {
        let now = Instant::now();
        self.show(call, now);
        let age = now - *self.since.get_or_insert(now);
        let Pe { engine, home, .. } = call.pe;
        self.is_unhurried |= age >= UNHURRIED;
        if age >= YIELDING {
            home.job.exit_if_over();
        }
        if age < YIELDING || engine.needs_host_to_poll() && !self.is_displaced {
            std::thread::yield_now();
            let away = now.elapsed();
            if call.pe.has_own_core() {
                call.pe.placement.note_yield(now, away);
            }
            if away >= TIME_SLICE {
                (self.is_displaced, self.is_unhurried) = (true, true);
                self.rest();
            }
        } else {
            self.rest();
            if engine.doze((age / SLEEP_SHARE).min(LONGEST_SLEEP)) {
                (self.since, self.is_resting) = (None, self.is_displaced);
            }
        }
    }
}

impl Pe {
    /// Not if PEs outnumber cores, or if kernels and the proxy may want one.
    #[inline]
    fn has_own_core(&self) -> bool {
        !self.placement.is_crowded() && !self.engine.has_rings()
    }

    /// Runs `body` to its end on this thread.
    #[inline]
    pub fn block_on<T>(&self, routine: Routine, body: impl AsyncFnOnce(&Call) -> T) -> T {
        let call = Call::new(self, routine);
        with_stack_for(body, |body| body(&call), |body| self.poll_to_end(routine, body))
    }

    #[inline]
    fn poll_to_end<T>(&self, routine: Routine, body: impl AsyncFnOnce(&Call) -> T) -> T {
        let call = Call::new(self, routine);
        let mut body = pin!(body(&call));
        let mut backoff = Backoff::default();
        let result = loop {
            match body.as_mut().poll(&mut task::Context::from_waker(Waker::noop())) {
                Poll::Ready(result) => break result,
                Poll::Pending => backoff.step(&call),
            }
        };
        backoff.withdraw(&call);
        // A call that never had to wait may still have packed something that a peer waits for.
        self.engine.flush();
        backoff.rest();
        result
    }
}
