//! The fabric route: operations on PEs of other nodes.
//!
//! A *lane* is one context's traffic. Its *link* to each destination is a bounded queue of
//! *steps*: packed messages, and RMA transfers too large to pack. Messages and writes are
//! numbered, the *target* applies them in that order whatever order they arrive in, and it
//! acknowledges the number that it has reached. Signal-after-data, fence and quiet rest on
//! those numbers alone.

mod buffers;
mod lane;
mod link;
mod message;
mod network;
mod origin;
mod target;

pub use lane::{Epoch, Receipt};
pub(crate) use message::MESSAGE_BYTES;
pub use message::{MAX_LANES, MAX_PES};
pub(crate) use network::Network;
pub use origin::LaneId;
pub(crate) use origin::Origin;

/// Spaces are opened to RMA in segments of this size, each when a peer first needs it, because
/// RDMA providers pin what is registered.
pub const SEGMENT_BYTES: u64 = 32 << 20;
