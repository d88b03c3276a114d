//! Takes calls on a Unix socket and a TCP port, and hands over the callers that are of this job.
//!
//! It waits for no caller, so one that says nothing holds nobody up, and one that is stopped needs
//! no time limit. When too many have yet to prove themselves it drops one, and a PE calls again.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixListener;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{Backlog, Shutdown, listen, shutdown};

use symheap_base::MOST_UNPROVEN;

use crate::handshake::{
    Hello, Key, MARK, Nonce, Proof, Response, Role, Transcript, Unproven, nonce,
};
use crate::peer::{OtherUser, Peer, send_all};

/// Events name a caller, or one of these.
const UNIX: u64 = u64::MAX;
const TCP: u64 = u64::MAX - 1;

struct Caller {
    connection: Unproven,
    /// Its address and ours, over TCP.
    ends: Option<(IpAddr, SocketAddr)>,
    /// Until it has answered that.
    challenge: Option<Nonce>,
}

pub enum Arrival {
    Member(Peer, Hello),
    /// A caller from there has another key.
    Refused(IpAddr),
    /// A caller on this machine has been turned away.
    Stranger(OtherUser),
}

/// Its descriptor is readable while `advance` has something to do.
pub struct Listener {
    events: Epoll,
    unix: Option<UnixListener>,
    tcp: Option<TcpListener>,
    link_timeout: Duration,
    /// By the order of their calls.
    callers: BTreeMap<u64, Caller>,
    calls: u64,
}

impl Listener {
    pub fn new(link_timeout: Duration) -> io::Result<Self> {
        let (events, callers) = (Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?, BTreeMap::new());
        Ok(Self { events, unix: None, tcp: None, link_timeout, callers, calls: 0 })
    }

    fn watch(&self, socket: impl AsFd, name: u64) -> io::Result<()> {
        Ok(self.events.add(socket, EpollEvent::new(EpollFlags::EPOLLIN, name))?)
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

    /// Does one thing that is ready. Nothing that a caller does makes it fail.
    pub fn advance(&mut self, key: &Key) -> io::Result<Option<Arrival>> {
        let mut event = [EpollEvent::empty()];
        match self.events.wait(&mut event, EpollTimeout::ZERO).map(|count| (count, event[0].data()))
        {
            Ok((0, _)) | Err(Errno::EINTR) => Ok(None),
            Ok((_, socket @ (UNIX | TCP))) => self.take_call(socket),
            Ok((_, caller)) => Ok(self.hear(caller, key)),
            Err(errno) => Err(errno.into()),
        }
    }

    fn take_call(&mut self, socket: u64) -> io::Result<Option<Arrival>> {
        if self.unproven().count() >= MOST_UNPROVEN {
            self.drop_one();
        }
        let Err(error) = self.challenge(socket) else { return Ok(None) };
        if let Some(user) = OtherUser::behind(&error) {
            return Ok(Some(Arrival::Stranger(user)));
        }
        // Linux also gives a new connection's own errors here.
        let is_ours = [libc::EMFILE, libc::ENFILE, libc::ENOBUFS, libc::ENOMEM, libc::ENOSPC]
            .map(Some)
            .contains(&error.raw_os_error());
        if is_ours && !self.drop_one() { Err(error) } else { Ok(None) }
    }

    fn challenge(&mut self, socket: u64) -> io::Result<()> {
        let (peer, ends) = match (socket, &self.unix, &self.tcp) {
            (UNIX, Some(unix), _) => {
                let stream = unix.accept()?.0;
                // This tells it not to call again.
                Peer::same_user(&stream)
                    .inspect_err(|_| _ = send_all(&stream, &Proof::default()))?;
                (Peer::new(stream.into()), None)
            }
            (TCP, _, Some(tcp)) => {
                let (stream, theirs) = tcp.accept()?;
                let ends = (theirs.ip(), stream.local_addr()?);
                (Peer::over_tcp(stream, self.link_timeout)?, Some(ends))
            }
            _ => return Ok(()),
        };
        let (connection, nonce) = (Unproven::new(peer), nonce()?);
        connection.send(&[MARK, nonce])?;
        self.calls += 1;
        self.watch(&connection.peer.socket, self.calls)?;
        self.callers.insert(self.calls, Caller { connection, ends, challenge: Some(nonce) });
        Ok(())
    }

    fn unproven(&self) -> impl DoubleEndedIterator<Item = (u64, Option<IpAddr>)> {
        let unproven = self.callers.iter().filter(|(_, caller)| caller.challenge.is_some());
        unproven.map(|(name, caller)| (*name, caller.ends.map(|(theirs, _)| theirs)))
    }

    /// Drops the oldest call from the address that has made most. Returns whether there was one.
    fn drop_one(&mut self) -> bool {
        let calls_from = |address| self.unproven().filter(|(_, other)| *other == address).count();
        let chosen = self.unproven().rev().max_by_key(|(_, address)| calls_from(*address));
        chosen.and_then(|(name, _)| self.remove(name)).inspect(Peer::hang_up).is_some()
    }

    fn remove(&mut self, name: u64) -> Option<Peer> {
        let peer = self.callers.remove(&name)?.connection.peer;
        // A forked child may hold a copy, which would keep it in the set.
        let _ = self.events.delete(&peer.socket);
        Some(peer)
    }

    fn hear(&mut self, name: u64, key: &Key) -> Option<Arrival> {
        let caller = self.callers.get_mut(&name)?;
        let address = caller.ends.map(|(theirs, _)| theirs);
        match caller.advance(key) {
            Ok(hello) => hello.and_then(|hello| Some(Arrival::Member(self.remove(name)?, hello))),
            Err(error) => {
                self.remove(name)?.hang_up();
                address
                    .filter(|_| error.kind() == io::ErrorKind::PermissionDenied)
                    .map(Arrival::Refused)
            }
        }
    }

    /// Refuses all further calls, even if a forked child holds copies of the sockets.
    pub fn close(&self) {
        let unix = self.unix.iter().map(AsRawFd::as_raw_fd);
        for socket in unix.chain(self.tcp.iter().map(AsRawFd::as_raw_fd)) {
            let _ = shutdown(socket, Shutdown::Both);
        }
        self.callers.values().for_each(|caller| caller.connection.peer.hang_up());
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.0.as_fd()
    }
}

impl Caller {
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
