//! Accepts connections on a Unix socket and a TCP port, and hands over those that pass the
//! handshake.
//!
//! It never blocks on a client, so one that sends nothing holds nobody up, and a stopped PE needs
//! no time limit. When too many clients have yet to authenticate, it drops one. If that was a PE,
//! its `dialer` connects again.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixListener;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{Backlog, Shutdown, listen, shutdown};
use symheap_base::MOST_UNAUTHENTICATED;

use super::connection::{Connection, OtherUser, send_all};
use super::handshake::{
    Hello, Key, MAGIC, Nonce, Proof, Response, Role, Transcript, Unauthenticated, nonce,
};

/// An epoll event holds a client's number, or one of these for a listening socket.
const UNIX: u64 = u64::MAX;
const TCP: u64 = u64::MAX - 1;

/// A client that has not finished the handshake.
struct Client {
    connection: Unauthenticated,
    /// The client's address and ours, over TCP.
    ends: Option<(IpAddr, SocketAddr)>,
    /// The nonce that the client was sent, until it has given a valid response.
    challenge: Option<Nonce>,
}

/// What has become of a client.
pub enum Arrival {
    /// The client belongs to this job.
    Member(Connection, Hello),
    /// A client at this address has another key.
    Refused(IpAddr),
    /// A client on this machine belongs to another user.
    OtherUser(OtherUser),
}

/// A listener's descriptor is readable while `advance` has something to do.
pub struct Listener {
    events: Epoll,
    unix: Option<UnixListener>,
    tcp: Option<TcpListener>,
    link_timeout: Duration,
    /// By number, which is the order in which they connected.
    clients: BTreeMap<u64, Client>,
    accepted: u64,
}

impl Listener {
    pub fn new(link_timeout: Duration) -> io::Result<Self> {
        let (events, clients) = (Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?, BTreeMap::new());
        Ok(Self { events, unix: None, tcp: None, link_timeout, clients, accepted: 0 })
    }

    fn watch(&self, socket: impl AsFd, id: u64) -> io::Result<()> {
        Ok(self.events.add(socket, EpollEvent::new(EpollFlags::EPOLLIN, id))?)
    }

    pub fn serve_unix(&mut self, unix: UnixListener) -> io::Result<()> {
        unix.set_nonblocking(true)?;
        self.watch(&unix, UNIX).map(|()| self.unix = Some(unix))
    }

    pub fn serve_tcp(&mut self, tcp: TcpListener) -> io::Result<()> {
        listen(&tcp, Backlog::MAXCONN)?;
        tcp.set_nonblocking(true)?;
        self.watch(&tcp, TCP).map(|()| self.tcp = Some(tcp))
    }

    /// Handles one event, if one is ready. Nothing that a client does makes it fail.
    pub fn advance(&mut self, key: &Key) -> io::Result<Option<Arrival>> {
        let mut event = [EpollEvent::empty()];
        match self.events.wait(&mut event, EpollTimeout::ZERO).map(|count| (count, event[0].data()))
        {
            Ok((0, _)) | Err(Errno::EINTR) => Ok(None),
            Ok((_, socket @ (UNIX | TCP))) => self.accept(socket),
            Ok((_, client)) => Ok(self.read_from(client, key)),
            Err(errno) => Err(errno.into()),
        }
    }

    fn accept(&mut self, socket: u64) -> io::Result<Option<Arrival>> {
        if self.unauthenticated().count() >= MOST_UNAUTHENTICATED {
            self.drop_one();
        }
        let Err(error) = self.challenge(socket) else { return Ok(None) };
        if let Some(user) = OtherUser::behind(&error) {
            return Ok(Some(Arrival::OtherUser(user)));
        }
        // Linux also reports a new connection's own errors from `accept`. Only a lack of resources
        // is the listener's failure.
        let is_ours = [libc::EMFILE, libc::ENFILE, libc::ENOBUFS, libc::ENOMEM, libc::ENOSPC]
            .map(Some)
            .contains(&error.raw_os_error());
        if is_ours && !self.drop_one() { Err(error) } else { Ok(None) }
    }

