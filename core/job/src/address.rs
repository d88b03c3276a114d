//! Where a listener is, and how to reach it without waiting.

use std::collections::BTreeSet;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixListener, UnixStream};
use std::{fmt, fs, io};

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrStorage, UnixAddr};

use crate::peer::Peer;

#[derive(Clone)]
pub enum Address {
    /// An abstract Unix socket's name.
    Local(String),
    Remote(SocketAddr),
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Local(_) => out.write_str("this machine"),
            Self::Remote(address) => address.fmt(out),
        }
    }
}

fn new_socket(family: AddressFamily) -> nix::Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    socket::socket(family, SockType::Stream, flags, None)
}

/// The stream becomes writable once it has connected or failed.
pub fn start_connecting(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = new_socket(AddressFamily::Inet)?;
    match socket::connect(socket.as_raw_fd(), &SockaddrStorage::from(address)) {
        Ok(()) | Err(Errno::EINPROGRESS) => Ok(socket.into()),
        Err(errno) => Err(errno.into()),
    }
}

/// Calls a process of this user's, and gives its id too. A full backlog is `WouldBlock`.
pub fn call_local(name: &str) -> io::Result<(Peer, i32)> {
    let stream = UnixStream::from(new_socket(AddressFamily::Unix)?);
    socket::connect(stream.as_raw_fd(), &UnixAddr::new_abstract(name.as_bytes())?)?;
    stream.set_nonblocking(false)?;
    Peer::same_user(&stream).map(|pid| (Peer::new(stream.into()), pid))
}

/// The rest of each of this machine's abstract names that start so.
pub fn local_names(start: &str) -> io::Result<BTreeSet<String>> {
    let (sockets, marker) = (fs::read("/proc/net/unix")?, format!(" @{start}"));
    // Each connection in a backlog is listed under its listener's name. One call for each line
    // would double a stopped process's backlog.
    let sockets = String::from_utf8_lossy(&sockets);
    Ok(sockets.lines().filter_map(|line| Some(line.split_once(&marker)?.1.into())).collect())
}

pub fn bind_local(name: &str) -> io::Result<UnixListener> {
    UnixListener::bind_addr(&net::SocketAddr::from_abstract_name(name)?)
}

/// Anyone can take a name that can be foreseen. If another user has, this adds `suffix` to it.
pub fn bind_contested(name: &str, suffix: u64) -> io::Result<UnixListener> {
    match bind_local(name) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse && call_contested(name).is_err() => {
            bind_local(&format!("{name}+{suffix:016x}"))
        }
        other => other,
    }
}

/// Finds what `bind_contested` has bound.
pub fn call_contested(name: &str) -> io::Result<Peer> {
    let called = call_local(name).or_else(|error| {
        let suffixes = local_names(&format!("{name}+")).unwrap_or_default();
        suffixes.iter().find_map(|suffix| call_local(&format!("{name}+{suffix}")).ok()).ok_or(error)
    });
    called.map(|(peer, _)| peer)
}
