//! The addresses of listeners, and how to bind them and connect to them without blocking. Within a
//! machine an address is an abstract Unix socket, which leaves no file behind.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{self, UnixListener, UnixStream};
use std::{fmt, fs, io};

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrStorage, UnixAddr};

use super::connection::Connection;
use crate::interfaces::{Allowed, Interface, rank_address};

#[derive(Clone)]
pub enum Address {
    /// An abstract Unix socket's name.
    Local(String),
    Remote(SocketAddr),
}

impl Address {
    /// Names several addresses, for a message.
    pub fn list(addresses: &[Self]) -> String {
        Vec::from_iter(addresses.iter().map(Self::to_string)).join(", ")
    }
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

/// Begins to connect. The stream becomes writable once it has connected or failed.
pub fn start_connecting(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = new_socket(AddressFamily::Inet)?;
    match socket::connect(socket.as_raw_fd(), &SockaddrStorage::from(address)) {
        Ok(()) | Err(Errno::EINPROGRESS) => Ok(socket.into()),
        Err(errno) => Err(errno.into()),
    }
}

/// Connects to an abstract socket of this user's, and returns the listener's process id too. It
/// never blocks: a full backlog gives `WouldBlock`.
pub fn connect_local(name: &str) -> io::Result<(Connection, i32)> {
    let stream = UnixStream::from(new_socket(AddressFamily::Unix)?);
    socket::connect(stream.as_raw_fd(), &UnixAddr::new_abstract(name.as_bytes())?)?;
    stream.set_nonblocking(false)?;
    Connection::same_user(&stream).map(|pid| (Connection::new(stream.into()), pid))
}

/// Lists this machine's abstract sockets whose names begin with `start`, without that prefix.
pub fn local_names(start: &str) -> io::Result<BTreeSet<String>> {
    let (sockets, marker) = (fs::read("/proc/net/unix")?, format!(" @{start}"));
    // Each connection in a backlog is listed under its listener's name. The set drops those
    // repeats, or connecting once for each would double a stopped process's backlog.
    let sockets = String::from_utf8_lossy(&sockets);
    Ok(sockets.lines().filter_map(|line| Some(line.split_once(&marker)?.1.into())).collect())
}

pub fn bind_local(name: &str) -> io::Result<UnixListener> {
    UnixListener::bind_addr(&net::SocketAddr::from_abstract_name(name)?)
}

/// Binds a name that others can predict, and so take first. If another user has it, this binds the
/// name with `suffix` added.
pub fn bind_contested(name: &str, suffix: u64) -> io::Result<UnixListener> {
    match bind_local(name) {
        Err(error)
            if error.kind() == io::ErrorKind::AddrInUse && connect_contested(name).is_err() =>
        {
            bind_local(&format!("{name}+{suffix:016x}"))
        }
        other => other,
    }
}

/// Connects to what `bind_contested` has bound, with or without a suffix.
pub fn connect_contested(name: &str) -> io::Result<Connection> {
    let connected = connect_local(name).or_else(|error| {
        let suffixes = local_names(&format!("{name}+")).unwrap_or_default();
        suffixes
            .iter()
            .find_map(|suffix| connect_local(&format!("{name}+{suffix}")).ok())
            .ok_or(error)
    });
    connected.map(|(connection, _)| connection)
}

/// A name for this machine and network namespace. It is equal for processes that can reach each
/// other's abstract sockets, and so pass each other memory.
pub fn machine_name() -> io::Result<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    Ok(format!("{}-{}", boot.trim(), fs::metadata("/proc/self/ns/net")?.ino()))
}

/// Binds a free TCP port for other nodes to connect to, and returns its addresses too, joined by
/// commas. For a job of one machine it is on loopback only.
pub fn bind_tcp(one_machine: bool, allowed: &Allowed) -> io::Result<(TcpListener, String)> {
    let mut addresses =
        if one_machine { Vec::new() } else { allowed.addresses(&Interface::all()?) };
    addresses.truncate(16);
    if addresses.is_empty() {
        addresses.push(Ipv4Addr::LOCALHOST);
    }
    let listener = TcpListener::bind((
        if let [only] = addresses[..] { only } else { Ipv4Addr::UNSPECIFIED },
        0,
    ))?;
    let port = listener.local_addr()?.port();
    Ok((listener, Vec::from_iter(addresses.iter().map(|ip| format!("{ip}:{port}"))).join(",")))
}

/// Sorts another machine's addresses into the order in which to try them.
pub fn likeliest_first(mut addresses: Vec<SocketAddr>) -> Vec<Address> {
    if addresses.len() > 1 {
        let own = Interface::all().unwrap_or_default();
        addresses.sort_by_key(|address| rank_address(address.ip(), &own));
    }
    addresses.into_iter().map(Address::Remote).collect()
}
