//! Host threads whose waits have lasted so long that they sleep, and leave the engine to the proxy.
//! The proxy wakes them when something has moved.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

/// The atomics are relaxed: every sleep has a limit, so a stale value only makes one longer.
#[derive(Default)]
pub struct Sleepers {
    lock: Mutex<()>,
    wakeup: Condvar,
    count: AtomicU32,
    must_stay_awake: AtomicBool,
}

impl Sleepers {
    /// Sleeps for at most `limit`. Returns true if `wake_all` ended the sleep.
    pub fn sleep(&self, limit: Duration) -> bool {
        self.count.fetch_add(1, Relaxed);
        let woken = self.wakeup.wait_timeout(self.lock.lock().expect("it guards nothing"), limit);
        let is_woken = woken.is_ok_and(|(_, wait)| !wait.timed_out());
        self.count.fetch_sub(1, Relaxed);
        is_woken
    }

    pub fn is_empty(&self) -> bool {
        self.count.load(Relaxed) == 0
    }

    pub fn wake_all(&self) {
        if !self.is_empty() {
            self.wakeup.notify_all();
        }
    }

    /// Whether the proxy has asked waiting threads to poll in its place, and so not to sleep.
    pub fn must_stay_awake(&self) -> bool {
        self.must_stay_awake.load(Relaxed)
    }

    pub fn set_must_stay_awake(&self, must: bool) {
        // The proxy calls this all the time, and a store would take the cache line from the
        // waiters.
        if self.must_stay_awake() != must {
            self.must_stay_awake.store(must, Relaxed);
        }
    }
}
