//! What this process still owes its launcher when it ends. That depends on how it ends.

use std::process;
use std::sync::Once;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

#[derive(Clone, Copy)]
pub struct Duties {
    /// The program exits.
    pub at_exit: fn(),
    /// The library ends this PE alone.
    pub at_abrupt_exit: fn(),
    /// The library ends every PE, and has agreed on their status.
    pub at_job_end: fn(),
}

impl Duties {
    pub const NONE: Self = Self { at_exit: || (), at_abrupt_exit: || (), at_job_end: || () };

    /// While the PEs join, any end of this one must end the others.
    pub fn abort_by(abort: fn()) -> Self {
        Self { at_exit: abort, at_abrupt_exit: abort, ..Self::NONE }
    }
}

static OWED: Mutex<Duties> = Mutex::new(Duties::NONE);
/// A forked child owes nothing. Relaxed: the lock orders the duties themselves.
static DEBTOR: AtomicU32 = AtomicU32::new(0);

/// Replaces what is owed.
pub fn owe(duties: Duties) {
    extern "C" fn at_exit() {
        discharge(|duties| duties.at_exit);
    }
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // SAFETY: the handler is a function of this library, which is never unloaded.
        unsafe { libc::atexit(at_exit) };
    });
    DEBTOR.store(process::id(), Relaxed);
    *OWED.lock() = duties;
}

/// The lock is held throughout, so that another thread's exit cannot cut a duty short.
fn discharge(choose: fn(Duties) -> fn()) {
    if DEBTOR.load(Relaxed) == process::id() {
        let mut owed = OWED.lock();
        choose(std::mem::replace(&mut owed, Duties::NONE))();
    }
}

pub fn before_abrupt_exit() {
    discharge(|duties| duties.at_abrupt_exit);
}

pub fn before_job_ends() {
    discharge(|duties| duties.at_job_end);
}
