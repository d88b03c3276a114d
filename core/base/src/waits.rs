//! The table of this PE's long waits, which its hang monitor reads.
//!
//! A wait enters the table once it is `LASTING` old, so short waits pay nothing. To learn whether
//! the waits still hold, the hang monitor starts a numbered *query*. Each waiting thread then
//! checks its condition again, and if that is still false it answers with what it needs. So an
//! answer proves that the thread was still waiting after the query began.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::binding;
use crate::need::Need;
use crate::routine::Routine;
use crate::symbols::Stack;

/// The age at which a wait enters the table.
pub const LASTING: Duration = Duration::from_millis(100);
/// How long `confirm` waits for answers. A waiter checks every few milliseconds, unless it has no
/// core to run on.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(300);

/// Counts as the answer to every query. It marks a wait that cannot check again, because it is
/// blocked or a signal handler has interrupted it.
const EVERY_QUERY: u64 = u64::MAX;

pub type WaitId = u64;

/// One wait in the table.
#[derive(Clone)]
pub struct Entry {
    pub thread: i32,
    pub routine: Routine,
    pub stack: Stack,
    /// `None` until the wait has answered a query, and while it is interrupted.
    pub need: Option<Need>,
    /// The latest query that this wait has answered.
    pub answered: u64,
}

#[derive(Default)]
pub struct Waits {
    entries: Mutex<BTreeMap<WaitId, Entry>>,
    answered: Condvar,
    ids: AtomicU64,
    queries: AtomicU64,
    /// The thread that has begun to exit without finalize, and its status.
    exit: OnceLock<(i32, i32)>,
}

impl Waits {
    pub fn new_id(&self) -> WaitId {
        self.ids.fetch_add(1, Relaxed)
    }

    /// Adds a wait of the calling thread to the table.
    pub fn begin(&self, routine: Routine) -> WaitId {
        self.begin_at(routine, Stack::here())
    }

    fn begin_at(&self, routine: Routine, stack: Stack) -> WaitId {
        let routine = binding::routine().unwrap_or(routine);
        let (thread, id) = (nix::unistd::gettid().as_raw(), self.new_id());
        let mut entries = self.entries.lock();
        // If this thread already has a wait that answers queries, a signal handler has interrupted
        // it. That wait is left out of reports until it answers again, which a new query makes it
        // do.
        let is_interrupted =
            |entry: &&mut Entry| entry.thread == thread && entry.answered != EVERY_QUERY;
        for entry in entries.values_mut().filter(is_interrupted) {
            (entry.need, entry.answered) = (None, EVERY_QUERY);
            self.queries.fetch_add(1, Relaxed);
        }
        entries.insert(id, Entry { thread, routine, stack, need: None, answered: 0 });
        id
    }

    /// Records that the calling thread is exiting without finalize. It takes no lock and allocates
    /// nothing, since it may run in a signal handler.
    pub fn begin_exit(&self, status: i32) {
        let _ = self.exit.set((nix::unistd::gettid().as_raw(), status));
    }

    /// The thread and the status that `begin_exit` has recorded.
    pub fn exit(&self) -> Option<(i32, i32)> {
        self.exit.get().copied()
    }

    /// The number of the latest query. Numbers start at 1, so that a new entry, whose `answered` is
    /// 0, has yet to answer.
    pub fn query(&self) -> u64 {
        // Acquire pairs with the release in `confirm`, so the waiter checks its condition after the
        // query has begun.
        self.queries.load(Acquire) + 1
    }

    /// Records that a wait found its condition false after it had read `query`.
    pub fn answer(&self, id: WaitId, query: u64, need: Need) {
        if let Some(entry) = self.entries.lock().get_mut(&id) {
            (entry.need, entry.answered) = (Some(need), query);
        }
        self.answered.notify_all();
    }

    pub fn end(&self, id: WaitId) {
        self.entries.lock().remove(&id);
        self.answered.notify_all();
    }

    /// Ends the wait and its thread, if `pthread_cancel` has asked for that.
    pub fn test_cancel(&self, id: WaitId) {
        unsafe extern "C-unwind" {
            fn pthread_testcancel();
        }
        struct EndOnUnwind<'a>(&'a Waits, WaitId);
        impl Drop for EndOnUnwind<'_> {
            fn drop(&mut self) {
                self.0.end(self.1);
            }
        }
        let guard = EndOnUnwind(self, id);
        // SAFETY: glibc cancels by unwinding, which drops what each frame holds as a panic does.
        // The caller holds no lock, and its entry point may unwind.
        unsafe { pthread_testcancel() };
        std::mem::forget(guard);
    }

    /// Keeps a wait in the table while `wait` runs. It is for waits that block and so cannot answer
    /// queries.
    pub fn during<T>(&self, routine: Routine, need: Need, wait: impl FnOnce() -> T) -> T {
        self.during_at((routine, Stack::here()), need, wait)
    }

    /// As `during`, on behalf of a call that another thread has made with that stack.
    pub fn during_at<T>(
        &self,
        (routine, stack): (Routine, Stack),
        need: Need,
        wait: impl FnOnce() -> T,
    ) -> T {
        let id = self.begin_at(routine, stack);
        self.answer(id, EVERY_QUERY, need);
        let result = wait();
        self.end(id);
        result
    }

    /// Starts a query, waits a little for every answer, and returns the query's number.
    pub fn confirm(&self) -> u64 {
        // Release pairs with the acquire in `query`.
        let query = self.queries.fetch_add(1, Release) + 2;
        let lacks_answer =
            |entries: &mut BTreeMap<_, Entry>| entries.values().any(|entry| entry.answered < query);
        self.answered.wait_while_for(&mut self.entries.lock(), lacks_answer, ANSWER_TIMEOUT);
        query
    }

    /// Whether some wait in the table keeps checking its condition, and so may still read the PE's
    /// memory. One that is blocked or interrupted does not count.
    pub fn is_any_polling(&self) -> bool {
        self.entries.lock().values().any(|entry| entry.answered != EVERY_QUERY)
    }

    pub fn entries(&self) -> BTreeMap<WaitId, Entry> {
        self.entries.lock().clone()
    }
}
