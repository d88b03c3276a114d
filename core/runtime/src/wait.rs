//! The one loop in which a host thread waits for another PE, the engine or a GPU's job.
//!
//! Code that waits for those is a future, which makes it a resumable state machine: one thread can
//! advance many PEs in turn. No executor or waker is involved. `block_on` polls the future, drives
//! the engine between polls, and backs off while nothing moves. A wait that lasts registers itself
//! in this PE's table of waits, where the hang monitor finds it.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{self, Poll, Waker};
use std::time::{Duration, Instant};

use symheap_base::{LASTING, Need, Routine, WaitId, binding};
use symheap_memory::Spaces;
use symheap_profile::record::{self, Pause};
use symheap_proxy::Engine;
use symheap_proxy::stack::with_stack_for;

use crate::transport::Transport;

/// Polls before the first yield: a few microseconds' worth. A PE without a core of its own has
/// none.
const SPINS: u32 = 256;
/// How many of `SPINS` a poll uses up if it also makes a pass of the engine. The spinning then
/// lasts about one round trip.
const SPINS_PER_PASS: u32 = 3;
/// How long a wait yields before it starts to sleep.
const YIELDING: Duration = Duration::from_millis(2);
/// A wait that has been idle for this long is not part of a tight loop.
const SLOW: Duration = Duration::from_micros(200);
/// A yield that takes this long has lost the core to a thread that computes.
const TIME_SLICE: Duration = Duration::from_micros(500);
/// Each sleep lasts the wait's age divided by this, and at most `LONGEST_SLEEP`.
const SLEEP_SHARE: u32 = 32;
const LONGEST_SLEEP: Duration = Duration::from_millis(2);
/// A wait that keeps serving other PEs never yields, so it checks its age after this many passes.
const BUSY_PASSES: u32 = 1024;
/// How often a wait that lasts lets a binding's language run its signal handlers.
const SIGNAL_CHECK: Duration = Duration::from_millis(50);
/// The query with which a profile asks what a wait needs. It names no entry in the table of waits.
const PROFILE_QUERY: (WaitId, u64) = (WaitId::MAX, 0);

/// The state of a call that may block.
///
/// A future that uses one is polled to its end, so it may lend its own memory to an operation that
/// it awaits. `allow_cancellation` and `give_up_when` are exceptions that lend none, and a binding's
/// interruption halts the engine first.
pub struct Waiter<'a> {
    pub transport: &'a Transport,
    pub(crate) routine: Routine,
    /// Set whenever the call gets past a wait, so that its next wait starts a new backoff.
    advanced: Cell<bool>,
    /// A query from the hang monitor, which the next failed check answers.
    query: Cell<Option<(WaitId, u64)>>,
    is_cancellable: Cell<bool>,
    has_lasted: Cell<bool>,
    /// Set from the call's first `flush` or pause, while it spins and yields.
    is_driving: Cell<bool>,
    /// Whether the call has waited for anything but this PE's own transfers.
    awaits_peer: Cell<bool>,
    is_moving_data: Cell<bool>,
}

impl<'a> Waiter<'a> {
    #[inline]
    pub(crate) fn new(transport: &'a Transport, routine: Routine) -> Self {
        let (advanced, query, is_cancellable, has_lasted, is_driving, awaits_peer, is_moving_data) =
            Default::default();
        Self {
            transport,
            routine,
            advanced,
            query,
            is_cancellable,
            has_lasted,
            is_driving,
            awaits_peer,
            is_moving_data,
        }
    }

