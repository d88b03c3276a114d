//! Keeps a finalized PE allocated while the process exits.
//!
//! One thread may end the process while another finalizes. The library's destructor, which runs at
//! exit, then uses the PE that the finalize would free.

use std::sync::{Mutex, Once, PoisonError};

static HAS_BEGUN: Mutex<bool> = Mutex::new(false);

/// Notes the exit. As an exit handler, it runs before any library's destructor.
extern "C" fn begin() {
    *HAS_BEGUN.lock().unwrap_or_else(PoisonError::into_inner) = true;
}

/// Installs the exit handler, once.
pub(crate) fn install_handler() {
    static ONCE: Once = Once::new();
    // SAFETY: the handler may run on any thread, at any time.
    ONCE.call_once(|| _ = unsafe { libc::atexit(begin) });
}

/// Drops the owner of a finalized PE, or leaks it if an exit has begun. No exit can begin
/// meanwhile.
pub(crate) fn release<T>(owner: T) {
    let has_begun = HAS_BEGUN.lock().unwrap_or_else(PoisonError::into_inner);
    if *has_begun { std::mem::forget(owner) } else { drop(owner) }
}
