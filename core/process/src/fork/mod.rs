//! Gives a forked child its own static data, and keeps it from acting as a PE.
//!
//! Static data is a shared mapping, which a child would go on sharing. So fork handlers copy it
//! before the fork, and put the copy in place after it (`child_data`). Other threads are suspended
//! for the copy, but no longer: one of them may own a lock that `fork` goes on to take. `fault`
//! covers the time in the child before the library's handler runs.
//!
//! Handlers will not do if libc is linked statically: its own variables are then among the shared
//! pages, and `fork` writes them on both sides of the system call. Such a program is linked so that
//! `fork` makes that call through `wrap_fork`, and needs `stacks` too. Any program's own call of
//! `_Fork` also goes through `wrap_fork`.

mod child_data;
mod fault;
mod stacks;

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32};

use nix::errno::Errno;
use symheap_memory::Statics;
use symheap_memory::syscall::pause;

use self::fault::FaultHandler;
use crate::globals::{CURRENT, FORKED, MEMBERSHIP, STATICS, fail};
use crate::suspend::signal::Blocked;

/// The fork lock, which lets one thread fork at a time. It is a flag, since the child must unlock
/// it.
///
/// The swap in `lock` pairs with the store in `unlock`, and with the load in `is_under_way`. Being
/// SeqCst, it comes before the forking thread reads `STATICS`. So either the move of static data
/// sees the fork and waits, or the fork sees the moved data.
static UNDER_WAY: AtomicBool = AtomicBool::new(false);
/// Whether `wrap_fork` is linked into a static libc's `fork`. Relaxed: it is set as the library
/// loads.
static IS_WRAPPED: AtomicBool = AtomicBool::new(false);

// These are not statics, which could themselves be among the shared pages.
thread_local! {
    static HAS_LOCK: Cell<bool> = const { Cell::new(false) };
    static FAULT_HANDLER: Cell<Option<FaultHandler>> = const { Cell::new(None) };
}

/// Whether any thread is in the middle of a fork.
pub(super) fn is_under_way() -> bool {
    UNDER_WAY.load(SeqCst)
}

/// The static data, if this process shares it with its neighbours.
fn shared() -> Option<&'static Statics> {
    STATICS.get().filter(|_| !FORKED.load(Relaxed))
}

/// Takes the fork lock, and blocks signals. It waits with them unblocked, so that the lock's owner
/// can suspend this thread.
fn lock() -> Blocked {
    loop {
        let blocked = Blocked::new();
        if !UNDER_WAY.swap(true, SeqCst) {
            HAS_LOCK.set(true);
            return blocked;
        }
        drop(blocked);
        pause();
    }
}

fn unlock() {
    UNDER_WAY.store(false, SeqCst);
    HAS_LOCK.set(false);
}

/// Copies static data for the child, if it is shared. Returns false if there is no memory for that.
fn prepare(blocked: &Blocked) -> bool {
    let Some(statics) = shared() else { return true };
    child_data::prepare(statics, MEMBERSHIP.get().map_or(0, |membership| membership.me), blocked)
}

fn in_parent() {
    if let Some((handler, statics)) = FAULT_HANDLER.take().zip(shared()) {
        statics.set_inherited(true);
        handler.remove();
    }
    child_data::discard();
    unlock();
}

/// Gives the child its static data, and takes it out of the job. It does not allocate, since
/// `wrap_fork` runs with `malloc` locked.
fn in_child() {
    child_data::install();
    FAULT_HANDLER.take().inspect(FaultHandler::remove);
    unlock();
    let membership = MEMBERSHIP.get().filter(|_| !FORKED.load(Relaxed));
    let Some(membership) = membership else { return };
    FORKED.store(true, Relaxed);
    symheap_base::abandon_logger();
    CURRENT.store(ptr::null_mut(), Relaxed);
    // The child never uses or drops the sockets. Left open, they would hide the PE's death.
    for socket in membership.sockets() {
        let _ = nix::unistd::close(socket);
    }
}

/// Whether `wrap_fork` does the handlers' work.
fn is_wrapped() -> bool {
    IS_WRAPPED.load(Relaxed)
}

/// Says that the linker has put `wrap_fork` in the place of `_Fork`. That reaches `fork`'s own call
/// only in a static libc, whose lock of thread stacks is `stacks_lock`.
pub fn note_wrapped_fork(stacks_lock: Option<&'static AtomicI32>) {
    stacks_lock.map(|lock| stacks::LOCK.set(lock));
    IS_WRAPPED.store(symheap_memory::executable::holds_libc(), Relaxed);
}

/// Replaces glibc's `_Fork`, which makes the system call with no handlers around it. `real` calls
/// the original.
pub fn wrap_fork(real: impl FnOnce() -> libc::pid_t) -> libc::pid_t {
    // A signal handler has interrupted this thread's own fork, and would wait for its lock for
    // ever.
    if HAS_LOCK.get() {
        Errno::EAGAIN.set();
        return -1;
    }
    let blocked = lock();
    let child = if prepare(&blocked) { Errno::result(real()) } else { Err(Errno::ENOMEM) };
    if child == Ok(0) {
        in_child()
    } else {
        in_parent()
    }
    drop(blocked);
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
            return stacks::lock();
        }
        prepare(&lock());
        if shared().is_some_and(Statics::holds_libc) {
            fail(
                c"fork".into(),
                "libc is linked statically, so the child would share its variables; link with \
                 oshcc and glibc 2.34 or later, or without -static, or use posix_spawn",
            );
        }
        if let Some(statics) = shared().filter(|statics| statics.can_be_absent()) {
            FAULT_HANDLER.set(Some(FaultHandler::install()));
            statics.set_inherited(false);
        }
    }
    extern "C" fn parent() {
        if is_wrapped() { stacks::unlock() } else { in_parent() }
    }
    extern "C" fn child() {
        // This comes first, since `is_wrapped` reads a static.
        child_data::install();
        if is_wrapped() { stacks::unlock() } else { in_child() }
    }
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        // SAFETY: the handlers are functions of this library, which is never unloaded.
        unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) };
    });
}
