//! A forked child gets its own static data, and is not a PE.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use super::{CURRENT, FORKED, MEMBERSHIP, STATICS};
use crate::job::{exit_now, say};
use crate::routine::report;
use crate::space::statics::Statics;

/// Installs the fork handlers. The sooner the better: the first installed is the last to run
/// before a fork and the first after it, so no other handler writes a global in between.
pub fn watch_forks() {
    extern "C" fn before() {
        STATICS.get().filter(|_| !FORKED.load(Relaxed)).map(Statics::before_fork);
    }
    extern "C" fn in_parent() {
        STATICS.get().filter(|_| !FORKED.load(Relaxed)).map(Statics::after_fork_in_parent);
    }
    extern "C" fn in_child() {
        let Some(membership) = MEMBERSHIP.get().filter(|_| !FORKED.load(Relaxed)) else { return };
        if !STATICS.get().is_none_or(Statics::after_fork_in_child) {
            say(format_args!(
                "{}",
                report(membership.me, "fork", "no memory for the child's static data; free some")
            ));
            exit_now(1);
        }
        FORKED.store(true, Relaxed);
        CURRENT.store(ptr::null_mut(), Relaxed);
        for socket in membership.sockets() {
            // SAFETY: the child never uses or drops them. Left open, they would hide the PE's death.
            unsafe { libc::close(socket) };
        }
    }
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        // SAFETY: the handlers are functions of this library, which is never unloaded.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    });
}