    fn challenge(&mut self, socket: u64) -> io::Result<()> {
        let (accepted, ends) = match (socket, &self.unix, &self.tcp) {
            (UNIX, Some(unix), _) => {
                let stream = unix.accept()?.0;
                // A client of another user gets zeros, which tell it not to try again.
                Connection::same_user(&stream)
                    .inspect_err(|_| _ = send_all(&stream, &Proof::default()))?;
                (Connection::new(stream.into()), None)
            }
            (TCP, _, Some(tcp)) => {
                let (stream, theirs) = tcp.accept()?;
                let ends = (theirs.ip(), stream.local_addr()?);
                (Connection::over_tcp(stream, self.link_timeout)?, Some(ends))
            }
            _ => return Ok(()),
        };
        let (connection, nonce) = (Unauthenticated::new(accepted), nonce()?);
        connection.send(&[MAGIC, nonce])?;
        self.accepted += 1;
        self.watch(&connection.inner.socket, self.accepted)?;
        self.clients.insert(self.accepted, Client { connection, ends, challenge: Some(nonce) });
        Ok(())
    }

    fn unauthenticated(&self) -> impl DoubleEndedIterator<Item = (u64, Option<IpAddr>)> {
        let unauthenticated = self.clients.iter().filter(|(_, client)| client.challenge.is_some());
        unauthenticated.map(|(id, client)| (*id, client.ends.map(|(theirs, _)| theirs)))
    }

    /// Drops the oldest unauthenticated client of the address that has the most. Returns whether
    /// there was one.
    fn drop_one(&mut self) -> bool {
        let clients_from =
            |address| self.unauthenticated().filter(|(_, other)| *other == address).count();
        let chosen = self.unauthenticated().rev().max_by_key(|(_, address)| clients_from(*address));
        chosen.and_then(|(id, _)| self.remove(id)).inspect(Connection::hang_up).is_some()
    }

    fn remove(&mut self, id: u64) -> Option<Connection> {
        let accepted = self.clients.remove(&id)?.connection.inner;
        // Closing the socket would not take it out of the epoll set, if a forked child holds a
        // copy.
        let _ = self.events.delete(&accepted.socket);
        Some(accepted)
    }

    fn read_from(&mut self, id: u64, key: &Key) -> Option<Arrival> {
        let client = self.clients.get_mut(&id)?;
        let address = client.ends.map(|(theirs, _)| theirs);
        match client.advance(key) {
            Ok(hello) => hello.and_then(|hello| Some(Arrival::Member(self.remove(id)?, hello))),
            Err(error) => {
                self.remove(id)?.hang_up();
                address
                    .filter(|_| error.kind() == io::ErrorKind::PermissionDenied)
                    .map(Arrival::Refused)
            }
        }
    }

    /// Refuses all further connections, even if a forked child holds copies of the sockets.
    pub fn close(&self) {
        let unix = self.unix.iter().map(AsRawFd::as_raw_fd);
        for socket in unix.chain(self.tcp.iter().map(AsRawFd::as_raw_fd)) {
            let _ = shutdown(socket, Shutdown::Both);
        }
        self.clients.values().for_each(|client| client.connection.inner.hang_up());
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.0.as_fd()
    }
}

impl Client {
    fn advance(&mut self, key: &Key) -> io::Result<Option<Hello>> {
        let Some(challenge) = self.challenge else { return self.connection.receive() };
        let Some(Response { nonce, proof }) = self.connection.receive()? else { return Ok(None) };
        let transcript =
            Transcript { nonces: [challenge, nonce], server: self.ends.map(|(_, ours)| ours) };
        if !key.accepts(Role::Client, &transcript, &proof) {
            self.connection.send(&Proof::default())?;
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        self.challenge = None;
        self.connection.send(&key.prove(Role::Server, &transcript)).map(|()| None)
    }
}