    #[inline(always)]
    pub fn spaces(&self) -> &'a Spaces {
        self.transport.spaces()
    }

    #[inline(always)]
    pub fn engine(&self) -> &'a Engine {
        self.transport.engine()
    }

    /// Lets `pthread_cancel` end the thread once the wait has lasted. It is only for a call that
    /// leaves nothing half done. A collective would, and so would a place in a lock's queue.
    #[inline]
    pub(crate) fn allow_cancellation(&self) {
        self.is_cancellable.set(true);
    }

    /// Says that the call is a collective whose members have begun to move its data. If another
    /// thread takes the core then, that is probably a member with the same work. Leaving the engine
    /// to the proxy would only have each message interrupt that member.
    #[inline]
    pub(crate) fn note_moving_data(&self) {
        self.is_moving_data.set(true);
    }

    /// Posts what the call has queued, ahead of a wait. The engine stays with this thread between
    /// the two, which saves the system calls that hand it to the proxy and take it back.
    #[inline]
    pub(crate) fn flush(&self) {
        self.start_driving();
        self.engine().flush();
    }

    #[inline]
    fn start_driving(&self) {
        if !self.is_driving.get() && self.engine().needs_progress() {
            self.is_driving.set(true);
            self.engine().start_driving();
        }
    }

    #[inline]
    fn stop_driving(&self, ends_loop: bool) {
        if self.is_driving.take() {
            if self.awaits_peer.get() {
                self.engine().note_wait_for_peer();
            }
            self.engine().stop_driving(ends_loop);
        }
    }

    /// Whether the current wait has lasted long enough to be in the table of waits.
    #[inline]
    pub(crate) fn has_lasted(&self) -> bool {
        self.has_lasted.get() && !self.has_advanced()
    }

    /// Whether the call has got past a wait since it last paused.
    #[inline]
    pub(crate) fn has_advanced(&self) -> bool {
        self.advanced.get()
    }

    /// Restores what `has_advanced` gave, after waits that were only interruptions of a longer one.
    /// That one then keeps its age, and its place in the table of waits.
    pub(crate) fn set_advanced(&self, has_advanced: bool) {
        self.advanced.set(has_advanced);
    }

    pub(crate) fn set_lasted(&self, has_lasted: bool) {
        self.has_lasted.set(has_lasted);
    }

    /// Waits for another PE, until `check` returns something. `need` describes the wait, if it
    /// lasts.
    #[inline]
    pub fn until_about<T>(
        &self,
        check: impl FnMut() -> Option<T>,
        need: impl Fn() -> Need,
    ) -> impl Future<Output = T> {
        self.awaits_peer.set(true);
        self.wait(check, need)
    }

    #[inline]
    fn wait<T>(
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
            let need = need();
            record::waits_for(&need, |word| Some(self.spaces().find(word, 1).ok()?.place()));
            if (id, query) != PROFILE_QUERY {
                self.transport.job().waits().answer(id, query, need);
            }
        }
    }

    /// Waits for this PE's own transfers, until `check` returns something.
    #[inline]
    pub fn until_some<T>(&self, check: impl FnMut() -> Option<T>) -> impl Future<Output = T> {
        self.wait(check, || Need::Transfers)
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

impl Drop for Waiter<'_> {
    /// The engine is still this thread's only if the call is unwinding.
    #[inline]
    fn drop(&mut self) {
        self.stop_driving(true);
    }
}

/// What a wait does between its polls: first it spins, then it yields, and then it sleeps.
#[derive(Default)]
struct Backoff {
    /// Set while the engine is left to the proxy.
    is_resting: bool,
    /// Whether the wait has been idle for too long to be part of a tight loop.
    is_slow: bool,
    /// Whether another thread has taken the waiting thread's core. The engine is then left to the
    /// proxy, which answers other PEs sooner than this thread could.
    has_lost_core: bool,
    spins: u32,
    /// When the yielding began. Short waits never read the clock.
    since: Option<Instant>,
    /// Passes in which the engine moved.
    passes: u32,
    /// When the call was first found not to have advanced. Serving others does not reset it.
    stuck_since: Option<Instant>,
    /// Its entry in the table of waits, and the latest query that it has been given.
    registration: Option<(WaitId, u64)>,
    checked_signals_at: Option<Instant>,
}

impl Backoff {
    #[inline]
    fn pause(&mut self, waiter: &Waiter) {
        let engine = waiter.engine();
        if !self.is_resting {
            waiter.start_driving();
        }
        let advanced = waiter.advanced.take();
        if advanced {
            self.deregister(waiter);
            self.has_lost_core &= !waiter.is_moving_data.get();
        }
        if engine.drive() | advanced {
            self.passes = self.passes.wrapping_add(1);
            if self.passes.is_multiple_of(BUSY_PASSES) && !advanced {
                self.register(waiter, Instant::now());
            }
            self.restart();
        } else if self.spins < SPINS && has_own_core(waiter.transport) {
            if engine.needs_progress() {
                self.spins += SPINS_PER_PASS;
            } else {
                self.spins += 1;
                std::hint::spin_loop();
            }
        } else {
            self.yield_or_sleep(waiter);
        }
    }

    #[inline]
    fn restart(&mut self) {
        (self.spins, self.since, self.is_resting) = (0, None, self.has_lost_core);
    }

    /// Leaves the engine to the proxy.
    #[inline]
    fn rest(&mut self, waiter: &Waiter) {
        self.is_resting = true;
        waiter.stop_driving(self.is_slow);
    }

