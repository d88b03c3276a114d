//! How the engine passes between host threads and the proxy, so that one of them always attends it.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use super::{Driver, Engine};
use crate::fabric::{Network, Origin};
use crate::fault::Fault;
use crate::progress::{HostThreads, Kernels};
use crate::scheduler::Follower;
use crate::sync::Uncancellable;

const SETTLING_PASSES: usize = 3;

/// Host threads whose waits have gone to sleep. The atomics only inform the policy.
#[derive(Default)]
pub(super) struct Dozers {
    lock: Mutex<()>,
    wakeup: Condvar,
    count: AtomicU32,
    must_stay_awake: AtomicBool,
}

/// What the proxy must know before it sleeps.
pub(crate) struct Sleep {
    /// Whether work can appear with no event, on a counter or in a backlog.
    pub must_poll: bool,
    /// Another thread has the engine's lock, so the provider is not ready for a sleep.
    pub is_contended: bool,
}

/// A host thread's undertaking to keep driving the engine. Meanwhile arrivals do not wake the proxy.
pub struct Driving<'a>(&'a Engine);

impl Driving<'_> {
    /// Ends a call that may be one of a tight loop, which can then keep the engine between calls.
    #[inline]
    pub fn end_call(self) {
        self.0.doorbell.count_call();
    }

    /// Hands the engine back now, even if the call was one of a loop.
    pub fn end_loop(self) {
        self.0.doorbell.end_lease();
    }
}

impl Drop for Driving<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.0.doorbell.leave() {
            self.0.hand_over();
        }
    }
}

