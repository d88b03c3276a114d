//! One edge of the control channel, and the messages that cross it.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{self, ControlMessage, ControlMessageOwned, MsgFlags, Shutdown, sockopt};
use nix::sys::time::TimeVal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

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
    /// Since a PE left, this one has waited long. `doomed` if it needs every PE.
    Stranded {
        pe: u32,
        routine: String,
        doomed: bool,
        /// How many PEs it knew to have left, when it last found its wait unfinished.
        departures: u32,
    },
    Resumed {
        pe: u32,
    },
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
    /// So many PEs have left.
    Departures(u32),
    /// Every PE has left.
    Dismissed,
}

/// A socket to this PE's parent or to a child: Unix within a node, TCP between nodes.
pub struct Peer {
    pub pe: u32,
    pub socket: OwnedFd,
}

fn retrying<T>(mut call: impl FnMut() -> nix::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            result => return Ok(result?),
        }
    }
}

impl Peer {
    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let frame = [&(body.len() as u32).to_le_bytes(), body.as_slice()].concat();
        let mut rest = frame.as_slice();
        while !rest.is_empty() {
            rest = &rest[retrying(|| {
                socket::send(self.socket.as_raw_fd(), rest, MsgFlags::MSG_NOSIGNAL)
            })?..];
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
            match retrying(|| socket::recv(self.socket.as_raw_fd(), rest, MsgFlags::empty()))? {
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

    /// Limits each later receive. Zero lifts the limit.
    pub fn set_patience(&self, limit: Duration) {
        let limit = TimeVal::new(limit.as_secs() as _, limit.subsec_micros().into());
        let _ = socket::setsockopt(&self.socket, sockopt::ReceiveTimeout, &limit);
    }

    pub fn hang_up(&self) {
        let _ = socket::shutdown(self.socket.as_raw_fd(), Shutdown::Both);
    }
}
