//! Ends the process at once, when the library ends a job.

use std::ffi::c_int;

use crate::bootstrap;

unsafe extern "C" {
    safe fn _exit(status: c_int) -> !;
}

/// Ends the process without running its exit handlers, since other threads may still use what those
/// would destroy. It flushes no output: `flush_streams` does that.
pub fn exit_now(status: i32) -> ! {
    bootstrap::before_abrupt_exit();
    _exit(status)
}
