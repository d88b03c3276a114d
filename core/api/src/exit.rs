//! One thread may end the process while another finalizes. The library's destructor then uses the
//! PE that the finalize is about to free.

use std::sync::{Mutex, Once, PoisonError};

use crate::Shmem;

static HAS_BEGUN: Mutex<bool> = Mutex::new(false);

/// Exit handlers run before any library's destructor.
extern "C" fn begin() {
    *HAS_BEGUN.lock().unwrap_or_else(PoisonError::into_inner) = true;
}

pub(crate) fn watch() {
    static ONCE: Once = Once::new();
    // SAFETY: the handler may run on any thread, at any time.
    ONCE.call_once(|| _ = unsafe { libc::atexit(begin) });
}

/// Frees a finalized PE before an exit begins, or not at all.
pub(crate) fn release(shmem: Shmem) {
    let has_begun = HAS_BEGUN.lock().unwrap_or_else(PoisonError::into_inner);
    if *has_begun { std::mem::forget(shmem) } else { drop(shmem) }
}
