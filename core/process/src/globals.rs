//! The process-wide state: the current PE, and what outlives it. `fail` is here too, since how it
//! reports an error depends on how much of that exists.

use std::fmt::Display;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use symheap_base::{Error, ErrorKind, Level, Routine, binding, log, report};
use symheap_job::{self as job, Control, Job, Membership};
use symheap_memory::Statics;
use symheap_proxy::Proxy;
use symheap_proxy::sync::Uncancellable;
use symheap_runtime::Pe;

/// What lasts from an init to its finalize.
pub struct Running {
    // The proxy stops before the PE is freed.
    pub proxy: Proxy,
    pub pe: Arc<Pe>,
    pub control: Arc<Control>,
    /// Inits that no finalize has matched yet.
    pub depth: u32,
    pub prints_stats: bool,
    pub implicit_finalize: bool,
}

/// This PE's place in the job, from the first init until the process exits.
pub static MEMBERSHIP: OnceCell<Membership> = OnceCell::new();
/// The shared static data, which lasts as long. It stays empty if the program did not ask for it.
pub static STATICS: OnceCell<Statics> = OnceCell::new();
/// Its lock is held throughout an init or a finalize.
pub static RUNNING: Mutex<Option<Running>> = Mutex::new(None);
/// The control channel. It has a lock of its own, because a failure may need it while init or
/// finalize holds that of `RUNNING`.
pub static CONTROL: Mutex<Option<Arc<Control>>> = Mutex::new(None);
/// The PE in `RUNNING`, for calls to find without a lock.
pub static CURRENT: AtomicPtr<Pe> = AtomicPtr::new(ptr::null_mut());
/// Set in a forked child, which is not a PE. Relaxed: the child has one thread then.
pub static FORKED: AtomicBool = AtomicBool::new(false);
/// Set once the job is ending, when exit handlers that finalize must not wait for anyone. Relaxed:
/// they run on the thread that set it.
pub static EXITING: AtomicBool = AtomicBool::new(false);
/// Whether the last finalize leaves symmetric memory as it is. Relaxed: its caller sets it.
pub static KEEPS_MEMORY: AtomicBool = AtomicBool::new(false);
/// The PE whose memory a finalize has kept, until the next init.
pub static KEPT: Mutex<Option<Arc<Pe>>> = Mutex::new(None);

/// The PE, if the library is initialized.
///
/// # Safety
/// The reference is not used after the last finalize.
#[inline(always)]
pub unsafe fn current<'a>() -> Option<&'a Pe> {
    // SAFETY: `RUNNING` keeps the PE until then. Acquire pairs with the release in `init`.
    unsafe { CURRENT.load(Acquire).as_ref() }
}

/// Why there is no current PE.
#[cold]
pub fn absence() -> Error {
    match MEMBERSHIP.get() {
        _ if FORKED.load(Relaxed) => Error::Forked,
        Some(_) => Error::Finalized,
        None => Error::NotInitialized,
    }
}

/// This PE's number and the job's size, from the first init on.
#[inline]
pub fn identity() -> Option<(u32, u32)> {
    MEMBERSHIP.get().map(|membership| (membership.me, membership.layout.npes()))
}

/// This PE's number for a message, at any time.
pub fn own_number() -> u32 {
    identity().map_or_else(job::launcher_rank, |(me, _)| me)
}

/// This process's PE and the job's size, before init too.
pub fn own_place() -> (u32, u32) {
    identity().unwrap_or_else(|| (job::launcher_rank(), job::launcher_size()))
}

/// Whether the job has ended, and this process is running its exit handlers.
pub fn is_exiting() -> bool {
    EXITING.load(Relaxed)
}

/// The control channel, if this process may still use it.
pub fn control() -> Option<Arc<Control>> {
    (!FORKED.load(Relaxed) && !is_exiting()).then(|| CONTROL.lock().clone())?
}

/// As `fail`, for an error whose kind a binding should learn.
#[cold]
pub fn refuse(routine: Routine, error: Error) -> ! {
    if error.kind() == ErrorKind::Mismatch && binding::routine().is_some() {
        binding::note_breakage(format!("an earlier {error}"));
    }
    fail_as(error.kind(), routine, error)
}

/// Reports an error, once for the job, and ends every PE. In a bound call it only ends that.
#[cold]
pub fn fail(routine: Routine, error: impl Display) -> ! {
    fail_as(ErrorKind::InvalidInput, routine, error)
}

fn fail_as(kind: ErrorKind, routine: Routine, error: impl Display) -> ! {
    let report = report(own_number(), routine, error);
    if binding::routine().is_some() {
        binding::unwind(Some(kind), report);
    }
    let _guard = Uncancellable::new();
    if let Some(control) = control() {
        control.fail(report);
    }
    job::flush_streams();
    if job::claim_report() {
        log(Level::Error, report);
    }
    job::exit_now(1)
}