    #[inline]
    fn deregister(&mut self, waiter: &Waiter) {
        self.stuck_since = None;
        if let Some((id, _)) = self.registration.take() {
            waiter.query.set(None);
            waiter.set_lasted(false);
            waiter.transport.job().waits().end(id);
        }
    }

    /// Enters the wait in the table once it has lasted, and passes on the hang monitor's queries.
    #[cold]
    fn register(&mut self, waiter: &Waiter, now: Instant) {
        if now - *self.stuck_since.get_or_insert(now) < LASTING {
            return;
        }
        let waits = waiter.transport.job().waits();
        let (id, latest) =
            self.registration.get_or_insert_with(|| (waits.begin(waiter.routine), 0));
        waiter.set_lasted(true);
        if waiter.is_cancellable.get() {
            waits.test_cancel(*id);
        }
        let query = waits.query();
        if std::mem::replace(latest, query) != query {
            waiter.query.set(Some((*id, query)));
        }
        if self.checked_signals_at.is_none_or(|then| now - then >= SIGNAL_CHECK) {
            self.checked_signals_at = Some(now);
            if binding::is_interrupted() {
                self.interrupt(waiter);
            }
        }
    }

    /// Ends a bound call in the middle of its wait.
    fn interrupt(&mut self, waiter: &Waiter) -> ! {
        self.deregister(waiter);
        if !waiter.is_cancellable.get() {
            let routine = binding::routine().unwrap_or(waiter.routine);
            binding::note_breakage(format!("{routine} was interrupted"));
            // The call may have lent its memory to operations that are still under way.
            if !waiter.engine().halt() {
                let report =
                    format!("symheap: PE {}: {routine} was interrupted", waiter.transport.me());
                waiter.transport.job().fail(report);
            }
        }
        binding::unwind(None, "a signal has interrupted the call".into())
    }

    #[cold]
    fn yield_or_sleep(&mut self, waiter: &Waiter) {
        let (now, pause) = (Instant::now(), Pause::begin(self.stuck_since.is_none()));
        self.register(waiter, now);
        if pause.as_ref().is_some_and(|pause| pause.is_first) {
            // The next check must come before any yield, which may outlast the wait.
            return waiter.query.set(waiter.query.get().or(Some(PROFILE_QUERY)));
        }
        let age = now - *self.since.get_or_insert(now);
        let engine = waiter.engine();
        self.is_slow |= age >= SLOW;
        if age >= YIELDING {
            waiter.transport.job().exit_if_over();
        }
        if age < YIELDING || engine.needs_host_to_poll() && !self.has_lost_core {
            std::thread::yield_now();
            let away = now.elapsed();
            if has_own_core(waiter.transport) {
                waiter.transport.placement().note_yield(now, away);
            }
            if away >= TIME_SLICE && !waiter.is_moving_data.get() {
                (self.has_lost_core, self.is_slow) = (true, true);
                self.rest(waiter);
            }
        } else {
            self.rest(waiter);
            if engine.sleep((age / SLEEP_SHARE).min(LONGEST_SLEEP)) {
                (self.since, self.is_resting) = (None, self.has_lost_core);
            }
        }
    }
}

/// A wait may spin only if its PE has a core to itself, which no kernel or proxy may want.
#[inline]
fn has_own_core(transport: &Transport) -> bool {
    !transport.placement().is_crowded() && !transport.engine().has_rings()
}

/// Runs `body` to its end on this thread, on a larger stack if its future needs one.
#[inline]
pub(crate) fn block_on<T>(
    transport: &Transport,
    routine: Routine,
    body: impl AsyncFnOnce(&Waiter) -> T,
) -> T {
    let waiter = Waiter::new(transport, routine);
    with_stack_for(body, |body| body(&waiter), |body| poll_to_end(transport, routine, body))
}

#[inline]
fn poll_to_end<T>(
    transport: &Transport,
    routine: Routine,
    body: impl AsyncFnOnce(&Waiter) -> T,
) -> T {
    let waiter = Waiter::new(transport, routine);
    let mut body = pin!(body(&waiter));
    let mut backoff = Backoff::default();
    let result = loop {
        match body.as_mut().poll(&mut task::Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => break result,
            Poll::Pending => backoff.pause(&waiter),
        }
    };
    backoff.deregister(&waiter);
    // A call that never had to wait may still have packed something that a peer waits for.
    transport.engine().flush();
    backoff.rest(&waiter);
    result
}
