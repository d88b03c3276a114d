//! [`Messenger`], through which threads start requests and wait for them.
//!
//! A thread that waits for one request advances them all. A request that nobody waits for yet is
//! *detached*, and one background thread advances those in `next`. That thread sleeps while another
//! waits, so it takes no core from it, and a hang's report has only the program's own call.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use symheap_base::{Layout, Need, Result};
use symheap_memory::Symmetric;

use super::mail::{self, Mail};
use super::matching::{Matching, RequestId};
use super::schedule::{Communicator, Label, Pattern, Schedule};
use crate::call::Call;
use crate::transport::Transport;
use crate::wait::Waiter;

/// A wait that times out within this can still act, since the program may be counting on that. One
/// with longer to go is part of a deadlock like any other.
const SHORT_TIMEOUT: Duration = Duration::from_secs(20);
/// A wait looks at the clock once it has lasted, and otherwise after this many polls.
const POLLS_PER_CLOCK: u32 = 256;

struct State {
    matching: Matching,
    /// The detached requests, each with its deadline if it has one.
    detached: BTreeMap<RequestId, Option<Deadline>>,
    /// How many threads are in `wait`.
    waiters: usize,
    is_stopped: bool,
}

#[derive(Clone, Copy)]
struct Deadline {
    at: Instant,
    is_short: bool,
}

impl Deadline {
    fn after(timeout: Duration) -> Option<Self> {
        Some(Self { at: Instant::now().checked_add(timeout)?, is_short: timeout <= SHORT_TIMEOUT })
    }
}

impl State {
    /// A detached request that is over or, if `now` is given, overdue.
    fn due(&self, now: Option<Instant>) -> Option<RequestId> {
        self.matching.ended().find(|id| self.detached.contains_key(id)).or_else(|| {
            let (now, mut detached) = (now?, self.detached.iter());
            let overdue = detached.find(|(_, deadline)| deadline.is_some_and(|it| it.at <= now));
            overdue.map(|(id, _)| *id)
        })
    }
}

pub struct Messenger {
    state: Mutex<State>,
    /// Wakes the background thread.
    has_work: Condvar,
}

/// Counts a thread in `wait`, which a signal's handler may end by unwinding.
struct Waiting<'a>(&'a Messenger);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.waiters -= 1;
        if !state.detached.is_empty() {
            self.0.has_work.notify_one();
        }
    }
}

impl Messenger {
    /// The size of the block that `new` takes.
    pub fn block_bytes(layout: &Layout) -> usize {
        mail::block_bytes(layout)
    }

    /// Every PE gives its copy of one block of the host's heap, which starts as zeros everywhere,
    /// is aligned to a cache line, and outlives the messengers.
    pub fn new(transport: &Transport, block: Symmetric) -> Self {
        let matching = Matching::new(Mail::new(transport, block));
        let state = State { matching, detached: BTreeMap::new(), waiters: 0, is_stopped: false };
        Self { state: state.into(), has_work: Condvar::new() }
    }

    /// Starts a call. It uses the pattern's memory until it is over, and must be `finish`ed.
    pub fn start(
        &self,
        call: Call,
        members: &Communicator,
        label: Label,
        pattern: Pattern,
    ) -> Result<RequestId> {
        let schedule = Schedule::new(members, label, pattern)?;
        call.note_change();
        Ok(self.state.lock().matching.start(call.transport, members.clone(), schedule))
    }

    /// Leaves a request to the background thread. `next` returns it once it is over, or once the
    /// timeout has passed.
    pub fn detach(&self, id: RequestId, timeout: Option<Duration>) {
        let mut state = self.state.lock();
        // Another thread may have finished it.
        if !state.matching.is_over(id) || state.matching.ended().any(|ended| ended == id) {
            state.detached.insert(id, timeout.and_then(Deadline::after));
            self.has_work.notify_one();
        }
    }

