//! What a rendezvous's clients and its server send each other, after the handshake.

use serde::{Deserialize, Serialize};

/// From a client to the server.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// A PE's part of a gather. Once all have come, the server sends them to PE 0.
    Note(String),
    /// PE 0's side of a scatter. The server sends each PE its own.
    Answers(Vec<String>),
    /// The PE has joined. Once all have, each gets an empty reply.
    Done,
    /// The PE cannot join, for this reason.
    Failed(String),
}

/// From the server to a client. An error is the last reply, and is the same for all clients.
pub type Reply = Result<Vec<String>, String>;
