//! The control channel: messages up to PE 0 and down to all PEs, on the tree that `join` has built.
//!
//! It carries init's gathers, finalize, exits, failures and the watchdog's questions. It has a
//! thread of its own, so neither a full data path nor a hung program can block it.
//!
//! The PE's other threads use the `handle`, which implements the trait in `job`. They talk to the
//! control thread through `shared`. That thread runs the `relay`, which forwards `messages`, calls
//! the hang `monitor`, and on PE 0 lets `root` decide. `local_pes` deals with this machine's other
//! processes when the job ends. `reporter` gathers a profile just before that, and `offset`
//! compares the PEs' clocks for a trace. `gather` has what init's gathers send.

pub mod gather;
mod handle;
mod job;
mod local_pes;
pub mod messages;
mod monitor;
mod offset;
mod relay;
mod reporter;
mod root;
mod shared;

pub use handle::Control;
pub use job::Job;
pub use monitor::{Monitor, Verdict};
pub use reporter::Reporter;
