//! What a process keeps of its job from its first init to its exit. `join` makes it, and each
//! init's control thread uses its connections.

use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixListener;

use nix::sys::socket::{SockaddrIn, getsockname};
use symheap_base::Layout;

use crate::socket::Connection;

/// This process's place in its job.
pub struct Membership {
    pub me: u32,
    pub layout: Layout,
    /// The job's secret, which authenticates its connections and its messages on the fabric.
    pub token: u64,
    /// The most static data that any PE has.
    pub static_bytes: usize,
    /// The node's memory file, which holds its heaps, static data and system spaces.
    pub memory: OwnedFd,
    /// The connection toward PE 0. Only PE 0 has none.
    pub(crate) parent: Option<Connection>,
    pub(crate) children: Vec<Connection>,
    /// The socket that `symheap status` connects to.
    pub(crate) status: Option<UnixListener>,
}

impl Membership {
    /// This machine's address on a connection to another machine, if this PE has one. Other
    /// machines are thus known to reach it.
    pub fn routable_address(&self) -> Option<Ipv4Addr> {
        let is_remote =
            |connection: &&Connection| !self.layout.share_machine(self.me, connection.pe);
        let connection = self.parent.iter().chain(&self.children).find(is_remote)?;
        getsockname::<SockaddrIn>(connection.socket.as_raw_fd()).ok().map(|address| address.ip())
    }

    /// Every socket held here, for a forked child to close.
    pub fn sockets(&self) -> impl Iterator<Item = RawFd> {
        let tree = self
            .parent
            .iter()
            .chain(&self.children)
            .map(|connection| connection.socket.as_raw_fd());
        tree.chain(self.status.as_ref().map(AsRawFd::as_raw_fd))
    }
}
