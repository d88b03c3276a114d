//! Reads a thread's files in /proc, for the hang monitor and for the sampling of polling loops.
//!
//! It also gives a known name to the threads that libfabric and PMIx start. The hang monitor would
//! otherwise take them for threads of the program, which could still end a wait.

use std::ffi::CStr;
use std::fs;

use nix::sys::prctl;

/// The name of the threads that libfabric and PMIx start. A program's threads are named after its
/// executable by default, and no file has a slash in its name.
const FABRIC_THREAD: &CStr = c"symheap/fabric";

/// Runs `open`, and marks the threads that it starts as the library's own. A new thread inherits
/// its creator's name, so the calling thread takes the marking name meanwhile.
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
