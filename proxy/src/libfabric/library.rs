//! Loads libfabric once for the process, and turns its statuses into errors.

use std::ffi::{CStr, OsStr};
use std::{mem, ptr};

use nix::sys::signal::{SigSet, SigmaskHow};
use once_cell::sync::OnceCell;
use symheap_libfabric_sys::{FI_EAGAIN, Library, SONAME};

use super::origin::{self, Origin};
use crate::provider::ProviderError;
use crate::signal_handlers;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "a job that spans nodes needs libfabric, which did not load ({0}); \
         install it (Debian: libfabric1) or add its folder to LD_LIBRARY_PATH"
    )]
    Missing(String),

    #[error(transparent)]
    Provider(#[from] ProviderError),
}

static LIBRARY: OnceCell<(Library, Origin)> = OnceCell::new();

/// Loads the site's libfabric, or else the one that came with symheap. A site's that loads is kept
/// whatever it offers, so that TCP never hides a network that is set up wrongly.
pub fn load() -> Result<&'static (Library, Origin), OpenError> {
    let open = |name: &OsStr| {
        // SAFETY: the only harm that the libraries' constructors are known to do is to replace
        // signal handlers, which are put back.
        let library = keeping_signal_handlers(|| unsafe { Library::load(name) });
        library.map_err(|error| error.to_string())
    };
    let choose = || {
        let (library, instead) = match open(SONAME.as_ref()) {
            Ok(library) => (library, None),
            Err(why) => {
                let Some(bundled) = origin::bundled() else { return Err(why) };
                (open(bundled.as_ref()).map_err(|too| format!("{why}; {too}"))?, Some(why))
            }
        };
        let origin = Origin::of(&library, instead);
        Ok((library, origin))
    };
    LIBRARY.get_or_try_init(choose).map_err(OpenError::Missing)
}

/// Runs `action`, and then restores the signal handlers.
///
/// Some of the libraries behind libfabric's providers take over SIGSEGV, SIGINT, SIGTERM and
/// others as they load or start. A signal for this thread waits until the handlers are back.
pub fn keeping_signal_handlers<T>(action: impl FnOnce() -> T) -> T {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK);
    let signals = 1..32;
    let saved = signals.clone().map(|signal| {
        // SAFETY: all zeros is a valid `sigaction`, and this call only reads the handler.
        unsafe {
            let mut handler: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut handler);
            handler
        }
    });
    signal_handlers::lock();
    let saved: Vec<_> = saved.collect();
    signal_handlers::unlock();
    let result = action();
    signal_handlers::lock();
    for (signal, handler) in signals.zip(&saved) {
        // SAFETY: this reinstates what the program had. SIGKILL and SIGSTOP refuse, harmlessly.
        unsafe { libc::sigaction(signal, handler, ptr::null_mut()) };
    }
    signal_handlers::unlock();
    let _ = mask.and_then(|mask| mask.thread_set_mask());
    result
}

#[cold]
pub fn error(call: &'static str, pe: Option<u32>, code: i32) -> ProviderError {
    // SAFETY: `fi_strerror` takes any number, and returns a static string.
    let describe = |library: &Library| unsafe { CStr::from_ptr((library.fi_strerror)(code.abs())) };
    let reason = LIBRARY.get().map(|(library, _)| describe(library).to_string_lossy().into());
    let remedy = match code.abs() {
        libc::EMFILE | libc::ENFILE => "raise the limit on open files (ulimit -n)",
        libc::ENOMEM => "raise the limit on locked memory (ulimit -l), or free some memory",
        libc::EFAULT => "check that the local side of each large put and get is valid memory",
        _ => {
            "check the network, or choose another SYMHEAP_INTERFACE or SYMHEAP_PROVIDER \
             (FI_LOG_LEVEL=warn says more)"
        }
    };
    ProviderError { call, pe, code: code.abs(), reason: reason.unwrap_or_default(), remedy }
}

/// Whether a call went through. `-FI_EAGAIN` says that it did not, and is no error.
#[inline]
pub fn outcome(call: &'static str, pe: Option<u32>, status: isize) -> Result<bool, ProviderError> {
    match status {
        0.. => Ok(true),
        _ if status == -(FI_EAGAIN as isize) => Ok(false),
        _ => Err(error(call, pe, status as i32)),
    }
}

/// libfabric reports failure as a negative error number.
pub fn check(call: &'static str, status: i32) -> Result<(), ProviderError> {
    if status < 0 { Err(error(call, None, status)) } else { Ok(()) }
}
