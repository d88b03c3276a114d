//! Ending the process at once.

/// Ends the process without its exit handlers, which its other threads are not ready for.
pub fn exit_now(status: i32) -> ! {
    crate::bootstrap::before_abrupt_exit();
    // SAFETY: `_exit` has no conditions.
    unsafe { libc::_exit(status) }
}
