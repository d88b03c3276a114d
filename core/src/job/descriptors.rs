//! Makes room for a job's sockets under the limit on open files.

use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use parking_lot::Mutex;

use super::listener::MOST_UNPROVEN;

/// For each other PE: the control channel's socket, and libfabric's two while both ends connect.
const FOR_EACH_PE: u64 = 3;
/// For two listeners' callers, and for what libfabric and a GPU's driver open once.
const FIXED: u64 = 2 * MOST_UNPROVEN as u64 + 128;

/// How far the soft limit has been raised.
static ADDED: Mutex<u64> = Mutex::new(0);

/// Adds what a job of this size may need to the soft limit, so that the program keeps what it had.
/// It goes no further, since programs size tables by that limit, and close every number below it.
pub fn make_room(npes: u32) {
    let (mut added, needed) = (ADDED.lock(), FIXED + FOR_EACH_PE * u64::from(npes));
    let Ok((soft, hard)) = getrlimit(RLIMIT_NOFILE) else { return };
    if needed > *added {
        // The job may well fit without it, and otherwise the call that fails names the limit.
        let _ = setrlimit(RLIMIT_NOFILE, soft.saturating_add(needed - *added).min(hard), hard);
        *added = needed;
    }
}
