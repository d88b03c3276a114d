//! The engine that carries out what a caller cannot do with a load or a store.
//!
//! A kernel's put travels through these modules in order. [`ring`] hands its entry to
//! `ring_server`, which makes it a [`Request`]. `fabric::lane` packs that into a message, and
//! `fabric::network` posts the message through a [`Provider`]. On the far PE, `fabric::target`
//! applies it to that PE's [`Memory`]. Whatever touches GPU memory on the way goes through [`gpu`].
//!
//! The [`Engine`] ties them together, and whichever thread has time drives it: a waiting host
//! thread, or the [`Proxy`] thread. Where a comment on memory shared with kernels says "the proxy",
//! it means whichever of the two is driving.
//!
//! A *near* PE is this one or a *neighbour* on the same node, and a *far* PE is on another node.
//!
//! This crate is a part of symheap and has no stable interface of its own.

mod atomic;
mod buffer;
mod copy;
pub mod descriptor;
mod doorbell;
mod engine;
mod fabric;
mod fault;
pub mod gpu;
pub mod libfabric;
mod memory;
mod observer;
mod outstanding;
mod owner;
pub mod pinning;
mod prefetch;
mod progress;
pub mod provider;
mod receives;
mod request;
pub mod ring;
mod ring_server;
mod routes;
mod scheduler;
mod segment;
pub mod signal_handlers;
pub mod stack;
pub mod sync;
#[cfg(all(test, not(loom)))]
mod tests;
mod thread;
pub mod trigger;

pub use atomic::{Atomic, Word};
pub use buffer::{Dest, Mapped, Side, Source};
pub use engine::{Counts, Engine, Fabric, MAX_PLATFORMS};
pub use fabric::{Counters, Epoch, LaneId, MAX_LANES, MAX_PES, MAX_RAILS, Receipt, Tally, Traffic};
pub use fault::Fault;
pub use memory::Memory;
pub use observer::{Completed, Observer};
pub use outstanding::{GpuState, LinkState, Outstanding, RingState};
pub use owner::EngineOwner;
pub use progress::Progress;
pub use provider::Provider;
pub use receives::{MAX_SEND, ReceiveQueue, Received};
pub use request::{Action, LocalSignal, Request};
pub use segment::SEGMENT_BYTES;
pub use thread::{Proxy, ProxyOptions, spawn_without_signals};
