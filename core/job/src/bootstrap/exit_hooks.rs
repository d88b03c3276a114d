//! What this process must still tell its launcher when it ends: that it has finalized, that the job
//! must abort, or nothing. That depends on how it ends, so each store sets a hook for each
//! way. At most one of the hooks runs.

use std::ffi::c_int;
use std::process;
use std::sync::Once;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

unsafe extern "C" {
    /// Any function will do: glibc runs a library's handlers before it unloads that library.
    safe fn atexit(handler: extern "C" fn()) -> c_int;
    safe fn _exit(status: c_int) -> !;
}

#[derive(Clone, Copy)]
pub struct ExitHooks {
    /// Runs when the program exits.
    pub at_exit: fn(),
    /// Runs when the library ends this PE alone.
    pub at_abrupt_exit: fn(),
    /// Runs when the library ends every PE, with a status that all have agreed on.
    pub at_job_end: fn(),
}

impl ExitHooks {
    pub const NONE: Self = Self { at_exit: || (), at_abrupt_exit: || (), at_job_end: || () };

    /// The hooks for while the PEs join, when any end of this one must end the others.
    pub fn abort_by(abort: fn()) -> Self {
        Self { at_exit: abort, at_abrupt_exit: abort, ..Self::NONE }
    }
}

static HOOKS: Mutex<ExitHooks> = Mutex::new(ExitHooks::NONE);
/// The process that set the hooks, so that a forked child does not run them. Relaxed accesses
/// suffice, since the lock orders the hooks themselves.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// Replaces the hooks.
pub fn set_exit_hooks(hooks: ExitHooks) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| _ = atexit(before_exit));
    OWNER.store(process::id(), Relaxed);
    *HOOKS.lock() = hooks;
}

/// Runs one hook, and clears them all. The lock is held throughout, so that another thread's exit
/// cannot cut the hook short.
fn run(choose: fn(ExitHooks) -> fn()) {
    if OWNER.load(Relaxed) == process::id() {
        let mut hooks = HOOKS.lock();
        choose(std::mem::replace(&mut hooks, ExitHooks::NONE))();
    }
}

/// For a hook that calls a library which then calls `exit`. Handlers run in reverse, so none of the
/// program's will, nor ours, which would wait for the hook.
pub fn exit_at_once_with_1() {
    extern "C" fn leave() {
        _exit(1)
    }
    atexit(leave);
}

pub extern "C" fn before_exit() {
    run(|hooks| hooks.at_exit);
}

pub fn before_abrupt_exit() {
    run(|hooks| hooks.at_abrupt_exit);
}

pub fn before_job_ends() {
    run(|hooks| hooks.at_job_end);
}
