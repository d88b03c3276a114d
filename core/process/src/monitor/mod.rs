//! The hang monitor: it takes this PE's snapshots for the watchdog, on the control thread.
//!
//! A wait that lasts enters itself in the table of waits, and the runtime samples loops that poll.
//! So a short wait pays nothing for any of this. At each *tick*, five times a second, the
//! `observer` makes a snapshot from those waits, the process's `threads` and the engine's `stalls`,
//! and sums it up as this PE's state.
//!
//! `service` tells PE 0 when that state changes, and answers PE 0's questions with whole snapshots.
//! On PE 0 it also runs the watchdog's judge. `status` asks for snapshots from outside the job.

mod ages;
mod external;
mod libraries;
mod observer;
mod service;
mod stalls;
mod status;
mod threads;
mod words;

pub use external::count_forks;
pub use service::{HangMonitor, observe};
pub use status::job_snapshot;
