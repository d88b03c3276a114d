//! Loads libfabric once for the process.

use std::ffi::{CStr, c_char};
use std::{mem, ptr};

use nix::sys::signal::{SigSet, SigmaskHow};
use once_cell::sync::OnceCell;
use symheap_libfabric_sys::Library;

use super::OpenError;
use crate::handlers;
use crate::provider::ProviderError;

static LIBRARY: OnceCell<Library> = OnceCell::new();

pub fn load() -> Result<&'static Library, OpenError> {
    // SAFETY: the one harm known of the constructors is to signal handlers, which are put back.
    LIBRARY
        .get_or_try_init(|| keeping_signal_handlers(|| unsafe { Library::load() }))
        .map_err(|error| OpenError::Missing(error.to_string()))
}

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
    handlers::take_turn();
    let saved: Vec<_> = saved.collect();
    handlers::end_turn();
    let result = action();
    handlers::take_turn();
    for (signal, handler) in signals.zip(&saved) {
        // SAFETY: this reinstates what the program had. SIGKILL and SIGSTOP refuse, harmlessly.
        unsafe { libc::sigaction(signal, handler, ptr::null_mut()) };
    }
    handlers::end_turn();
    let _ = mask.and_then(|mask| mask.thread_set_mask());
    result
}

/// # Safety
/// `text` is null or a C string.
pub unsafe fn string(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: passed on from the caller.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into()
}

#[cold]
pub fn error(call: &'static str, pe: Option<u32>, code: i32) -> ProviderError {
    // SAFETY: `fi_strerror` takes any number, and returns a static string.
    let reason = LIBRARY.get().map(|library| unsafe { string((library.fi_strerror)(code.abs())) });
    let remedy = match code.abs() {
        libc::EMFILE | libc::ENFILE => "raise the limit on open files (ulimit -n)",
        libc::ENOMEM => "raise the limit on locked memory (ulimit -l), or free some memory",
        libc::EFAULT => "check that the local side of each large put and get is valid memory",
        _ => {
            "check the network, or choose another SYMHEAP_INTERFACE or SYMHEAP_PROVIDER \
             (FI_LOG_LEVEL=warn says more)"
        }
    };
    ProviderError { call, pe, reason: reason.unwrap_or_default(), remedy }
}

/// libfabric reports failure as a negative error number.
pub fn check(call: &'static str, status: i32) -> Result<(), ProviderError> {
    if status < 0 { Err(error(call, None, status)) } else { Ok(()) }
}
