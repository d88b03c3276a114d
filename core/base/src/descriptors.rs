//! Raises the limit on open files, to make room for a job's sockets and memory files.
//!
//! What the library needs is added to the soft limit, so that the program keeps as many as it had.
//! The limit is raised no further, since some programs size tables by it, or close every descriptor
//! below it.

use std::{fs, io};

use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use parking_lot::Mutex;

/// The most connections that one listener keeps open before they have finished the handshake.
pub const MOST_UNAUTHENTICATED: usize = 64;
/// Descriptors for each other PE: the control channel's socket, and libfabric's two while both ends
/// connect at once.
const FOR_EACH_PE: u64 = 3;
/// Descriptors for the unauthenticated clients of two listeners, and for what libfabric and a GPU's
/// driver open once.
const FIXED: u64 = 2 * MOST_UNAUTHENTICATED as u64 + 128;
/// Descriptors for the sockets that pass a memory file to the node's other PEs.
const FOR_PASSING: u64 = 8;

/// How many descriptors the library needs now.
struct Needs {
    sockets: u64,
    files: u64,
    /// How far the soft limit has been raised: the largest sum of `sockets` and `files` so far.
    added: u64,
}

static NEEDS: Mutex<Needs> = Mutex::new(Needs { sockets: 0, files: 0, added: 0 });

impl Needs {
    /// Raises the soft limit by whatever need is new, and to at least `least`.
    fn raise_limit(&mut self, least: u64) {
        let Ok((soft, hard)) = getrlimit(RLIMIT_NOFILE) else { return };
        let more = (self.sockets + self.files).saturating_sub(self.added);
        let wanted = soft.saturating_add(more).max(least).min(hard);
        if wanted > soft {
            // A failure is ignored: the job may fit anyway, and otherwise the call that runs out of
            // descriptors names the limit.
            let _ = setrlimit(RLIMIT_NOFILE, wanted, hard);
        }
        self.added += more;
    }
}

/// Raises the limit for the sockets of a job of this size.
pub fn make_room(npes: u32) {
    let mut needs = NEEDS.lock();
    needs.sockets = needs.sockets.max(FIXED + FOR_EACH_PE * u64::from(npes));
    needs.raise_limit(0);
}

/// The descriptors that are set aside for one space's memory files. Dropping it frees them for
/// another space.
#[derive(Default)]
pub struct Room(u64);

impl Room {
    /// Makes room for `more` files beside the `held` ones, unless the hard limit forbids it.
    pub fn widen(&mut self, held: usize, more: usize) -> io::Result<()> {
        let open = fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
        let (least, (_, hard)) = ((open + more) as u64 + FOR_PASSING, getrlimit(RLIMIT_NOFILE)?);
        if least > hard {
            return Err(io::Error::other(format!(
                "{more} more memory files would take this PE to {least} open files, over its hard \
                 limit of {hard}; ask for less, raise ulimit -n, or raise ulimit -f so that each \
                 file holds more"
            )));
        }
        let (mut needs, room) = (NEEDS.lock(), (held + more) as u64);
        needs.files = needs.files - self.0 + room;
        self.0 = room;
        needs.raise_limit(least);
        Ok(())
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        if self.0 != 0 {
            NEEDS.lock().files -= self.0;
        }
    }
}
