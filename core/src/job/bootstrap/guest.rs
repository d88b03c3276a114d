//! Attends a meeting.

use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::{io, iter};

use super::Exchange;
use super::host::{Hello, Reply, Request};
use super::invitation::Invitation;
use crate::error::{Error, Result};
use crate::job::join::HANDSHAKE;
use crate::job::peer::Peer;
use crate::network::{Interface, doubt};

pub struct Guest {
    host: Peer,
    place: (u32, u32),
    /// Whether the host has already told us that the job has failed.
    is_dismissed: bool,
}

impl Guest {
    pub fn attend(invitation: &Invitation, pe: i64, npes: i64) -> Result<Self> {
        Self::call(invitation, pe, npes).unwrap_or_else(|tried| {
            Err(Error::Launch(format!(
                "cannot reach the process that made the unique ID ({tried}); it must still run and \
                 be reachable over TCP, and an ID starts only one job"
            )))
        })
    }

    /// The outer error lists the addresses, if the host is at none. The host checks the place, so
    /// that all hear of a wrong one.
    pub fn call(invitation: &Invitation, pe: i64, npes: i64) -> Result<Result<Self>, String> {
        let hello: Hello = (invitation.token, pe, npes);
        let local = || {
            let stream = UnixStream::connect_addr(&invitation.local_address()?)?;
            Ok(Peer::of_same_user(stream.into()).ok_or(io::ErrorKind::PermissionDenied)?.0)
        };
        let (mut addresses, own) =
            (invitation.addresses.clone(), Interface::all().unwrap_or_default());
        addresses.sort_by_key(|address| doubt(address.ip(), &own));
        let remote = addresses.iter().map(|address| {
            let stream = TcpStream::connect_timeout(address, HANDSHAKE);
            (address.to_string(), stream.and_then(Peer::over_tcp))
        });
        let mut failures = Vec::new();
        for (way, host) in iter::once(("this machine".into(), local())).chain(remote) {
            let greet = |host: Peer| Ok((host.send(&hello).and_then(|()| host.receive())?, host));
            match host.and_then(greet) {
                Ok((reply, host)) => {
                    let place = (pe as u32, npes as u32);
                    let mut guest = Self { host, place, is_dismissed: false };
                    return Ok(guest.heed(reply).map(|_| guest));
                }
                Err(error) => failures.push(format!("{way}: {error}")),
            }
        }
        Err(failures.join(", "))
    }

    /// A failed send means a closed socket, which the next receive finds.
    fn send(&self, request: Request) {
        let _ = self.host.send(&request);
    }

    fn receive(&mut self) -> Result<Vec<String>> {
        let reply = self.host.receive().unwrap_or_else(|_| {
            Err("the process that gathers the PEs (the unique ID's maker, or else PE 0) ended \
                 while the job was starting; see its own output"
                .into())
        });
        self.heed(reply)
    }

    fn heed(&mut self, reply: Reply) -> Result<Vec<String>> {
        reply.map_err(|reason| {
            // The host hangs up once all know. Until then this process must stay: it may be the
            // host's, or its exit may make a launcher kill the others.
            let _ = self.host.receive::<()>();
            self.is_dismissed = true;
            Error::Launch(reason)
        })
    }
}

impl Exchange for Guest {
    fn place(&self) -> (u32, u32) {
        self.place
    }

    fn gather(&mut self, note: &str) -> Result<Vec<String>> {
        self.send(Request::Note(note.into()));
        if self.place.0 == 0 { self.receive() } else { Ok(Vec::new()) }
    }

    fn scatter(&mut self, answers: Vec<String>) -> Result<String> {
        if self.place.0 == 0 {
            self.send(Request::Answers(answers));
        }
        self.receive().map(|answer| answer.concat())
    }

    fn alarm(&self) -> Option<BorrowedFd<'_>> {
        Some(self.host.socket.as_fd())
    }

    fn finish(mut self: Box<Self>, outcome: Result<()>) -> Result<()> {
        match outcome {
            Ok(()) => {
                self.send(Request::Done);
                self.receive().map(drop)
            }
            Err(_) if self.is_dismissed => outcome,
            Err(error) => {
                self.send(Request::Failed(error.to_string()));
                // The job's first failure may be another PE's, and the cause of ours.
                loop {
                    self.receive()?;
                }
            }
        }
    }
}