    /// Advances every request a little, and returns whether this one is over.
    pub fn test(&self, call: Call, id: RequestId) -> bool {
        call.transport.progress_once();
        let matching = &mut self.state.lock().matching;
        matching.advance(call.transport);
        call.engine().flush();
        matching.is_over(id)
    }

    /// Waits until a request is over, or the timeout has passed. It is then no longer detached.
    pub fn wait(&self, call: Call, id: RequestId, timeout: Duration) {
        let mut state = self.state.lock();
        state.detached.remove(&id);
        state.waiters += 1;
        drop(state);
        let (_waiting, mut since) = (Waiting(self), None);
        let look = |state: &mut State, now: Option<Instant>| {
            if state.due(None).is_some() {
                self.has_work.notify_one();
            }
            if state.matching.is_over(id) {
                return Some(());
            }
            // Counting from the first look at the clock keeps that off a quick call's path.
            (now? - *since.get_or_insert(now?) >= timeout).then_some(())
        };
        let need = |state: &State| state.matching.need(id, timeout <= SHORT_TIMEOUT);
        call.block_on(async |waiter| self.drive(waiter, look, need).await)
    }

    /// The background thread's call: advances the detached requests, and returns one that is over
    /// or overdue. It returns `None` after `stop`.
    pub fn next(&self, call: Call) -> Option<RequestId> {
        let is_needed = |state: &State| state.waiters == 0 && !state.detached.is_empty();
        let take =
            |state: &mut State, now| state.due(now).inspect(|id| _ = state.detached.remove(id));
        loop {
            let mut state = self.state.lock();
            self.has_work.wait_while(&mut state, |state| {
                !state.is_stopped && !is_needed(state) && state.due(None).is_none()
            });
            let found = take(&mut state, None);
            if state.is_stopped || found.is_some() {
                return found;
            }
            drop(state);
            let look = |state: &mut State, now| {
                let found = take(state, now);
                (found.is_some() || state.is_stopped || !is_needed(state)).then_some(found)
            };
            let need = |state: &State| {
                let first = state.detached.iter().min_by_key(|(_, deadline)| {
                    (deadline.is_none(), deadline.map(|deadline| deadline.at))
                });
                first.map_or(Need::Transfers, |(id, deadline)| {
                    state.matching.need(*id, deadline.is_some_and(|it| it.is_short))
                })
            };
            if let Some(id) = call.block_on(async |waiter| self.drive(waiter, look, need).await) {
                return Some(id);
            }
        }
    }

    /// Ends `next` for good.
    pub fn stop(&self) {
        self.state.lock().is_stopped = true;
        self.has_work.notify_one();
    }

    /// Gives the PE that a request has last received from, or its error. One that is not over has
    /// timed out, and may go on using its memory.
    pub fn finish(&self, call: Call, id: RequestId) -> Result<u32> {
        let state = &mut *self.state.lock();
        state.detached.remove(&id);
        state.matching.finish(id).unwrap_or(Ok(call.transport.me()))
    }

    /// Advances every request until `look` returns something. It is given the time now and then.
    async fn drive<T>(
        &self,
        waiter: &Waiter<'_>,
        mut look: impl FnMut(&mut State, Option<Instant>) -> Option<T>,
        need: impl Fn(&State) -> Need,
    ) -> T {
        // The requests own whatever they lend, so an interrupted wait leaves nothing half done.
        waiter.allow_cancellation();
        let (mut seen, mut polls) = (None, 0u32);
        let check = || {
            let state = &mut *self.state.lock();
            state.matching.advance(waiter.transport);
            let moves = Some(state.matching.moves);
            if std::mem::replace(&mut seen, moves) != moves {
                waiter.flush();
                waiter.set_advanced(true);
            }
            polls += 1;
            let reads_clock = polls % POLLS_PER_CLOCK == 0 || waiter.has_lasted();
            look(state, reads_clock.then(Instant::now))
        };
        waiter.until_about(check, || need(&self.state.lock())).await
    }
}
