//! The fabric route: operations on PEs of other nodes.
//!
//! A *lane* is one context's traffic. Its *link* to each destination is a bounded queue of *work
//! requests*: packed messages, and RMA transfers too large to pack. Messages and writes are
//! numbered on their link. The *target* applies them in that order, whatever order they arrive in,
//! and acknowledges the number that it has reached. Signal-after-data, fence and quiet rest on
//! those numbers alone, so work may take any of a PE's `rails`, one for each NIC.
//!
//! Where the provider keeps writes in order, those at the head of a link are *offloaded*: they have
//! no number, and finish once the NIC has delivered them. `offload` makes such writes of small puts.
//!
//! The collectives' lane is *lazy*: its senders seldom wait for an acknowledgement, so they get one
//! of its own only if they ask. It also carries two-sided sends, and keeps no fences.
//!
//! A request goes through `origin`, which locks its `lane`, onto one of its `links`. `poster` posts it from
//! there, and on the far PE `network` hands it to `target`, which notes what it owes in `acknowledgements`.
//! `message` has the wire format, and `buffers` the memory that messages lie in. `keys` and
//! `awaited` have what a lane has asked its peers for, and `staging` takes what RMA turns down.

mod acknowledgements;
mod awaited;
mod buffers;
mod keys;
mod lane;
mod lane_id;
mod link;
mod links;
mod message;
mod network;
mod offload;
mod origin;
mod paths;
mod poster;
mod rails;
mod staging;
mod tally;
mod target;

pub use lane::Receipt;
pub use lane_id::LaneId;
pub use links::Epoch;
pub(crate) use message::{LONG_MESSAGE_BYTES, MESSAGE_BYTES};
pub use message::{MAX_LANES, MAX_PES, MAX_RAILS};
pub(crate) use network::Network;
pub(crate) use origin::Origin;
pub(crate) use paths::Paths;
pub use rails::Traffic;
pub use tally::{Counters, Tally};
#[cfg(all(test, not(loom)))]
pub(crate) use {buffers::Buffers, message::Sender, rails::Rails, target::Target, target::ThisPe};
