//! Attends a meeting.

use symheap_base::{Error, Result};

use super::Exchange;
use super::host::{Reply, Request};
use super::invitation::Invitation;
use crate::dialer::Dialer;
use crate::handshake::Key;
use crate::link;
use crate::peer::Peer;
use crate::settings::Settings;

const HOST: &str = "the process that gathers the PEs (the unique ID's maker, or else PE 0)";

pub struct Guest {
    host: Peer,
    place: (u32, u32),
    /// Whether the host has already told us that the job has failed.
    is_dismissed: bool,
}

impl Guest {
    pub fn attend(
        invitation: &Invitation,
        pe: i64,
        npes: i64,
        settings: &Settings,
    ) -> Result<Self> {
        let key = Key::new(invitation.token);
        let mut dialer = Dialer::new(invitation.ways(), &key, [pe, npes], settings.link_timeout());
        let host = dialer.finish().map_err(|tried| {
            Error::Launch(format!(
                "cannot reach the process that made the unique ID ({tried}); it must still run and \
                 be reachable over TCP, and an ID starts only one job"
            ))
        })?;
        Self::enter(host, pe, npes)
    }

    /// The host checks the place, so that all hear of a wrong one.
    pub fn enter(host: Peer, pe: i64, npes: i64) -> Result<Self> {
        let mut guest = Self { host, place: (pe as u32, npes as u32), is_dismissed: false };
        guest.receive().map(|_| guest)
    }

    /// A failed send means a closed socket, which the next receive finds.
    fn send(&self, request: Request) {
        let _ = self.host.send(&request);
    }

    fn receive(&mut self) -> Result<Vec<String>> {
        let reply: Reply = self.host.receive().unwrap_or_else(|error| {
            Err(link::lost(HOST, &error).map_or_else(
                || format!("{HOST} ended while the job was starting; see its own output"),
                |what| format!("this PE {what}"),
            ))
        });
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

    fn alarm(&self) -> Option<&Peer> {
        Some(&self.host)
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
