//! One edge of the control channel, and the messages that cross it.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{self, ControlMessage, ControlMessageOwned, MsgFlags, Shutdown, sockopt};
use nix::sys::time::TimeVal;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::link::{LOOK_EVERY, Link};

/// Longer than any honest message, and short enough that a false length does no harm.
const LONGEST_MESSAGE: usize = 256 << 20;

/// Toward PE 0.
#[derive(Debug, Serialize, Deserialize)]
pub enum Up {
    /// A PE's share of an all-gather. The last of an init's life is its finalize.
    Share {
        pe: u32,
        bytes: Vec<u8>,
        last: bool,
    },
    /// End the job, after printing the report if there is one.
    End {
        status: i32,
        report: Option<String>,
    },
    /// A PE is exiting without finalize. It stays, and serves, until it is dismissed.
    Left {
        pe: u32,
        status: i32,
    },
    /// For PE 0's monitor.
    Monitor(Vec<u8>),
    /// The sender and those below it have flushed their output.
    Flushed,
}

/// From PE 0 to all.
#[derive(Debug, Serialize, Deserialize)]
pub enum Down {
    Gathered {
        shares: Vec<Vec<u8>>,
        last: bool,
    },
    End {
        status: i32,
    },
    /// A question for every PE's monitor.
    Ask(Vec<u8>),
    /// Every PE has left.
    Dismissed,
}

/// The user at the other end of a Unix socket, when that is not this process's.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("another user's process (user {0})")]
pub struct OtherUser(pub u32);

/// The remedy for that.
pub const ONE_USER: &str = "start every PE as the same user";

impl OtherUser {
    pub fn behind(error: &io::Error) -> Option<Self> {
        error.get_ref()?.downcast_ref().copied()
    }
}

/// A socket to this PE's parent or to a child: Unix within a node, TCP between nodes.
pub struct Peer {
    pub pe: u32,
    pub socket: OwnedFd,
    /// While there is one, the socket's calls return now and then, to look at it.
    link: Mutex<Option<Link>>,
}

fn retrying<T>(mut call: impl FnMut() -> nix::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            result => return Ok(result?),
        }
    }
}

/// A closed socket gives an error, and no SIGPIPE.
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

impl Peer {
    pub fn new(socket: OwnedFd) -> Self {
        Self { pe: 0, socket, link: Mutex::new(None) }
    }

    /// Its sends and receives fail once the other machine has been silent for `link_timeout`.
    pub fn over_tcp(stream: TcpStream, link_timeout: Duration) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(LOOK_EVERY))?;
        stream.set_write_timeout(Some(LOOK_EVERY))?;
        let link = Mutex::new(Some(Link::watch(&stream, link_timeout)?));
        Ok(Self { pe: 0, socket: stream.into(), link })
    }

    /// The process at the other end of a Unix socket, unless that is another user's. Anyone can
    /// call an abstract socket, or take its name.
    pub fn same_user(socket: &impl AsFd) -> io::Result<i32> {
        let other = socket::getsockopt(socket, sockopt::PeerCredentials)?;
        if other.uid() == nix::unistd::geteuid().as_raw() {
            Ok(other.pid())
        } else {
            Err(io::Error::new(io::ErrorKind::InvalidData, OtherUser(other.uid())))
        }
    }

    /// With the other end's process id.
    pub fn of_same_user(socket: OwnedFd) -> Option<(Self, i32)> {
        Self::same_user(&socket).ok().map(|pid| (Self::new(socket), pid))
    }

    /// Whoever polls the socket calls this every `LOOK_EVERY`, since a lost link raises no event.
    pub fn check_link(&self) -> io::Result<()> {
        self.link.lock().as_mut().map_or(Ok(()), |link| link.check(self.socket.as_fd()))
    }

    /// Repeats a call for as long as the link holds.
    fn persist(&self, mut call: impl FnMut() -> nix::Result<usize>) -> io::Result<usize> {
        loop {
            match call() {
                Err(Errno::EINTR) => self.check_link()?,
                Err(Errno::EAGAIN) if self.link.lock().is_some() => self.check_link()?,
                result => return Ok(result?),
            }
        }
    }

    /// False once a stopped process has let many messages pile up.
    pub fn has_room(&self) -> bool {
        poll(&mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLOUT)], 0u8) == Ok(1)
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let whole = [&(body.len() as u32).to_le_bytes(), body.as_slice()].concat();
        let mut rest = whole.as_slice();
        while !rest.is_empty() {
            rest = &rest[self.persist(|| send_some(&self.socket, rest))?..];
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
        let mut body = vec![0; len];
        self.fill(&mut body)?;
        postcard::from_bytes(&body).map_err(io::Error::other)
    }

    fn fill(&self, mut rest: &mut [u8]) -> io::Result<()> {
        while !rest.is_empty() {
            match self.persist(|| socket::recv(self.socket.as_raw_fd(), rest, MsgFlags::empty()))? {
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

    /// Limits each later receive, whether or not the link holds.
    pub fn set_patience(&self, limit: Duration) {
        self.link.lock().take();
        let _ = socket::setsockopt(&self.socket, sockopt::ReceiveTimeout, &time_value(limit));
    }

    /// Limits the next receive.
    pub fn set_deadline(&self, deadline: Instant) {
        self.set_patience(
            deadline.saturating_duration_since(Instant::now()).max(Duration::from_micros(1)),
        );
    }

    pub fn limit_sends(&self, limit: Duration) {
        let _ = socket::setsockopt(&self.socket, sockopt::SendTimeout, &time_value(limit));
    }

    pub fn hang_up(&self) {
        let _ = socket::shutdown(self.socket.as_raw_fd(), Shutdown::Both);
    }
}
