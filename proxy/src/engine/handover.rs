//! How the engine passes between host threads and the proxy, so that no work is left with neither.
//!
//! The proxy sleeps until an event only if two things hold. The provider is *armed*: its file
//! descriptor will announce the next completion. And there is no *backlog*, which is work that no
//! event announces. A host thread that uses the engine meanwhile can undo both. So before it
//! returns, it either restores that state itself or rings the `doorbell`.

use std::io;
use std::os::fd::BorrowedFd;

use once_cell::sync::OnceCell;

use super::parts::{Locked, Parts};
use crate::doorbell::Doorbell;
use crate::fabric::Origin;
use crate::fault::Fault;
use crate::scheduler::Follower;
use crate::sync::Uncancellable;

/// The most passes that a host thread makes to leave the engine idle. It has a call to return from.
const SETTLING_PASSES: usize = 3;

/// What the proxy must know before it sleeps.
pub struct Sleep {
    /// Whether work can appear with no event, on a trigger's counter or in a backlog.
    pub must_poll: bool,
    /// Whether another thread has the engine's lock, so that the provider could not be armed.
    pub is_contended: bool,
}

pub struct Handover {
    pub doorbell: Doorbell,
    /// Set if the proxy thread shares a core with the PE's other threads.
    pub follower: OnceCell<Follower>,
}

impl Handover {
    pub fn new() -> io::Result<Self> {
        Ok(Self { doorbell: Doorbell::new()?, follower: OnceCell::new() })
    }

    /// Whether queued work would lie there until something else woke the proxy.
    #[inline]
    pub fn is_unattended(&self) -> bool {
        self.doorbell.is_armed() && !self.doorbell.is_host_driving()
    }

    #[inline]
    pub fn ring_soon(&self, parts: &Parts) {
        self.doorbell.ring_soon(|| parts.activity() + parts.triggers.pending());
    }

    /// Posts what is queued, on a host thread.
    #[inline(never)]
    pub fn flush(&self, parts: &Parts, origin: &Origin) {
        if !self.doorbell.has_waiters() {
            self.doorbell.count_call();
        }
        // An answer can come before the post returns, and would wake the proxy only to find the
        // lock taken. So this thread counts as driving meanwhile.
        let must_enter = self.is_unattended();
        if must_enter {
            self.doorbell.enter(false);
        }
        self.on_host_thread(parts, |locked| {
            locked.network.as_mut().map_or(Ok(false), |network| network.flush(origin))
        });
        if must_enter {
            self.leave(parts);
        }
    }

    /// Does `work` under the engine's lock, unless another thread has that. Returns whether
    /// anything moved. The caller may leave the library next, so the proxy is told of whatever
    /// remains.
    #[inline(never)]
    pub fn on_host_thread(
        &self,
        parts: &Parts,
        work: impl FnOnce(&mut Locked) -> Result<bool, Fault>,
    ) -> bool {
        let Some(mut locked) = parts.locked.try_lock() else {
            if self.is_unattended() {
                self.ring_soon(parts);
            }
            return false;
        };
        let _guard = parts.origin.is_some().then(Uncancellable::new);
        let moved = parts.or_fail(work(&mut locked));
        // Work that moved may have left events unread, and has disarmed the provider. A proxy that
        // arms the doorbell after this check finds the lock taken, or sees the backlog for itself.
        if self.is_unattended()
            && (moved && !parts.arm_provider(&mut locked) || parts.has_backlog(&locked))
        {
            drop(locked);
            self.ring_soon(parts);
        }
        moved
    }

    /// Ends a host thread's `Doorbell::enter`.
    #[inline]
    pub fn leave(&self, parts: &Parts) {
        if self.doorbell.leave() {
            self.hand_back(parts);
        }
    }

    /// Leaves the engine as the proxy would have before sleeping, which saves waking the proxy.
    #[inline(never)]
    fn hand_back(&self, parts: &Parts) {
        let is_settled = if parts.origin.is_none() {
            !parts.gpu.is_busy()
        } else {
            let _guard = Uncancellable::new();
            let mut locked = parts.locked.try_lock();
            let is_settled = locked.as_mut().is_some_and(|locked| settle(parts, locked));
            drop(locked);
            self.follower.get().map(Follower::follow);
            self.doorbell.update_gate();
            // The wait may have replaced the alarm that was to tell the proxy of a new trigger.
            is_settled && !parts.triggers.need_polling()
        };
        if !is_settled {
            self.ring_soon(parts);
        }
    }

    /// Lets the provider's events wake the proxy.
    pub fn listen(&self, parts: &Parts) -> io::Result<()> {
        let fd =
            parts.locked.lock().network.as_mut().map_or(Ok(None), |own| own.rails().wait_fd())?;
        // SAFETY: the provider keeps the descriptor open until the engine, with its doorbell, is
        // dropped.
        fd.map_or(Ok(()), |fd| self.doorbell.listen_to(unsafe { BorrowedFd::borrow_raw(fd) }))
    }

    /// Arms the provider for the proxy's sleep. `None` if the proxy should make another pass first.
    pub fn prepare_to_sleep(&self, parts: &Parts) -> Option<Sleep> {
        let has_triggers = parts.triggers.need_polling();
        if self.doorbell.update_gate() {
            let lacks_events = parts.origin.is_some() && !self.doorbell.has_listener();
            return Some(Sleep { must_poll: has_triggers || lacks_events, is_contended: false });
        }
        let Some(mut locked) = parts.locked.try_lock() else {
            return Some(Sleep { must_poll: true, is_contended: true });
        };
        parts.arm_provider(&mut locked).then(|| Sleep {
            must_poll: has_triggers || parts.lacks_events || parts.has_backlog(&locked),
            is_contended: false,
        })
    }
}

/// Tries to arm the provider. Returns whether nothing is then left to do until an event.
fn settle(parts: &Parts, locked: &mut Locked) -> bool {
    for _ in 0..SETTLING_PASSES {
        if parts.arm_provider(locked) {
            return !parts.has_backlog(locked);
        }
        parts.or_fail(parts.pass(locked));
    }
    false
}
