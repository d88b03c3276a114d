//! A PE's side of a rendezvous: a bootstrap channel whose every message goes through the server.

use symheap_base::{Error, Result};

use super::id::ServerId;
use super::messages::{Reply, Request};
use crate::bootstrap::channel::Channel;
use crate::debug::debug;
use crate::settings::Settings;
use crate::socket::{Address, Connection, Dialer, Key, liveness};

/// How messages name the server.
const SERVER: &str = "the process that gathers the PEs (the unique ID's maker, or else PE 0)";

pub struct Client {
    server: Connection,
    place: (u32, u32),
    /// Whether the server has already told us that the job has failed.
    has_failed: bool,
}

impl Client {
    /// Connects to a server that is known to have started.
    pub fn connect(server_id: &ServerId, pe: i64, npes: i64, settings: &Settings) -> Result<Self> {
        let key = Key::new(server_id.token);
        let addresses = server_id.all_addresses();
        debug(
            pe,
            format_args!("connects to the rendezvous server, at {}", Address::list(&addresses)),
        );
        let mut dialer = Dialer::new(addresses, &key, [pe, npes], settings.link_timeout());
        let server = dialer.finish().map_err(|tried| {
            Error::Launch(format!(
                "cannot reach the process that made the unique ID ({tried}); it must still run and \
                 be reachable over TCP, and an ID starts only one job"
            ))
        })?;
        Self::await_admission(server, pe, npes)
    }

    /// Waits to be admitted, on a connection that has passed the handshake. The server checks the
    /// PE's number and the job's size, so that all PEs hear of a wrong one.
    pub fn await_admission(server: Connection, pe: i64, npes: i64) -> Result<Self> {
        debug(
            pe,
            format_args!("has reached the rendezvous server, at {}", server.remote_address()),
        );
        let mut client = Self { server, place: (pe as u32, npes as u32), has_failed: false };
        client.receive().map(|_| client)
    }

    /// A failed send means a closed socket, which the next receive finds.
    fn send(&self, request: Request) {
        let _ = self.server.send(&request);
    }

    fn receive(&mut self) -> Result<Vec<String>> {
        let reply: Reply = self.server.receive().unwrap_or_else(|error| {
            Err(liveness::lost(SERVER, &error).map_or_else(
                || format!("{SERVER} ended while the job was starting; see its own output"),
                |what| format!("this PE {what}"),
            ))
        });
        reply.map_err(|reason| {
            // The server hangs up once all clients know. Until then this process must stay: the
            // server may be one of its threads, or its exit may make a launcher kill the others.
            let _ = self.server.receive::<()>();
            self.has_failed = true;
            Error::Launch(reason)
        })
    }
}

impl Channel for Client {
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

    fn alarm(&self) -> Option<&Connection> {
        Some(&self.server)
    }

    fn finish(mut self: Box<Self>, outcome: Result<()>) -> Result<()> {
        match outcome {
            Ok(()) => {
                self.send(Request::Done);
                self.receive().map(drop)
            }
            Err(_) if self.has_failed => outcome,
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
