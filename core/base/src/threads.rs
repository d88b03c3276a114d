//! What Linux says of this process's threads, and a mark for those that our dependencies start.

use std::ffi::CStr;
use std::fs;

use nix::sys::prctl;

/// A thread starts with its creator's name. No executable can have this one, because of the slash.
const FABRIC_THREAD: &CStr = c"symheap/fabric";

/// Runs `open`, and counts the threads that it starts as the library's own.
pub fn as_library_threads<T>(open: impl FnOnce() -> T) -> T {
    let name = prctl::get_name().ok().filter(|_| prctl::set_name(FABRIC_THREAD).is_ok());
    let result = open();
    name.map(|name| prctl::set_name(&name));
    result
}

/// One of a thread's files in `/proc`. It is empty once the thread has exited.
pub fn read(thread: i32, file: &str) -> String {
    fs::read_to_string(format!("/proc/self/task/{thread}/{file}")).unwrap_or_default()
}

/// How often a thread has gone to sleep.
pub fn sleeps(thread: i32) -> u64 {
    let status = read(thread, "status");
    let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
    count.and_then(|count| count.trim().parse().ok()).unwrap_or(0)
}

