//! The engine that carries out what a caller cannot do with a load or a store.
//!
//! A kernel's put travels through these modules in order: [`ring`] hands its entry to
//! `ring::server`, `fabric::lane` packs it, `fabric::network` posts it through a [`Provider`],
//! and on the far PE `fabric::target` applies it to that PE's [`Memory`]. The [`Engine`] ties
//! them together, and whichever thread has time drives it: a waiting host thread, or the
//! [`Proxy`].
//!
//! This crate is a part of symheap and has no stable interface of its own.

mod copy;
pub mod descriptor;
mod doorbell;
mod engine;
mod fabric;
mod fault;
pub mod gpu;
pub mod handlers;
pub mod libfabric;
mod memory;
mod outstanding;
#[cfg(test)]
mod planted;
mod progress;
pub mod provider;
mod request;
pub mod ring;
mod routes;
mod scheduler;
pub mod stack;
pub mod sync;
#[cfg(all(test, not(loom)))]
mod tests;
mod thread;
pub mod trigger;

pub use engine::{Counts, Driving, Engine, Fabric, Host, MAX_PLATFORMS};
pub use fabric::{Epoch, LaneId, MAX_LANES, MAX_PES, Receipt, SEGMENT_BYTES};
pub use fault::Fault;
pub use memory::{Located, Memory, Side};
pub use outstanding::{GpuState, LinkState, Outstanding, RingState};
pub use progress::Progress;
pub use provider::Provider;
pub use request::{Action, Atomic, Request, Sequel};
pub use thread::{Proxy, ProxyOptions, spawn_without_signals};
