//! Operations that fire by themselves when a counter reaches a threshold.
//!
//! A neighbour's store and a kernel's announce nothing, so counters are polled, by every pass of
//! the engine. Only a pass decides that a trigger fires: arming just hands it over. So it does not
//! matter when the counter arrives, and nothing can fire twice.

mod counters;
#[cfg(all(test, loom))]
mod loom_tests;

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

pub use self::counters::Awaited;
use self::counters::Counters;
use crate::descriptor::SpaceId;
use crate::fabric::{LaneId, Origin};
use crate::gpu::Gpu;
use crate::memory::{Located, Unfinished};
use crate::request::{Request, Sequel};
use crate::routes::Routes;
use crate::sync::{AtomicU64, Mutex, fence};

/// The most triggers that a PE has armed at once.
pub const MAX_TRIGGERS: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub struct Trigger {
    /// A word of 8 bytes on this PE.
    pub counter: Located,
    pub threshold: u64,
    pub pe: u32,
    /// Carried out in order. One of no bytes is skipped.
    pub requests: [Request; 2],
    /// Follows the last request.
    pub sequel: Option<Sequel>,
    /// The spaces that it touches on any PE, repeated to fill the array.
    pub spaces: [SpaceId; 4],
}

// SAFETY: whoever arms a trigger lends its memory to whichever thread fires it.
unsafe impl Send for Trigger {}

#[derive(Default)]
struct State {
    counters: Counters,
    /// In the order of firing. The first may be partly issued.
    fired: VecDeque<Trigger>,
    unfinished: Unfinished,
}

#[derive(Default)]
pub struct Triggers {
    /// Newly armed. Apart from the state, so that arming never waits for a long sweep.
    arrivals: Mutex<Vec<Trigger>>,
    state: Mutex<State>,
    /// Counts of triggers: armed, taken from `arrivals`, issued whole, and cancelled.
    armed: AtomicU64,
    admitted: AtomicU64,
    issued: AtomicU64,
    cancelled: AtomicU64,
    /// Counts the calls of `ask`. Whatever was due at the one numbered `settled` has been issued.
    asked: AtomicU64,
    settled: AtomicU64,
}

impl Triggers {
    /// How many are armed, or fired and not yet issued.
    #[inline]
    pub fn pending(&self) -> u64 {
        // Acquire pairs with the release in `issue`, so a quiet that sees none finds their requests.
        let ended = self.issued.load(Acquire) + self.cancelled.load(Acquire);
        self.armed.load(Relaxed) - ended
    }

    pub fn issued(&self) -> u64 {
        self.issued.load(Acquire)
    }

    /// Returns false at the limit.
    ///
    /// # Safety
    /// The trigger is checked, and its memory is valid until it has finished or is cancelled.
    pub(crate) unsafe fn arm(&self, trigger: Trigger) -> bool {
        let mut arrivals = self.arrivals.lock();
        let has_room = self.pending() < MAX_TRIGGERS;
        if has_room {
            arrivals.push(trigger);
            self.armed.fetch_add(1, Relaxed);
        }
        drop(arrivals);
        // Pairs with the fence in `need_polling`: either the proxy sees this or we see it asleep.
        fence(SeqCst);
        has_room
    }

    /// For a proxy that has said that it is going to sleep.
    pub(crate) fn need_polling(&self) -> bool {
        fence(SeqCst);
        self.pending() != 0
    }

    /// Asks for every counter to be looked at. Drive the engine until `has_settled`.
    pub fn ask(&self) -> u64 {
        // Release pairs with the acquire in `poll`, whose sweep then sees what the asker has.
        self.asked.fetch_add(1, Release) + 1
    }

    /// Whether the triggers that were due at that `ask` have been issued.
    pub fn has_settled(&self, asked: u64) -> bool {
        // Acquire pairs with the release in `poll`.
        self.settled.load(Acquire) >= asked || self.pending() == 0
    }

    /// Disarms the triggers that are `doomed`, on one counter or on all, and says how many.
    pub fn cancel(&self, counter: Option<usize>, doomed: impl Fn(&Trigger) -> bool) -> u64 {
        let state = &mut *self.state.lock();
        self.admit(state);
        let count = state.counters.remove(counter, doomed);
        // Release pairs with the acquire in `pending`, which then sees them counted as armed.
        self.cancelled.fetch_add(count, Release);
        count
    }

    /// The first counters that have such triggers armed.
    pub fn awaited(&self, most: usize, such: impl Fn(&Trigger) -> bool) -> Vec<Awaited> {
        if self.pending() == 0 {
            return Vec::new();
        }
        let state = &mut *self.state.lock();
        self.admit(state);
        state.counters.awaited(&such).take(most).collect()
    }

    /// How many such triggers are armed.
    pub fn count(&self, such: impl Fn(&Trigger) -> bool) -> u64 {
        self.awaited(usize::MAX, such).iter().map(|counter| counter.triggers as u64).sum()
    }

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
        let asked = self.asked.load(Acquire);
        let mut moved = self.admit(state);
        let seen = state.counters.sweep(routes.gpu, asked, &mut state.fired);
        while let Some(trigger) = state.fired.front_mut() {
            if !issue(trigger, &mut state.unfinished, routes) {
                return moved;
            }
            state.fired.pop_front();
            self.issued.fetch_add(1, Release);
            moved = true;
        }
        self.settled.store(seen, Release);
        moved
    }
}

/// Takes a fired trigger as far as it can go now. Returns whether that was all the way.
fn issue(trigger: &mut Trigger, unfinished: &mut Unfinished, routes: &Routes) -> bool {
    let Trigger { pe, requests, sequel, .. } = trigger;
    let (gpu, far): (&Gpu, _) = (routes.gpu, routes.origin.filter(|_| !routes.memory.is_near(*pe)));
    for request in requests.iter_mut().filter(|request| request.len > 0) {
        if let Some(origin) = far {
            if !submit(origin, *pe, request, sequel) {
                return false;
            }
            continue;
        }
        if unfinished.blocks(gpu) {
            return false;
        }
        // A block that was freed under the trigger has nobody left to notice.
        if let Some(target) = routes.memory.find(*pe, request.place, request.len) {
            // SAFETY: the range was just found, and the rest was promised to `arm`.
            unsafe { unfinished.apply(gpu, target, request, true) };
        }
        request.len = 0;
    }
    if !unfinished.blocks(gpu)
        && let Some(sequel) = sequel.take()
    {
        // SAFETY: promised to `arm`.
        unfinished.0 = unsafe { sequel.apply(gpu) };
    }
    !unfinished.blocks(gpu) && sequel.is_none()
}

fn submit(origin: &Origin, pe: u32, request: &mut Request, sequel: &mut Option<Sequel>) -> bool {
    if !Origin::copies(request.len) {
        // RMA would overtake the triggers that fired before.
        origin.end_epoch(LaneId::DEFAULT);
    }
    // SAFETY: promised to `arm`.
    let (receipt, _) = unsafe {
        match *sequel {
            Some(sequel) => origin.submit_followed(LaneId::DEFAULT, pe, request, sequel),
            None => origin.submit(LaneId::DEFAULT, pe, request, false),
        }
    };
    sequel.take_if(|_| receipt.is_some());
    receipt.is_some()
}
