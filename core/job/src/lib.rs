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
mod dialer;
mod exit;
mod flush;
mod handshake;
mod join;
mod launcher;
mod link;
mod listener;
mod monitor;
pub mod network;
mod overdue;
mod peer;
mod placement;
mod plan;
mod relay;
mod root;
pub mod settings;
pub mod status;
#[cfg(test)]
mod tests;

pub use address::{bind_local, call_local};
pub use bootstrap::{
    ID_BYTES, Launcher, Way, claim_report, is_mpi_running, launcher_rank, launcher_size, new_id,
};
pub use control::{Control, Job};
pub use exit::exit_now;
pub use flush::flush_streams;
pub use join::{Membership, confirm, join, random};
pub use monitor::{Monitor, Verdict};
pub use overdue::within_limits;
pub use peer::Peer;
pub use placement::{Cores, Placement};
pub use settings::Settings;
