//! Authenticated connections between a job's processes, for the rendezvous and the control channel.
//! No PE's data crosses them: that goes through shared memory or libfabric.
//!
//! A `dialer` connects to a `listener` at some `address`: an abstract Unix socket within a machine,
//! or a TCP port. Both ends prove in a `handshake` that they belong to the same job. The result is
//! a `connection`, which carries typed messages, and over TCP has its `liveness` checked.

mod address;
mod connection;
mod dialer;
mod handshake;
mod listener;
pub mod liveness;
#[cfg(test)]
mod tests;

pub use address::{
    Address, bind_contested, bind_local, bind_tcp, connect_local, likeliest_first, local_names,
    machine_name,
};
#[cfg(test)]
pub use connection::RECEIVED;
pub use connection::{Connection, OtherUser, SAME_USER_REMEDY, send_all};
pub use dialer::{Dialer, Progress};
pub use handshake::{Hello, Key, nonce};
pub use listener::{Arrival, Listener};
