//! The fabric route: operations on PEs of other nodes.
//!
//! A *lane* is one context's traffic. Its *link* to each destination is a bounded queue of *work
//! requests*: packed messages, and RMA transfers too large to pack. Messages and writes are
//! numbered on their link. The *target* applies them in that order, whatever order they arrive in,
//! and acknowledges the number that it has reached. Signal-after-data, fence and quiet rest on
//! those numbers alone.
//!
//! A request goes through `origin`, which locks its `lane`, onto a `link`. `network` posts it from
//! there, and on the far PE hands it to `target`. `message` has the wire format, and `buffers` the
//! memory that messages lie in.

mod buffers;
mod lane;
mod link;
mod message;
mod network;
mod origin;
mod target;

pub use lane::{Epoch, Receipt};
pub(crate) use message::MESSAGE_BYTES;
pub use message::{MAX_LANES, MAX_PES, SEGMENT_BYTES};
pub(crate) use network::Network;
pub use origin::LaneId;
pub(crate) use origin::Origin;
