//! Records this process. The layers above call these functions as things happen.
//!
//! A [`Call`] lasts for one of the program's calls, and the transfers and waits on its thread are
//! charged to it. Each thread has a `ledger` of its own, which `threads` finds. `caller` finds a C
//! call's site, `nvtx` tells Nsight of the call, and `snapshot` reads the ledgers at the end.

mod caller;
mod ledger;
mod nvtx;
mod snapshot;
mod threads;

use std::cell::Cell;
use std::ffi::CStr;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use symheap_base::{Need, Routine, clock};
use symheap_proxy::descriptor::{Op, Place};
use symheap_proxy::{Completed, Observer};

pub use self::ledger::{Origin, is_tracing, set_event_limit};
pub use self::nvtx::connect as connect_to_nvtx;
use self::threads::with_ledger;
use crate::data::{Awaited, Event, Piece, Profile};
use crate::site::Objects;

/// Whether calls are being recorded. Relaxed: it announces nothing.
static IS_ON: AtomicBool = AtomicBool::new(false);
static TIMER: Mutex<Timer> =
    Mutex::new(Timer { is_started: false, is_paused: false, since: None, elapsed: 0 });

thread_local! {
    static IN_CALL: Cell<bool> = const { Cell::new(false) };
}

/// Measures for how long the recording has been on.
struct Timer {
    is_started: bool,
    is_paused: bool,
    since: Option<u64>,
    elapsed: u64,
}

/// Returns the time for which the recording has been on.
fn change_timer(change: impl FnOnce(&mut Timer)) -> u64 {
    let (timer, now) = (&mut *TIMER.lock(), clock::now());
    change(timer);
    timer.elapsed += timer.since.map_or(0, |since| now - since);
    timer.since = (timer.is_started && !timer.is_paused).then_some(now);
    IS_ON.store(timer.since.is_some(), Relaxed);
    timer.elapsed
}

/// Starts recording. After a [`stop`] it adds to what was recorded before.
pub fn start() {
    change_timer(|timer| timer.is_started = true);
}

/// Leaves a part of the program out, or ends that part.
pub fn set_paused(is_paused: bool) {
    change_timer(|timer| timer.is_paused = is_paused);
}

/// Stops recording, and returns the profile and the trace of this PE, which is `me` of `npes`.
/// Calls that have yet to return count up to now.
pub fn stop(me: u32, npes: u32, objects: &Objects) -> (Profile, Vec<Piece>) {
    let elapsed = change_timer(|timer| timer.is_started = false);
    snapshot::take((me, npes), elapsed, objects)
}

#[inline(always)]
pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// One of the program's calls, which ends when this is dropped, on the same thread.
#[must_use]
pub struct Call(PhantomData<*const ()>);

impl Call {
    /// Begins a call from Rust. It is `None` if nothing is recorded, or if the thread is in a call
    /// already.
    #[inline(always)]
    #[track_caller]
    pub fn here(routine: impl Into<Routine>) -> Option<Self> {
        Self::new(routine, Origin::Source(Location::caller()))
    }

    #[inline(always)]
    pub fn new(routine: impl Into<Routine>, origin: Origin) -> Option<Self> {
        if is_on() { Self::begin(routine.into(), origin) } else { None }
    }

    /// Begins a call from C, in a function with this return address.
    ///
    /// # Safety
    /// If that function returns to the program, `frame` is null. Otherwise it is the function's
    /// frame, and its caller has a frame of a fixed size and returns to the program.
    pub unsafe fn from_c(routine: Routine, returns_to: usize, frame: *const usize) -> Option<Self> {
        if !is_on() || IN_CALL.get() {
            return None;
        }
        // SAFETY: the caller's promise.
        let find = |ledger: &mut ledger::Ledger| unsafe { ledger.callers.find(returns_to, frame) };
        let address = if frame.is_null() { Some(returns_to) } else { with_ledger(find).flatten() };
        Self::begin(routine, address.map_or(Origin::Unknown, Origin::Code))
    }

    #[cold]
    fn begin(routine: Routine, origin: Origin) -> Option<Self> {
        if IN_CALL.replace(true) {
            return None;
        }
        nvtx::push(routine);
        with_ledger(|ledger| ledger.begin(routine, origin));
        Some(Self(PhantomData))
    }

    /// Takes over this thread's call, which has been passed to `mem::forget`.
    pub fn resume() -> Self {
        Self(PhantomData)
    }
}

