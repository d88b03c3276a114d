//! Rings carry entries from many kernel threads to the one engine.
//!
//! A producer takes a *ticket* from a counter that only kernels touch, waits until
//! `ticket < consumed + RING_SLOTS`, and *publishes* its entry in that ticket's slot. The consumer
//! reads tickets in order, and reports two positions back: `consumed`, which frees slots, and
//! `completed`, which ends a kernel's quiet, get or fetch.
//!
//! This folder has the shared memory and the host's half of that protocol. The producer's half is
//! in the device headers, and `ring_server` carries the entries out.

mod consumer;
pub mod host_call;
mod layout;
#[cfg(all(test, loom))]
mod loom_tests;
mod marks;
mod pending;
mod slot;
mod sync;

pub use consumer::Consumer;
pub use layout::*;
pub use pending::PendingEntries;
pub use slot::publish;
