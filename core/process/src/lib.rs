//! The one PE that this process is, from init to exit. The C API and the Rust API both use it.
//!
//! | Module | Job |
//! |---|---|
//! | `globals` | The process-wide state, which the rest of `core/` does without |
//! | `init`, `startup` | Joining the job, and making the PE |
//! | `programs`, `separate_files` | At start-up: comparing executables, and passing memory files |
//! | `finalize`, `exit` | The ways in which a PE ends |
//! | `statics`, `fork`, `suspend` | Making static data symmetric, and copying it for a fork |
//! | `monitor` | The hang monitor, which takes this PE's snapshots for the watchdog |
//! | `profile` | Starting a profile or a trace, and writing its files |
//!
//! This crate is a part of symheap and has no stable interface of its own.

mod exit;
mod finalize;
mod fork;
mod globals;
mod init;
mod monitor;
mod profile;
mod programs;
mod separate_files;
mod startup;
mod statics;
mod suspend;

pub use exit::{exit_without_handlers, global_exit};
pub use finalize::{finalize, is_nested, keep_memory};
pub use fork::{note_wrapped_fork, watch_forks, wrap_fork};
pub use globals::{
    absence, control, current, fail, identity, is_exiting, own_number, own_place, refuse,
};
pub use init::{Options, init, while_starting};
pub use monitor::job_snapshot;
pub use profile::is_profiled;