impl Engine {
    #[inline]
    pub fn start_driving(&self) -> Driving<'_> {
        self.doorbell.enter(true);
        Driving(self)
    }

    /// As `drive`, for a call that returns at once and is probably made in a loop.
    #[inline]
    pub fn drive_in_passing(&self) -> bool {
        self.has_duties() && {
            self.doorbell.count_call();
            self.drive()
        }
    }

    /// Whether queued work would lie there until something else woke the proxy.
    #[inline]
    pub(super) fn is_unattended(&self) -> bool {
        self.doorbell.is_armed() && !self.doorbell.is_host_driving()
    }

    #[inline]
    pub(super) fn ring_soon(&self) {
        self.doorbell.ring_soon(|| self.activity() + self.triggers.pending());
    }

    /// Posts what is queued. An answer can come before a post returns, and must not wake the proxy
    /// to find the lock taken.
    #[inline(never)]
    pub(super) fn flush_as_host(&self, origin: &Origin) {
        if !self.doorbell.has_waiters() {
            self.doorbell.count_call();
        }
        let _driving = (self.is_unattended()).then(|| {
            self.doorbell.enter(false);
            Driving(self)
        });
        self.as_host(|driver| driver.network.as_mut().map_or(Ok(false), |net| net.flush(origin)));
    }

    /// A host thread may leave at any moment, so what it leaves undone must reach the proxy.
    #[inline(never)]
    pub(super) fn as_host(&self, work: impl FnOnce(&mut Driver) -> Result<bool, Fault>) -> bool {
        let Some(mut driver) = self.driver.try_lock() else {
            if self.is_unattended() {
                self.ring_soon();
            }
            return false;
        };
        let _guard = self.origin.is_some().then(Uncancellable::new);
        let moved = self.or_fail(work(&mut driver));
        // Work that moved may have left events unread, and has disarmed the provider. A proxy
        // that arms after this look finds the lock taken, or sees the backlog for itself.
        if self.is_unattended()
            && (moved && !self.arm_provider(&mut driver) || self.has_backlog(&driver))
        {
            drop(driver);
            self.ring_soon();
        }
        moved
    }

    /// Leaves the engine as the proxy would have before sleeping, which saves waking it.
    #[inline(never)]
    fn hand_over(&self) {
        let is_settled = if self.origin.is_none() {
            !self.gpu.is_busy()
        } else {
            let _guard = Uncancellable::new();
            let mut driver = self.driver.try_lock();
            let is_settled = driver.as_mut().is_some_and(|driver| self.settle(driver));
            drop(driver);
            self.follower.get().map(Follower::follow);
            self.doorbell.update_gate();
            // The wait may have put off the alarm that told the proxy of a new trigger.
            is_settled && !self.triggers.need_polling()
        };
        if !is_settled {
            self.ring_soon();
        }
    }

    /// Returns whether nothing is left to do until an event. A host thread serves only a few
    /// arrivals for that, since it has a call to return from.
    fn settle(&self, driver: &mut Driver) -> bool {
        for _ in 0..SETTLING_PASSES {
            if self.arm_provider(driver) {
                return !self.has_backlog(driver);
            }
            self.or_fail(self.pass(driver));
        }
        false
    }

    fn has_backlog(&self, driver: &Driver) -> bool {
        driver.network.as_ref().is_some_and(Network::has_backlog)
            || self.origin.as_ref().is_some_and(Origin::has_ready)
            || self.gpu.is_busy()
    }

    /// Sends what is owed, and makes the provider's descriptor announce the next event. Returns false if one has come.
    fn arm_provider(&self, driver: &mut Driver) -> bool {
        driver.network.as_mut().zip(self.origin.as_ref()).is_none_or(|(network, origin)| {
            self.or_fail(network.catch_up(origin).and_then(|()| Ok(network.provider.may_sleep()?)))
        })
    }

    /// Lets the provider's events wake the proxy.
    pub(crate) fn listen(&self) -> io::Result<()> {
        let fd = self.driver.lock().network.as_ref().and_then(|network| network.provider.wait_fd());
        // SAFETY: the provider keeps it open until the engine is dropped.
        fd.map_or(Ok(()), |fd| unsafe { self.doorbell.listen_to(fd) })
    }

    /// One pass on the proxy thread.
    pub(crate) fn serve(&self) -> bool {
        self.driver.try_lock().is_some_and(|mut driver| self.or_fail(self.pass(&mut driver)))
    }

    pub(crate) fn wake_dozers(&self) {
        // A dozer that is missed wakes by its own limit.
        if self.dozers.count.load(Relaxed) != 0 {
            self.dozers.wakeup.notify_all();
        }
    }

    /// `None` if the proxy should make another pass first.
    pub(crate) fn prepare_to_sleep(&self) -> Option<Sleep> {
        let has_triggers = self.triggers.need_polling();
        if self.doorbell.update_gate() {
            let lacks_events = self.origin.is_some() && !self.doorbell.has_listener();
            return Some(Sleep { must_poll: has_triggers || lacks_events, is_contended: false });
        }
        let Some(mut driver) = self.driver.try_lock() else {
            return Some(Sleep { must_poll: true, is_contended: true });
        };
        let lacks_events =
            driver.network.as_ref().is_some_and(|net| net.provider.wait_fd().is_none());
        self.arm_provider(&mut driver).then(|| Sleep {
            must_poll: has_triggers || lacks_events || self.has_backlog(&driver),
            is_contended: false,
        })
    }

    /// Sleeps for at most `limit`, leaving the engine to the proxy. Returns true if the proxy
    /// cut the sleep short because something moved.
    pub fn doze(&self, limit: Duration) -> bool {
        let Dozers { lock, wakeup, count, .. } = &self.dozers;
        count.fetch_add(1, Relaxed);
        let woken = wakeup.wait_timeout(lock.lock().expect("it guards nothing"), limit);
        let is_woken = woken.is_ok_and(|(_, wait)| !wait.timed_out());
        count.fetch_sub(1, Relaxed);
        is_woken
    }

    /// Whether a wait should go on driving instead of dozing, for the sake of the rings.
    pub fn needs_host_to_poll(&self) -> bool {
        self.dozers.must_stay_awake.load(Relaxed)
    }

    pub(crate) fn ask_host_to_poll(&self, is_needed: bool) {
        if self.needs_host_to_poll() != is_needed {
            self.dozers.must_stay_awake.store(is_needed, Relaxed);
        }
    }

    pub(crate) fn host_threads(&self) -> HostThreads {
        match self.dozers.count.load(Relaxed) {
            _ if self.doorbell.has_waiters() => HostThreads::Waiting,
            0 => HostThreads::Away,
            _ => HostThreads::Dozing,
        }
    }

    /// Says that host threads are among the kernels, and so compete with the proxy for cores.
    pub fn note_host_kernels(&self) {
        self.has_host_kernels.store(true, Relaxed);
    }

    pub fn has_host_kernels(&self) -> bool {
        self.has_host_kernels.load(Relaxed)
    }

    pub(crate) fn kernels(&self) -> Kernels {
        match self.has_rings() {
            false => Kernels::None,
            true if self.has_host_kernels() => Kernels::OnHost,
            true => Kernels::OnDevice,
        }
    }

    pub fn ring_passes(&self) -> u64 {
        self.ring_passes.load(Relaxed)
    }
}
