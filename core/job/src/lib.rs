//! Being one of a job's processes: finding the others, and ending together.
//!
//! The PEs first exchange addresses, most often by a launcher (`bootstrap`, `join`). They then build the
//! control channel, a tree of sockets with PE 0 at its root and node leaders below. It carries
//! start-up, finalize, exits and failures, apart from the data path and under any launcher.
//!
//! Each connection is made by a `dialer` to a `listener`, starts with a `handshake`, and over TCP
//! has its `link` watched.

mod address;
mod bootstrap;
mod control;
mod descriptors;
mod dialer;
mod flush;
mod handshake;
mod join;
mod launcher;
mod link;
mod listener;
mod overdue;
mod peer;
mod plan;
mod relay;
mod root;
mod status;
#[cfg(test)]
mod tests;
mod vigil;

pub use address::{bind_local, call_local};
pub use bootstrap::{
    ID_BYTES, Launcher, Way, claim_report, is_mpi_running, launcher_rank, launcher_size, new_id,
};
pub use control::Control;
pub use descriptors::Room;
pub use flush::flush_streams;
pub use join::{Membership, confirm, join, random};
pub use overdue::within_limits;
pub use peer::Peer;
pub use status::{Running, running_jobs};

/// The status of the PEs that end because another has died. `oshrun` looks past it.
const PEER_LOST: i32 = 125;

/// Prints one line in one write, so that it stays whole among other PEs' output.
pub fn say(line: std::fmt::Arguments) {
    use std::io::Write;
    let line = crate::routine::in_programs_names(format!("{line}\n"));
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// Ends the process without its exit handlers, which its other threads are not ready for.
pub fn exit_now(status: i32) -> ! {
    bootstrap::before_abrupt_exit();
    // SAFETY: `_exit` has no conditions.
    unsafe { libc::_exit(status) }
}
