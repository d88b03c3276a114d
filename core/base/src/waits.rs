//! The waits that have lasted. Each is described by its own thread, just after it has looked at
//! what it needs and found it missing, so an answer also proves that it was still waiting.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::need::Need;
use crate::symbols::Stack;
use crate::routine::Routine;

/// The age at which a wait enters itself.
pub const LASTING: Duration = Duration::from_millis(100);
/// A waiter looks every few milliseconds, unless it has no core to run on.
const ANSWER_PATIENCE: Duration = Duration::from_millis(300);

/// The answer of a wait that cannot look again, which stands for every query.
const EVERY: u64 = u64::MAX;

pub type WaitId = u64;

#[derive(Clone)]
pub struct Entry {
    pub thread: i32,
    pub routine: Routine,
    pub stack: Stack,
    pub need: Option<Need>,
    /// The latest query that it has answered.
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

    /// Enters a wait of the calling thread.
    pub fn begin(&self, routine: Routine) -> WaitId {
        let (thread, stack) = (nix::unistd::gettid().as_raw(), Stack::here());
        let id = self.new_id();
        let mut entries = self.entries.lock();
        // A signal handler has interrupted such a wait. It is left out until it answers again.
        let is_interrupted = |entry: &&mut Entry| entry.thread == thread && entry.answered != EVERY;
        for entry in entries.values_mut().filter(is_interrupted) {
            (entry.need, entry.answered) = (None, EVERY);
            self.queries.fetch_add(1, Relaxed);
        }
        entries.insert(id, Entry { thread, routine, stack, need: None, answered: 0 });
        id
    }

    /// It takes no lock and allocates nothing, since it may be called in a signal handler.
    pub fn begin_exit(&self, status: i32) {
        let _ = self.exit.set((nix::unistd::gettid().as_raw(), status));
    }

    pub fn exit(&self) -> Option<(i32, i32)> {
        self.exit.get().copied()
    }

    /// The number of the latest query, from 1.
    pub fn query(&self) -> u64 {
        // Acquire pairs with the release in `confirm`, so the waiter's next look comes after it.
        self.queries.load(Acquire) + 1
    }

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
        struct Withdrawal<'a>(&'a Waits, WaitId);
        impl Drop for Withdrawal<'_> {
            fn drop(&mut self) {
                self.0.end(self.1);
            }
        }
        let withdrawal = Withdrawal(self, id);
        // SAFETY: glibc cancels by unwinding, which drops what each frame holds as a panic does.
        // The caller holds no lock, and its entry point may unwind.
        unsafe { pthread_testcancel() };
        std::mem::forget(withdrawal);
    }

    /// Enters a wait that blocks instead of polling, for as long as `wait` runs.
    pub fn during<T>(&self, routine: Routine, need: Need, wait: impl FnOnce() -> T) -> T {
        let id = self.begin(routine);
        self.answer(id, EVERY, need);
        let result = wait();
        self.end(id);
        result
    }

    /// Has every waiter look again, and returns the number that their answers carry.
    pub fn confirm(&self) -> u64 {
        let query = self.queries.fetch_add(1, Release) + 2;
        let is_open =
            |entries: &mut BTreeMap<_, Entry>| entries.values().any(|entry| entry.answered < query);
        self.answered.wait_while_for(&mut self.entries.lock(), is_open, ANSWER_PATIENCE);
        query
    }

    /// Whether some thread is in a lasting wait that uses the PE.
    pub fn is_any_polling(&self) -> bool {
        self.entries.lock().values().any(|entry| entry.answered != EVERY)
    }

    pub fn entries(&self) -> BTreeMap<WaitId, Entry> {
        self.entries.lock().clone()
    }
}
