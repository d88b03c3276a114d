//! A connection between two of a job's processes. It carries serialized messages, each with its
//! length in front, and over a Unix socket also file descriptors.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{
    self, ControlMessage, ControlMessageOwned, MsgFlags, Shutdown, SockaddrIn, sockopt,
};
use nix::sys::time::TimeVal;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::liveness::{CHECK_INTERVAL, Liveness};

/// Longer than any real message, and short enough that a corrupt length cannot exhaust memory.
const LONGEST_MESSAGE: usize = 256 << 20;

#[cfg(test)]
thread_local! {
    /// The length of each message that this thread has received.
    pub static RECEIVED: std::cell::RefCell<Vec<usize>> = const { std::cell::RefCell::new(Vec::new()) };
}

/// The user at the other end of a Unix socket, when that is not this process's.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("another user's process (user {0})")]
pub struct OtherUser(pub u32);

/// What to tell the user about an `OtherUser`.
pub const SAME_USER_REMEDY: &str = "start every PE as the same user";

impl OtherUser {
    /// The other user, if that is what `error` is about.
    pub fn behind(error: &io::Error) -> Option<Self> {
        error.get_ref()?.downcast_ref().copied()
    }
}

/// A connected socket: Unix within a node, and TCP between nodes. Its sends and receives block.
pub struct Connection {
    /// On the control channel, the PE at the other end.
    pub pe: u32,
    pub socket: OwnedFd,
    /// `Some` for a TCP connection that is being checked. Its blocking calls then return every
    /// `CHECK_INTERVAL`, for the check.
    liveness: Mutex<Option<Liveness>>,
}

fn retrying<T>(mut call: impl FnMut() -> nix::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            result => return Ok(result?),
        }
    }
}

/// Sends what fits. A closed socket gives an error, and no SIGPIPE.
fn send_some(to: impl AsFd, bytes: &[u8]) -> nix::Result<usize> {
    socket::send(to.as_fd().as_raw_fd(), bytes, MsgFlags::MSG_NOSIGNAL)
}

pub fn send_all(to: impl AsFd, mut rest: &[u8]) -> io::Result<()> {
    while !rest.is_empty() {
        rest = &rest[retrying(|| send_some(&to, rest))?..];
    }
    Ok(())
}

fn time_value(limit: Duration) -> TimeVal {
    TimeVal::new(limit.as_secs() as _, limit.subsec_micros().into())
}

impl Connection {
    pub fn new(socket: OwnedFd) -> Self {
        Self { pe: 0, socket, liveness: Mutex::new(None) }
    }

