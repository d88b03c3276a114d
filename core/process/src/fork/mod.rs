//! A forked child gets its own static data, and is not a PE.
//!
//! Fork handlers copy the data before the fork, and put the copy in place after it. Other threads are
//! still for the copy, but no longer: one of them may own a lock that `fork` goes on to take.
//!
//! Handlers will not do if libc is linked statically: its own variables are then among the shared
//! pages, and `fork` writes them on both sides of the system call. Such a program is linked so that
//! `fork` makes that call through `wrap_fork`. So does any program's own call of `_Fork`.

mod stacks;
mod trap;

use std::cell::Cell;
use std::io::Write;
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32};

use nix::errno::Errno;
use symheap_job::exit_now;
use symheap_memory::Statics;
use symheap_memory::fork_copy::ForkCopy;

use self::trap::Trap;
use crate::globals::{CURRENT, FORKED, MEMBERSHIP, STATICS, fail};
use crate::hold::signal::Blocked;
use crate::hold::{pause, with_others_still};

/// Whether a thread is between `prepare` and `in_parent`. They take turns. SeqCst keeps its look at
/// `STATICS` behind this, which the thread that moves the data reads while it is held.
static UNDER_WAY: AtomicBool = AtomicBool::new(false);
/// Set as the library loads, if the linker has wrapped `_Fork`.
static IS_WRAPPED: AtomicBool = AtomicBool::new(false);

/// What a child needs to get its own static data.
#[derive(Clone, Copy)]
struct Legacy {
    parent: libc::pid_t,
    pe: u32,
    /// `None` if there was no memory for it.
    copy: Option<ForkCopy>,
}

// They are not statics, which could themselves be among the shared pages.
thread_local! {
    static HAS_TURN: Cell<bool> = const { Cell::new(false) };
    static LEGACY: Cell<Option<Legacy>> = const { Cell::new(None) };
    static TRAP: Cell<Option<Trap>> = const { Cell::new(None) };
}

pub(super) fn is_under_way() -> bool {
    UNDER_WAY.load(SeqCst)
}

fn shared() -> Option<&'static Statics> {
    STATICS.get().filter(|_| !FORKED.load(Relaxed))
}

/// Waits for other threads' forks, with signals open so that those can hold this thread.
fn take_turn() -> Blocked {
    loop {
        let blocked = Blocked::new();
        if !UNDER_WAY.swap(true, SeqCst) {
            HAS_TURN.set(true);
            return blocked;
        }
        drop(blocked);
        pause();
    }
}

fn end_turn() {
    UNDER_WAY.store(false, SeqCst);
    HAS_TURN.set(false);
}

fn copy(statics: &Statics, turn: &Blocked) -> Option<ForkCopy> {
    let mut copy = ForkCopy::new(statics)?;
    // Threads that cannot be held are no reason to refuse a child that may only want to exec.
    let filled =
        with_others_still(turn, || copy.fill(statics)).unwrap_or_else(|| copy.fill(statics));
    // SAFETY: after a failure it is not returned.
    filled.inspect_err(|_| unsafe { copy.discard() }).ok().map(|()| copy)
}

/// Returns false if there is no memory for the child's copy.
fn prepare(turn: &Blocked) -> bool {
    let Some(statics) = shared() else { return true };
    let (pe, copy) = (MEMBERSHIP.get().map_or(0, |membership| membership.me), copy(statics, turn));
    LEGACY.set(Some(Legacy { parent: nix::unistd::getpid().as_raw(), pe, copy }));
    copy.is_some()
}

fn in_parent() {
    if let Some((trap, statics)) = TRAP.take().zip(shared()) {
        statics.set_inherited(true);
        trap.remove();
    }
    if let Some(copy) = LEGACY.take().and_then(|legacy| legacy.copy) {
        // SAFETY: it has been taken from its one place.
        unsafe { copy.discard() };
    }
    end_turn();
}

/// Puts the copy in place, if this is a child that has yet to. It uses no static until then.
fn take_own_data() -> bool {
    let is_parent = |legacy: &Legacy| legacy.parent == nix::unistd::getpid().as_raw();
    !LEGACY.get().as_ref().is_none_or(is_parent) && install()
}

/// Returns false if there is nothing to put in place. Only a child calls it.
fn install() -> bool {
    let Some(Legacy { pe, copy, .. }) = LEGACY.take() else { return false };
    // SAFETY: this is the child, and the copy has been taken from its one place.
    if !copy.is_some_and(|copy| unsafe { copy.install() }) {
        let mut line = std::io::Cursor::new([0; 128]);
        let problem = "no memory for the child's static data; free some";
        let _ = writeln!(line, "symheap: PE {pe}: fork: {problem}");
        let (line, len) = (line.get_ref().as_ptr(), line.position());
        // SAFETY: that much of the line is written.
        unsafe { libc::syscall(libc::SYS_write, libc::STDERR_FILENO, line, len) };
        exit_now(1);
    }
    true
}

/// It does not allocate, since `wrap_fork` runs with `malloc` locked.
fn in_child() {
    install();
    TRAP.take().inspect(Trap::remove);
    end_turn();
    let membership = MEMBERSHIP.get().filter(|_| !FORKED.load(Relaxed));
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
/// only in a static libc, whose lock of thread stacks is `stacks_lock`.
pub fn note_wrapped_fork(stacks_lock: Option<&'static AtomicI32>) {
    stacks_lock.map(|lock| stacks::LOCK.set(lock));
    IS_WRAPPED.store(symheap_memory::executable::holds_libc(), Relaxed);
}

/// Stands for glibc's `_Fork`, which is `real`: the system call, with no handlers around it.
pub fn wrap_fork(real: impl FnOnce() -> libc::pid_t) -> libc::pid_t {
    // A signal's handler has interrupted this thread's own fork.
    if HAS_TURN.get() {
        Errno::EAGAIN.set();
        return -1;
    }
    let turn = take_turn();
    let child = if prepare(&turn) { Errno::result(real()) } else { Err(Errno::ENOMEM) };
    if child == Ok(0) {
        in_child()
    } else {
        in_parent()
    }
    drop(turn);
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
        prepare(&take_turn());
        if shared().is_some_and(Statics::holds_libc) {
            fail(
                c"fork".into(),
                "libc is linked statically, so the child would share its variables; link with \
                 oshcc and glibc 2.34 or later, or without -static, or use posix_spawn",
            );
        }
        if let Some(statics) = shared().filter(|statics| statics.can_be_absent()) {
            TRAP.set(Some(Trap::set()));
            statics.set_inherited(false);
        }
    }
    extern "C" fn parent() {
        if is_wrapped() { stacks::unlock() } else { in_parent() }
    }
    extern "C" fn child() {
        // This comes before any look at a static.
        install();
        if is_wrapped() { stacks::unlock() } else { in_child() }
    }
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        // SAFETY: the handlers are functions of this library, which is never unloaded.
        unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) };
    });
}
