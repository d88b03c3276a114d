//! Asks a job's PEs for their snapshots through their status sockets, as `symheap status` does.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use symheap_job::Connection;
use symheap_job::status::Running;
use symheap_watchdog::{Snapshot, Urgency};

/// How long PE 0 gets for a job snapshot, and then the PEs that it missed for their own answers.
const ROOT_TIMEOUT: Duration = Duration::from_secs(4);
const OWN_TIMEOUT: Duration = Duration::from_secs(1);

/// What a client asks over a PE's status socket.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Request {
    /// Answered with the PE's own snapshot.
    Own,
    /// Answered by PE 0 with a job snapshot.
    All,
    /// As `Own`, from a PE that reports a passed limit because PE 0 does not.
    Report(Urgency),
}

/// Every PE's snapshot, or `None` for a PE that does not answer. PEs on other machines are reached
/// through PE 0, if that is on this machine.
pub fn job_snapshot(job: &Running) -> Vec<Option<Snapshot>> {
    let from_root = job.ask(0, Request::All).and_then(|root| {
        root.set_receive_timeout(ROOT_TIMEOUT);
        root.receive::<Vec<Option<Snapshot>>>().ok()
    });
    let mut snapshots = from_root.unwrap_or_default();
    snapshots.resize(job.npes as usize, None);
    // A stopped PE also silences the PEs below it in the control channel's tree, so ask those
    // directly.
    ask_missing(job, &mut snapshots, Request::Own);
    snapshots
}

/// Asks each PE of this machine whose snapshot is not known. Returns the connections.
pub(super) fn ask_missing(
    job: &Running,
    snapshots: &mut [Option<Snapshot>],
    request: Request,
) -> Vec<(u32, Connection)> {
    let missed = job.local.keys().filter(|pe| snapshots[**pe as usize].is_none());
    let asked = Vec::from_iter(missed.filter_map(|pe| Some((*pe, job.ask(*pe, request)?))));
    let deadline = Instant::now() + OWN_TIMEOUT;
    for (pe, peer) in &asked {
        peer.set_deadline(deadline);
        snapshots[*pe as usize] = peer.receive().ok();
    }
    asked
}
