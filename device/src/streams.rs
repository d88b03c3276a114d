//! The library's small part in calls on streams, which the headers otherwise carry out: it turns a
//! routine's number into its name for messages, and counts the functions queued on
//! `symheap::host_stream`s so that finalize can wait for them.

use std::ffi::{CStr, CString};
use std::sync::LazyLock;

use bytemuck::Contiguous;
use parking_lot::{Condvar, Mutex};

use crate::routine::Routine;

static HOST_JOBS: Mutex<usize> = Mutex::new(0);
static HOST_IDLE: Condvar = Condvar::new();

/// The name of the headers' `Routine` with this number.
pub fn name(routine: u8) -> &'static CStr {
    static NAMES: LazyLock<Vec<CString>> = LazyLock::new(|| {
        let routines = (0..=Routine::MAX_VALUE).filter_map(Routine::from_integer);
        routines.map(|routine| CString::new(routine.to_string()).expect("a name")).collect()
    });
    NAMES.get(usize::from(routine)).map_or(c"symheap::on", CString::as_c_str)
}

/// Makes finalize wait for a matching `release_host`.
pub fn hold_host() {
    *HOST_JOBS.lock() += 1;
}

pub fn release_host() {
    let mut jobs = HOST_JOBS.lock();
    *jobs -= 1;
    if *jobs == 0 {
        HOST_IDLE.notify_all();
    }
}

/// Waits until no host stream has a job left.
pub(crate) extern "C" fn drain_host() {
    HOST_IDLE.wait_while(&mut HOST_JOBS.lock(), |jobs| *jobs != 0);
}
