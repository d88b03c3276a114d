//! A bootstrap that needs no launcher: one process runs a `server`, and every PE is its `client`.
//!
//! The clients need the server's `id`, which has its addresses and a token. They get that in one of
//! three ways:
//!
//! - The program asks for a unique ID in one process, and passes it to the PEs itself.
//! - PE 0 sends it through the program's `all_gather`.
//! - Every PE derives it from `torchrun`'s variables. Those are public, so between machines the
//!   user's `secret` is needed too.

pub mod all_gather;
mod client;
mod id;
mod messages;
mod secret;
mod server;
pub mod torchrun;

pub use all_gather::AllGather;
pub use client::Client;
pub use id::{ID_BYTES, ServerId};
pub use server::new_id;
#[cfg(test)]
pub use server::start;
