//! Keeps a child's early fork handlers away from its parent's static data.
//!
//! Fork handlers that were installed before the library's run before it in the child. So for the
//! length of a fork, static data is marked `MADV_DONTFORK`, and SIGSEGV has the handler below. If
//! an early fork handler touches the data, the fault installs the child's copy. Any other fault
//! goes on to the program's own handler.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::{mem, ptr};

use libc::{SIGSEGV, sigaction, siginfo_t};
use nix::sys::signal::{Signal, raise};
use symheap_proxy::signal_handlers;

use super::child_data;
use crate::suspend::signal::{bit, change_mask};

/// The kernel passes these three arguments to every handler, whether it takes them or not.
type Handler = extern "C" fn(c_int, &mut siginfo_t, *mut c_void);

unsafe extern "C" {
    /// `sigaction`, by a name that sanitizers and language runtimes do not wrap.
    fn __sigaction(signal: c_int, new: *const sigaction, old: *mut sigaction) -> c_int;
}

/// The handler that `handle` has replaced. The store in `FaultHandler::install` pairs with the load
/// in `handle`, which may run on any thread.
static PROGRAMS_HANDLER: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);

/// An action for SIGSEGV that is sound to install: the kernel has reported it, and since then its
/// handler has at most been replaced by `handle`, `SIG_DFL` or `SIG_IGN`.
#[derive(Clone, Copy)]
struct Action(sigaction);

impl Action {
    /// Returns the action in force, and installs `new` if there is one.
    fn exchange(new: Option<&Self>) -> Self {
        // SAFETY: all zeros are a `sigaction`, which the call fills in. `new` is sound to install,
        // since this library is never unloaded.
        unsafe {
            let mut old = mem::zeroed();
            __sigaction(SIGSEGV, new.map_or(ptr::null(), |new| &new.0), &mut old);
            Self(old)
        }
    }

    fn current() -> Self {
        Self::exchange(None)
    }

    fn install(&self) {
        Self::exchange(Some(self));
    }

    fn is_ours(&self) -> bool {
        self.0.sa_sigaction == handle as Handler as usize
    }
}

extern "C" fn handle(signal: c_int, info: &mut siginfo_t, context: *mut c_void) {
    if child_data::install_if_child() {
        return;
    }
    match PROGRAMS_HANDLER.load(SeqCst) {
        handler @ (libc::SIG_DFL | libc::SIG_IGN) => {
            Action(sigaction { sa_sigaction: handler, ..Action::current().0 }).install();
            // A real fault comes again by itself, but a signal that a process has sent does not.
            if info.si_code <= 0 {
                let _ = raise(Signal::SIGSEGV);
            }
        }
        // SAFETY: the program has installed this function as a signal handler.
        handler => unsafe { mem::transmute::<usize, Handler>(handler)(signal, info, context) },
    }
}

/// The installed handler, with what `remove` puts back in the parent and in the child.
#[derive(Clone, Copy)]
pub struct FaultHandler {
    old: Action,
    was_blocked: bool,
}

impl FaultHandler {
    pub fn install() -> Self {
        signal_handlers::lock();
        let old = Action::current();
        if !old.is_ours() {
            PROGRAMS_HANDLER.store(old.0.sa_sigaction, SeqCst);
        }
        let sa_flags = (old.0.sa_flags | libc::SA_SIGINFO) & !libc::SA_RESETHAND;
        Action(sigaction { sa_sigaction: handle as Handler as usize, sa_flags, ..old.0 }).install();
        Self { old, was_blocked: change_mask(libc::SIG_UNBLOCK, bit(SIGSEGV)) & bit(SIGSEGV) != 0 }
    }

    pub fn remove(&self) {
        // The program may have installed another handler meanwhile, which then stays.
        if Action::current().is_ours() {
            self.old.install();
        }
        signal_handlers::unlock();
        if self.was_blocked {
            change_mask(libc::SIG_BLOCK, bit(SIGSEGV));
        }
    }
}
