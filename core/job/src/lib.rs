//! Being one of a job's processes: reading the settings, finding the other PEs, and ending
//! together.
//!
//! An init goes through these modules in order:
//!
//! 1. `settings` reads the environment.
//! 2. `bootstrap` opens a first, slow channel to PE 0, through the launcher or a rendezvous.
//! 3. `join` passes addresses over that, and connects the PEs in a tree. The result is this
//!    process's `membership`, which lasts until it exits.
//! 4. `control` runs the *control channel* on that tree. It carries init's gathers, finalize,
//!    exits and failures, apart from the data path and under any launcher.
//! 5. `network` opens the data path between nodes, and `placement` works out the PE's cores.
//!
//! `socket` makes and checks the connections for steps 2 to 4. `status` lets `symheap status` find
//! a running job. The tests in `scale` count what a start costs.
//!
//! This crate is a part of symheap and has no stable interface of its own.

mod bootstrap;
mod control;
mod debug;
mod exit;
mod flush;
mod gfortran;
mod interfaces;
mod join;
mod loader;
mod membership;
pub mod network;
mod placement;
mod random;
#[cfg(test)]
mod scale;
pub mod settings;
mod socket;
pub mod status;

pub use bootstrap::{
    Bootstrap, ID_BYTES, Launcher, before_exit, claim_report, is_mpi_running, launcher_rank,
    launcher_size, new_id,
};
pub use control::{Control, Job, Monitor, Reporter, Verdict};
pub use exit::exit_now;
pub use flush::flush_streams;
pub use join::{confirm, join, within_limits};
pub use membership::Membership;
pub use placement::{Cores, Placement, allowed_cores, core_list};
pub use random::random;
pub use settings::Settings;
pub use socket::{Connection, bind_local, connect_local};
