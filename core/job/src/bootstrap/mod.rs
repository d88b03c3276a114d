//! How PEs first reach each other, before there is a control channel.
//!
//! Every kind of bootstrap gives the same small `channel` to PE 0 and back, and `open` chooses one:
//!
//! - Under a `launcher` that speaks `pmi`, `pmi2` or `pmix`, the PEs learn where PE 0 is from the
//!   launcher's key-value `store`, and the channel goes through each machine's `delegates`.
//! - With a unique ID, the program's all-gather or torchrun's variables, it is a `rendezvous`: one
//!   process runs a server, and every PE connects to it.
//!
//! The program's `mpi` may share the connection to the launcher. `exit_hooks` tells the launcher
//! what it must hear when this process ends.

mod channel;
pub mod delegates;
pub mod dial;
mod exit_hooks;
mod launcher;
mod libpmi2;
mod libpmix;
mod mpi;
mod open;
mod pmi;
mod pmi2;
mod pmi_fd;
mod pmix;
pub mod rendezvous;
pub mod store;

pub use channel::Channel;
pub use exit_hooks::{before_abrupt_exit, before_exit, before_job_ends};
pub use launcher::{Launcher, launcher_size};
pub use mpi::is_running as is_mpi_running;
pub use open::{Bootstrap, claim_report, launcher_rank, open};
pub use rendezvous::{ID_BYTES, new_id};
