//! The result of a callback into the C++ headers, which make the calls to HIP, SYCL and the CUDA
//! runtime that the library needs.

use std::ffi::{CStr, c_char};

/// Null for success, or else a C string that says why the callback failed. Only C++ makes one.
#[repr(transparent)]
pub struct Outcome(*const c_char);

/// Copies a failure's reason. Pass it a callback's result directly, because the thread's next
/// callback may reuse the string's memory.
pub fn check(outcome: Outcome) -> Result<(), String> {
    if outcome.0.is_null() {
        return Ok(());
    }
    // SAFETY: the headers return a C string that lasts until this thread's next callback, and an
    // `Outcome` can neither be copied nor leave its thread.
    Err(unsafe { CStr::from_ptr(outcome.0) }.to_string_lossy().into())
}
