//! Keeps a child's early fork handlers away from its parent's static data.
//!
//! Handlers that were installed before the library's run first in the child. So for the length of a
//! fork the kernel is told to leave static data out of the child. If such a handler touches it, the
//! fault puts the child's copy in place. Any other fault goes to the program's own handler.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::{mem, ptr};

use libc::{SIGSEGV, sigaction};
use symheap_proxy::signal_handlers;

use crate::hold::signal::{bit, change_mask};

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

unsafe extern "C" {
    /// `sigaction`, by a name that sanitizers and language runtimes do not wrap.
    fn __sigaction(signal: c_int, new: *const sigaction, old: *mut sigaction) -> c_int;
}

static PROGRAMS_HANDLER: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);

fn action() -> sigaction {
    // SAFETY: all zeros are an action, and the call only fills it in.
    unsafe {
        let mut action = mem::zeroed();
        __sigaction(SIGSEGV, ptr::null(), &mut action);
        action
    }
}

fn set_action(action: &sigaction) {
    // SAFETY: the handler is the program's own, or of this library, which is never unloaded.
    unsafe { __sigaction(SIGSEGV, action, ptr::null_mut()) };
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    if super::take_own_data() {
        return;
    }
    match PROGRAMS_HANDLER.load(SeqCst) {
        handler @ (libc::SIG_DFL | libc::SIG_IGN) => {
            set_action(&sigaction { sa_sigaction: handler, ..action() });
            // SAFETY: the kernel passes the information. A fault comes again by itself.
            let _ = unsafe { (*info).si_code <= 0 && libc::raise(signal) == 0 };
        }
        // SAFETY: the kernel passes these three to every handler, whether it takes them or not.
        handler => unsafe { mem::transmute::<usize, Handler>(handler)(signal, info, context) },
    }
}

/// What to put back, in the parent and in the child.
#[derive(Clone, Copy)]
pub struct Trap {
    old: sigaction,
    was_blocked: bool,
}

impl Trap {
    pub fn set() -> Self {
        signal_handlers::lock();
        let (old, ours) = (action(), handle as Handler as usize);
        if old.sa_sigaction != ours {
            PROGRAMS_HANDLER.store(old.sa_sigaction, SeqCst);
        }
        let sa_flags = (old.sa_flags | libc::SA_SIGINFO) & !libc::SA_RESETHAND;
        set_action(&sigaction { sa_sigaction: ours, sa_flags, ..old });
        Self { old, was_blocked: change_mask(libc::SIG_UNBLOCK, bit(SIGSEGV)) & bit(SIGSEGV) != 0 }
    }

    pub fn remove(&self) {
        // The program may have installed another meanwhile.
        if action().sa_sigaction == handle as Handler as usize {
            set_action(&self.old);
        }
        signal_handlers::unlock();
        if self.was_blocked {
            change_mask(libc::SIG_BLOCK, bit(SIGSEGV));
        }
    }
}
