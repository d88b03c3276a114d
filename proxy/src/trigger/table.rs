//! All of a PE's triggers: takes them from the threads that arm them, and issues those that fire.

use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::counters::{ArmedCounter, Counters};
use super::operation::Trigger;
use crate::gpu::PendingJob;
use crate::routes::Routes;
use crate::sync::{AtomicU64, Mutex, fence};

/// The most triggers that a PE has armed at once.
pub const MAX_TRIGGERS: u64 = 1 << 20;

#[derive(Default)]
struct State {
    counters: Counters,
    /// The triggers that have fired, in that order. The first may be partly issued.
    fired: VecDeque<Trigger>,
    job: PendingJob,
}

#[derive(Default)]
pub struct Triggers {
    /// Newly armed triggers. They have their own lock, so that arming never waits for a long sweep.
    arrivals: Mutex<Vec<Trigger>>,
    state: Mutex<State>,
    /// Counts of triggers: armed, taken from `arrivals`, issued in full, and cancelled.
    armed: AtomicU64,
    admitted: AtomicU64,
    issued: AtomicU64,
    cancelled: AtomicU64,
    /// Counts the calls of `request_sweep`.
    requested: AtomicU64,
    /// Whatever was due at the request with this number has been issued.
    swept: AtomicU64,
}

impl Triggers {
    /// How many are armed, or fired and not yet issued.
    #[inline]
    pub fn pending(&self) -> u64 {
        // Acquire pairs with the release in `sweep`, so a quiet that sees none finds their
        // requests.
        let ended = self.issued.load(Acquire) + self.cancelled.load(Acquire);
        self.armed.load(Relaxed) - ended
    }

    pub fn issued(&self) -> u64 {
        self.issued.load(Acquire)
    }

    /// Returns false if `MAX_TRIGGERS` are pending.
    pub(crate) fn arm(&self, trigger: Trigger) -> bool {
        assert!(trigger.counter.is_word() && trigger.counter.len() == size_of::<u64>());
        let mut arrivals = self.arrivals.lock();
        let has_room = self.pending() < MAX_TRIGGERS;
        if has_room {
            arrivals.push(trigger);
            self.armed.fetch_add(1, Relaxed);
        }
        drop(arrivals);
        // Pairs with the fence in `need_polling`: either the proxy sees this trigger, or the caller
        // sees that the proxy is asleep.
        fence(SeqCst);
        has_room
    }

    /// Whether any trigger is pending. The proxy asks after it has armed the doorbell.
    pub(crate) fn need_polling(&self) -> bool {
        // Pairs with the fence in `arm`.
        fence(SeqCst);
        self.pending() != 0
    }

    /// Asks for every counter to be read again. Drive the engine until `has_swept` is true of the
    /// result.
    pub fn request_sweep(&self) -> u64 {
        // Release pairs with the acquire in `sweep`, which then sees the counters as the caller
        // has.
        self.requested.fetch_add(1, Release) + 1
    }

    /// Whether the triggers that were due at that request have been issued.
    pub fn has_swept(&self, request: u64) -> bool {
        // Acquire pairs with the release at the end of `sweep`.
        self.swept.load(Acquire) >= request || self.pending() == 0
    }

    /// Disarms the triggers that match, on the counter at that address or on all, and says how
    /// many.
    pub fn cancel(&self, counter: Option<usize>, matches: impl Fn(&Trigger) -> bool) -> u64 {
        let state = &mut *self.state.lock();
        self.admit(state);
        let count = state.counters.remove(counter, matches);
        // Release pairs with the acquire in `pending`, which then sees them counted as armed.
        self.cancelled.fetch_add(count, Release);
        count
    }

    /// Up to `most` of the counters that have matching triggers armed.
    pub fn armed_counters(
        &self,
        most: usize,
        matches: impl Fn(&Trigger) -> bool,
    ) -> Vec<ArmedCounter> {
        if self.pending() == 0 {
            return Vec::new();
        }
        let state = &mut *self.state.lock();
        self.admit(state);
        state.counters.armed(&matches).take(most).collect()
    }

    /// How many matching triggers are armed.
    pub fn count(&self, matches: impl Fn(&Trigger) -> bool) -> u64 {
        self.armed_counters(usize::MAX, matches).iter().map(|counter| counter.triggers as u64).sum()
    }

    /// Moves the newly armed triggers to their counters. Returns whether there were any.
    fn admit(&self, state: &mut State) -> bool {
        // Relaxed: `admitted` changes only under the state's lock, and the arrivals have their own.
        let has_arrivals = self.admitted.load(Relaxed) != self.armed.load(Relaxed);
        if has_arrivals {
            let mut arrivals = self.arrivals.lock();
            self.admitted.fetch_add(arrivals.len() as u64, Relaxed);
            arrivals.drain(..).for_each(|trigger| state.counters.insert(trigger));
        }
        has_arrivals
    }

    /// Fires and issues what is due. Returns whether anything moved.
    #[inline]
    pub(crate) fn poll(&self, routes: &Routes) -> bool {
        self.pending() != 0
            && self.state.try_lock().is_some_and(|mut state| self.sweep(&mut state, routes))
    }

    fn sweep(&self, state: &mut State, routes: &Routes) -> bool {
        let request = self.requested.load(Acquire);
        let mut moved = self.admit(state);
        let seen = state.counters.sweep(routes.gpu, request, &mut state.fired);
        while let Some(trigger) = state.fired.front_mut() {
            if !trigger.issue(&mut state.job, routes) {
                return moved;
            }
            state.fired.pop_front();
            self.issued.fetch_add(1, Release);
            moved = true;
        }
        self.swept.store(seen, Release);
        moved
    }
}

impl fmt::Debug for Triggers {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Triggers").field("pending", &self.pending()).finish_non_exhaustive()
    }
}
