//! A forked child gets its own static data, and is not a PE.
//!
//! Fork handlers copy the data before the fork, and put the copy in place after it. That is too late
//! if libc is linked statically: its own variables are then among the shared pages, and `fork` writes
//! them on both sides of the system call. Such a program is linked so that `fork` makes that call
//! through `wrap_fork`.

use std::io::Write;
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use nix::errno::Errno;

use super::{CURRENT, FORKED, MEMBERSHIP, STATICS, fail};
use crate::job::exit_now;
use crate::space::statics::Statics;

/// The threads that are between `prepare` and `in_parent`. SeqCst keeps their look at `STATICS`
/// behind the count, which the thread that moves the data reads while they are held.
static UNDER_WAY: AtomicUsize = AtomicUsize::new(0);
/// Set as the library loads, if the linker has wrapped `_Fork`.
static IS_WRAPPED: AtomicBool = AtomicBool::new(false);

pub(super) fn is_under_way() -> bool {
    UNDER_WAY.load(SeqCst) != 0
}

fn shared() -> Option<&'static Statics> {
    STATICS.get().filter(|_| !FORKED.load(Relaxed))
}

/// Returns false if there is no memory for the child's copy.
fn prepare() -> bool {
    UNDER_WAY.fetch_add(1, SeqCst);
    shared().is_none_or(Statics::before_fork)
}

fn in_parent() {
    shared().map(Statics::after_fork_in_parent);
    UNDER_WAY.fetch_sub(1, SeqCst);
}

/// It does not allocate, since `wrap_fork` runs with `malloc` locked.
fn in_child() {
    let membership = MEMBERSHIP.get().filter(|_| !FORKED.load(Relaxed));
    if !shared().is_none_or(Statics::after_fork_in_child) {
        let me = membership.map_or(0, |membership| membership.me);
        let mut line = std::io::Cursor::new([0; 128]);
        let problem = "no memory for the child's static data; free some";
        let _ = writeln!(line, "symheap: PE {me}: fork: {problem}");
        let _ = nix::unistd::write(std::io::stderr(), &line.get_ref()[..line.position() as usize]);
        exit_now(1);
    }
    UNDER_WAY.store(0, SeqCst);
    let Some(membership) = membership else { return };
    FORKED.store(true, Relaxed);
    CURRENT.store(ptr::null_mut(), Relaxed);
    for socket in membership.sockets() {
        // SAFETY: the child never uses or drops them. Left open, they would hide the PE's death.
        unsafe { libc::close(socket) };
    }
}

/// Whether `wrap_fork` does the handlers' work.
fn is_wrapped() -> bool {
    IS_WRAPPED.load(Relaxed)
}

/// Says that the linker has put `wrap_fork` in the place of `_Fork`. That reaches `fork`'s own call
/// only in a static libc.
pub fn note_wrapped_fork() {
    IS_WRAPPED.store(crate::space::executable::holds_libc(), Relaxed);
}

/// Stands for glibc's `_Fork`, which is `real`: the system call, with no handlers around it.
pub fn wrap_fork(real: impl FnOnce() -> libc::pid_t) -> libc::pid_t {
    let child = if prepare() { Errno::result(real()) } else { Err(Errno::ENOMEM) };
    if child == Ok(0) {
        in_child()
    } else {
        in_parent()
    }
    child.inspect_err(|errno| errno.set()).unwrap_or(-1)
}

/// Installs the fork handlers. The sooner the better: the first installed is the last to run
/// before a fork and the first after it, so no other handler writes a global in between.
pub fn watch_forks() {
    extern "C" fn before() {
        if shared().is_some_and(Statics::holds_own_stack) {
            fail(
                c"fork".into(),
                "this thread's stack is static data, which the child would share; fork from \
                 another thread, or allocate the stack with malloc",
            );
        }
        if is_wrapped() {
            return;
        }
        prepare();
        if shared().is_some_and(Statics::holds_libc) {
            fail(
                c"fork".into(),
                "libc is linked statically, so the child would share its variables; link with \
                 oshcc and glibc 2.34 or later, or without -static, or use posix_spawn",
            );
        }
    }
    extern "C" fn parent() {
        if !is_wrapped() {
            in_parent();
        }
    }
    extern "C" fn child() {
        if !is_wrapped() {
            in_child();
        }
    }
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        // SAFETY: the handlers are functions of this library, which is never unloaded.
        unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) };
    });
}