impl Drop for Call {
    #[cold]
    fn drop(&mut self) {
        with_ledger(|ledger| ledger.end(clock::now()));
        nvtx::pop();
        IN_CALL.set(false);
    }
}

/// Runs a very short call from Rust. It costs one test when nothing is recorded, where a [`Call`]
/// costs another at its end.
#[inline(always)]
#[track_caller]
pub fn around(routine: &'static CStr, call: impl Fn() + Copy) {
    #[cold]
    #[inline(never)]
    #[track_caller]
    fn recorded(routine: &'static CStr, call: impl Fn()) {
        let _call = Call::here(routine);
        call();
    }
    if is_on() { recorded(routine, call) } else { call() }
}

/// Adds a collective's bytes to this thread's call.
#[inline]
pub fn add_bytes(bytes: usize) {
    if is_on() {
        with_ledger(|ledger| ledger.add_bytes(bytes));
    }
}

/// Adds a put, a get or an atomic to this thread's call.
#[inline]
pub fn transfer(pe: u32, place: Place, len: usize, writes: bool) {
    if is_on() {
        with_ledger(|ledger| ledger.transfer(pe, len, written_word(place, len, writes)));
    }
}

/// How `Words` numbers the word at a place.
fn word_at(place: Place) -> u64 {
    u64::from(place.space) << 48 | place.offset
}

/// The word that an operation writes, if it is one that a PE could wait for.
fn written_word(place: Place, len: usize, writes: bool) -> Option<u64> {
    (writes && len <= size_of::<u64>()).then(|| word_at(place))
}

/// A yield or a sleep in a wait of this thread's call. When it is dropped, the time since the
/// wait's previous pause counts as waiting.
#[must_use]
pub struct Pause {
    /// Whether the wait has yet to be asked what it needs, for [`waits_for`].
    pub is_first: bool,
}

impl Pause {
    /// `is_new` says that the call has got past its previous wait.
    #[inline]
    pub fn begin(is_new: bool) -> Option<Self> {
        let begin = || with_ledger(|ledger| ledger.pause(is_new)).flatten();
        is_on().then(begin)?.map(|is_first| Self { is_first })
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        with_ledger(|ledger| ledger.end_pause(clock::now()));
    }
}

/// Says what this thread's wait is for. `place` finds the symmetric word at an address.
pub fn waits_for(need: &Need, place: impl FnOnce(usize) -> Option<Place>) {
    if !is_on() {
        return;
    }
    let awaited = match need {
        Need::Word(word) => place(word.address).map(word_at).map_or(Awaited::Store, Awaited::Word),
        Need::Lock { ahead: Some(pe), .. } => Awaited::Pe(*pe),
        Need::Exchange(exchange) => Awaited::Pe(exchange.awaited),
        Need::Transfers => Awaited::Transfers,
        Need::Kernels | Need::Queued | Need::Driver => Awaited::Kernels,
        _ => Awaited::Other,
    };
    with_ledger(|ledger| ledger.set_awaited(awaited));
}

/// Records what the engine does.
pub struct EngineObserver;

impl Observer for EngineObserver {
    /// A profile only counts entries, so its passes read no clock.
    fn now(&self) -> u64 {
        if is_tracing() { clock::now() } else { 0 }
    }

    fn entry(&self, entry: Completed) {
        let Completed { op, pe, place, len, absent, seen, completed } = entry;
        let (name, is_transfer) = match op {
            Op::Put => (c"kernel put", true),
            Op::Get | Op::GetSignal => (c"kernel get", true),
            Op::Atomic => (c"kernel atomic", true),
            Op::FetchAtomic => (c"kernel fetching atomic", true),
            Op::Fence => (c"kernel fence", false),
            _ => (c"kernel's request", false),
        };
        let event = Event {
            start: absent,
            end: completed,
            bytes: if is_transfer { len as u64 } else { 0 },
            waiting: seen - absent,
            target: is_transfer.then_some(pe),
            ..Event::default()
        };
        let word = written_word(place, len, !matches!(op, Op::Get | Op::GetSignal));
        if is_on() {
            with_ledger(|ledger| ledger.add_entry(name.into(), event, word));
        }
    }

    fn sleep(&self, sleep: &mut dyn FnMut() -> bool) -> bool {
        // The proxy starts before the recording, and its first sleep may last for the whole job.
        if !is_tracing() || TIMER.lock().is_paused {
            return sleep();
        }
        with_ledger(|ledger| ledger.begin(c"sleep".into(), Origin::Proxy));
        let result = sleep();
        with_ledger(|ledger| ledger.end(clock::now()));
        result
    }
}
