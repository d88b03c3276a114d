//! How the two ends of a new connection prove to each other that they belong to one job.
//!
//! 1. The server sends a [`Challenge`]: a magic number and a nonce.
//! 2. The client sends a [`Response`]: its own nonce, and an HMAC of both under the job's key.
//! 3. The server sends its own HMAC of them, or zeros if the client's was wrong.
//! 4. The client sends its [`Hello`], on only one of the connections that it has opened.
//!
//! The key is never sent, and a client that lacks it is sent nothing that depends on it. On a Unix
//! socket each end also checks the other's user. `listener` plays the server, and `dialer` the
//! client.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use bytemuck::Pod;
use hmac_sha256::HMAC;
use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv};

use super::connection::{Connection, send_all};

/// Starts every challenge. Change it when the messages here change.
pub const MAGIC: [u8; 16] = *b"symheap-start-2\n";

pub type Nonce = [u8; 16];
pub type Proof = [u8; 32];
pub type Challenge = [Nonce; 2];
/// The client's PE, and the job's size.
pub type Hello = [i64; 2];

#[repr(C)]
#[derive(Clone, Copy, Pod, bytemuck::Zeroable)]
pub struct Response {
    pub nonce: Nonce,
    pub proof: Proof,
}

/// What a job's processes know, and others do not.
#[derive(Clone)]
pub struct Key {
    pub token: u64,
    /// The user's secret, for a token that anyone can work out. Only TCP needs it, since a Unix
    /// socket's user is checked.
    pub secret: Option<String>,
}

/// What both ends know of one connection.
pub struct Transcript {
    /// The server's nonce, and the client's.
    pub nonces: [Nonce; 2],
    /// The server's address, or `None` on a Unix socket.
    pub server: Option<SocketAddr>,
}

#[derive(Clone, Copy)]
pub enum Role {
    Client,
    Server,
}

impl Key {
    pub fn new(token: u64) -> Self {
        Self { token, secret: None }
    }

    fn mac(&self, role: Role, Transcript { nonces, server }: &Transcript) -> HMAC {
        let secret = server.and(self.secret.as_deref());
        let mut mac =
            HMAC::new([&self.token.to_le_bytes(), secret.unwrap_or("").as_bytes()].concat());
        mac.update([role as u8]);
        mac.update(nonces.as_flattened());
        // The proof covers the server's address. Otherwise an attacker could relay it from another
        // port, or from another machine that has one of the server's addresses, such as a container
        // bridge's. With a secret it covers only the port: the user then gives the address, which
        // NAT may change on the way.
        match (server, secret) {
            (Some(server), None) => mac.update(server.to_string()),
            (Some(server), Some(_)) => mac.update(server.port().to_le_bytes()),
            (None, _) => {}
        }
        mac
    }

    /// A number that only those who have the key can predict.
    pub fn derive_number(&self) -> u16 {
        let secret = self.secret.as_deref().unwrap_or("");
        let [low, high, ..] = HMAC::mac(self.token.to_le_bytes(), secret);
        u16::from_le_bytes([low, high])
    }

    pub fn prove(&self, role: Role, transcript: &Transcript) -> Proof {
        self.mac(role, transcript).finalize()
    }

    pub fn accepts(&self, role: Role, transcript: &Transcript, proof: &Proof) -> bool {
        self.mac(role, transcript).finalize_verify(proof)
    }
}

pub fn nonce() -> io::Result<Nonce> {
    let mut nonce = Nonce::default();
    getrandom::fill(&mut nonce).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(nonce)
}

/// A connection whose other end is not trusted yet, so no call on it blocks.
pub struct Unauthenticated {
    pub inner: Connection,
    arrived: Vec<u8>,
}

impl Unauthenticated {
    pub fn new(inner: Connection) -> Self {
        Self { inner, arrived: Vec::new() }
    }

    /// This does not block, since a new socket has room for all of the handshake.
    pub fn send(&self, message: &impl Pod) -> io::Result<()> {
        send_all(&self.inner.socket, bytemuck::bytes_of(message))
    }

    /// The next message, once all of it has come.
    pub fn receive<T: Pod>(&mut self) -> io::Result<Option<T>> {
        let mut rest = vec![0; size_of::<T>() - self.arrived.len()];
        match recv(self.inner.socket.as_raw_fd(), &mut rest, MsgFlags::MSG_DONTWAIT) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(count) => self.arrived.extend(&rest[..count]),
            Err(Errno::EAGAIN | Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        let is_whole = self.arrived.len() == size_of::<T>();
        Ok(is_whole.then(|| bytemuck::pod_read_unaligned(&std::mem::take(&mut self.arrived))))
    }
}
