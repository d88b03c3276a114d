//! The hang monitor: it takes this PE's snapshots for the watchdog, on the control thread.
//!
//! A wait that lasts enters itself in the table of waits, and the runtime samples loops that poll.
//! At each tick the `observer` looks at those, at the process's `threads` and at the engine.
//! `service` tells PE 0 when this PE's state changes, and answers PE 0's questions with snapshots.
//! On PE 0 it also runs the watchdog's judge. Until a wait has lasted, none of this costs it anything.

mod ages;
mod libraries;
mod observer;
mod outsiders;
mod service;
mod stalls;
mod status;
mod threads;
mod words;

pub use outsiders::count_forks;
pub use service::{HangMonitor, observe};
pub use status::job_snapshot;