    /// A TCP connection, whose sends and receives fail once the other machine has been silent for
    /// `link_timeout`.
    pub fn over_tcp(stream: TcpStream, link_timeout: Duration) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(CHECK_INTERVAL))?;
        stream.set_write_timeout(Some(CHECK_INTERVAL))?;
        let liveness = Mutex::new(Some(Liveness::start(&stream, link_timeout)?));
        Ok(Self { pe: 0, socket: stream.into(), liveness })
    }

    /// The id of the process at the other end of a Unix socket, or an error if that is another
    /// user's. Anyone can connect to an abstract socket, or take its name.
    pub fn same_user(socket: &impl AsFd) -> io::Result<i32> {
        let other = socket::getsockopt(socket, sockopt::PeerCredentials)?;
        if other.uid() == nix::unistd::geteuid().as_raw() {
            Ok(other.pid())
        } else {
            Err(io::Error::new(io::ErrorKind::InvalidData, OtherUser(other.uid())))
        }
    }

    /// Takes a Unix socket if its other end is this user's, and returns that process's id too.
    pub fn of_same_user(socket: OwnedFd) -> Option<(Self, i32)> {
        Self::same_user(&socket).ok().map(|pid| (Self::new(socket), pid))
    }

    /// Where the other end is, for a message.
    pub fn remote_address(&self) -> String {
        let tcp = socket::getpeername::<SockaddrIn>(self.socket.as_raw_fd());
        tcp.map_or("this machine".into(), |address| address.to_string())
    }

    /// Fails if the other machine has stopped answering. That raises no event, so whoever polls the
    /// socket must call this every `CHECK_INTERVAL`.
    pub fn check_link(&self) -> io::Result<()> {
        self.liveness.lock().as_mut().map_or(Ok(()), |liveness| liveness.check(self.socket.as_fd()))
    }

    /// As `check_link`, but also fails if the other end has hung up and left nothing to read.
    pub fn check_open(&self) -> io::Result<()> {
        let flags = MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT;
        match socket::recv(self.socket.as_raw_fd(), &mut [0], flags) {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(_) | Err(Errno::EAGAIN | Errno::EINTR) => self.check_link(),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Repeats a system call that was interrupted or timed out, for as long as the other machine
    /// answers.
    fn retry_while_alive(&self, mut call: impl FnMut() -> nix::Result<usize>) -> io::Result<usize> {
        loop {
            match call() {
                Err(Errno::EINTR) => self.check_link()?,
                Err(Errno::EAGAIN) if self.liveness.lock().is_some() => self.check_link()?,
                result => return Ok(result?),
            }
        }
    }

    /// Whether a send would not block. That turns false once a stopped process has let many
    /// messages pile up.
    pub fn has_room(&self) -> bool {
        poll(&mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLOUT)], 0u8) == Ok(1)
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let whole = [&(body.len() as u32).to_le_bytes(), body.as_slice()].concat();
        let mut rest = whole.as_slice();
        while !rest.is_empty() {
            rest = &rest[self.retry_while_alive(|| send_some(&self.socket, rest))?..];
        }
        Ok(())
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        let mut len = [0; 4];
        self.fill(&mut len)?;
        let len = u32::from_le_bytes(len) as usize;
        if len > LONGEST_MESSAGE {
            return Err(io::ErrorKind::InvalidData.into());
        }
        #[cfg(test)]
        RECEIVED.with_borrow_mut(|lengths| lengths.push(len));
        let mut body = vec![0; len];
        self.fill(&mut body)?;
        postcard::from_bytes(&body).map_err(io::Error::other)
    }

    fn fill(&self, mut rest: &mut [u8]) -> io::Result<()> {
        while !rest.is_empty() {
            match self.retry_while_alive(|| {
                socket::recv(self.socket.as_raw_fd(), rest, MsgFlags::empty())
            })? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => rest = &mut rest[count..],
            }
        }
        Ok(())
    }

    pub fn send_fd(&self, fd: &OwnedFd) -> io::Result<()> {
        let (byte, fds) = ([IoSlice::new(&[0])], [fd.as_raw_fd()]);
        let rights = [ControlMessage::ScmRights(&fds)];
        retrying(|| {
            socket::sendmsg::<()>(
                self.socket.as_raw_fd(),
                &byte,
                &rights,
                MsgFlags::MSG_NOSIGNAL,
                None,
            )
        })
        .map(drop)
    }

    pub fn receive_fd(&self) -> io::Result<OwnedFd> {
        let (mut byte, mut room) = ([0], nix::cmsg_space!(RawFd));
        let fd = retrying(|| {
            let (mut data, flags) = ([IoSliceMut::new(&mut byte)], MsgFlags::MSG_CMSG_CLOEXEC);
            let message =
                socket::recvmsg::<()>(self.socket.as_raw_fd(), &mut data, Some(&mut room), flags)?;
            Ok(message.cmsgs()?.find_map(|control| match control {
                ControlMessageOwned::ScmRights(fds) => fds.first().copied(),
                _ => None,
            }))
        })?;
        // SAFETY: the kernel has just made this descriptor for us.
        fd.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }).ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    /// Limits the time of each later receive, in place of the liveness check.
    pub fn set_receive_timeout(&self, limit: Duration) {
        self.liveness.lock().take();
        let _ = socket::setsockopt(&self.socket, sockopt::ReceiveTimeout, &time_value(limit));
    }

    /// Makes the next receive fail at `deadline`.
    pub fn set_deadline(&self, deadline: Instant) {
        self.set_receive_timeout(
            deadline.saturating_duration_since(Instant::now()).max(Duration::from_micros(1)),
        );
    }

    pub fn set_send_timeout(&self, limit: Duration) {
        let _ = socket::setsockopt(&self.socket, sockopt::SendTimeout, &time_value(limit));
    }

    /// Closes the connection for both ends, even if a forked child holds a copy of the socket.
    pub fn hang_up(&self) {
        let _ = socket::shutdown(self.socket.as_raw_fd(), Shutdown::Both);
    }
}
