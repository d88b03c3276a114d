//! Holds a meeting: relays the PEs' notes to PE 0 and its answers back, and tells all of a failure.

use std::collections::{BTreeMap, HashMap};
use std::net::TcpListener;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};
use std::{io, mem};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use nix::sys::socket::{Backlog, Shutdown, listen, shutdown};
use serde::{Deserialize, Serialize};

use super::check_place;
use super::invitation::Invitation;
use crate::job::join::HANDSHAKE;
use crate::job::peer::Peer;

/// How long a failed meeting waits for the PEs that have yet to come, to give them the reason.
const LINGER: Duration = Duration::from_secs(5);
/// Events name a PE, or one of these.
const UNIX: u64 = u64::MAX;
const TCP: u64 = u64::MAX - 1;

/// What a guest says first: the token, its PE and the job's size.
pub type Hello = (u64, i64, i64);

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// PE 0 gets all, once all have come.
    Note(String),
    /// From PE 0. Each PE gets its own.
    Answers(Vec<String>),
    /// All get an empty reply, once all are done.
    Done,
    Failed(String),
}

/// An error is the last reply, and the same for all.
pub type Reply = Result<Vec<String>, String>;

struct Host {
    token: u64,
    unix: UnixListener,
    tcp: Option<TcpListener>,
    events: Epoll,
    /// As the first guest gave it, with that guest's PE.
    npes: Option<(u32, u32)>,
    guests: HashMap<u32, Peer>,
    /// Those that came with a wrong place, or after the failure.
    refused: Vec<Peer>,
    notes: BTreeMap<u32, String>,
    done: u32,
    /// The soft and hard limits on open files, if they had to be raised.
    former_limits: Option<(u64, u64)>,
}

/// Starts the thread. It ends when the job has formed or failed.
pub fn hold(invitation: &Invitation, tcp: Option<TcpListener>) -> io::Result<()> {
    let mut host = Host {
        token: invitation.token,
        unix: UnixListener::bind_addr(&invitation.local_address()?)?,
        tcp,
        events: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
        npes: None,
        guests: HashMap::new(),
        refused: Vec::new(),
        notes: BTreeMap::new(),
        done: 0,
        former_limits: None,
    };
    host.watch(&host.unix, UNIX)?;
    if let Some(tcp) = &host.tcp {
        listen(tcp, Backlog::MAXCONN)?;
        host.watch(tcp, TCP)?;
    }
    let body = move || {
        if let Err(reason) = host.serve() {
            host.fail(reason);
        }
        host.close();
    };
    symheap_proxy::spawn_without_signals("symheap-control", body).map(drop)
}

fn broken(error: io::Error) -> String {
    format!("the process that gathers the PEs has failed: {error}; check its limits (ulimit -a)")
}

impl Host {
    fn watch(&self, socket: impl AsFd, name: u64) -> io::Result<()> {
        Ok(self.events.add(socket, EpollEvent::new(EpollFlags::EPOLLIN, name))?)
    }

    fn next_event(&self, limit: EpollTimeout) -> io::Result<Option<u64>> {
        let mut event = [EpollEvent::empty()];
        match self.events.wait(&mut event, limit) {
            Ok(0) | Err(Errno::EINTR) => Ok(None),
            result => Ok(result.map(|_| Some(event[0].data()))?),
        }
    }

    fn serve(&mut self) -> Result<(), String> {
        while self.npes.is_none_or(|(npes, _)| self.done < npes) {
            match self.next_event(EpollTimeout::NONE).map_err(broken)? {
                Some(listener @ (UNIX | TCP)) => {
                    if let Some((guest, pe, npes)) = self.accept(listener).map_err(broken)? {
                        self.admit(guest, pe, npes)?;
                    }
                }
                Some(pe) => self.hear(pe as u32)?,
                None => {}
            }
        }
        self.guests.keys().for_each(|pe| self.reply(*pe, Vec::new()));
        Ok(())
    }

    /// `None` for a caller that does not know the token.
    fn accept(&self, listener: u64) -> io::Result<Option<(Peer, i64, i64)>> {
        let caller = match self.tcp.as_ref().filter(|_| listener == TCP) {
            Some(tcp) => Some(Peer::over_tcp(tcp.accept()?.0)?),
            None => Peer::of_same_user(OwnedFd::from(self.unix.accept()?.0)).map(|(peer, _)| peer),
        };
        Ok(caller.and_then(|caller| {
            caller.set_patience(HANDSHAKE);
            let (token, pe, npes): Hello = caller.receive().ok()?;
            caller.set_patience(Duration::ZERO);
            (token == self.token).then_some((caller, pe, npes))
        }))
    }

    fn admit(&mut self, guest: Peer, pe: i64, npes: i64) -> Result<(), String> {
        let pe = match self.seat(pe, npes) {
            Ok(pe) => pe,
            Err(reason) => {
                self.refused.push(guest);
                return Err(reason);
            }
        };
        self.guests.insert(pe, guest);
        self.watch(&self.guests[&pe].socket, pe.into()).map_err(broken)?;
        self.reply(pe, Vec::new());
        Ok(())
    }

    fn seat(&mut self, pe: i64, npes: i64) -> Result<u32, String> {
        let (pe, npes) = check_place(pe, npes).map_err(|error| error.to_string())?;
        if self.npes.is_none() {
            self.make_room(npes);
        }
        let (agreed, first) = *self.npes.get_or_insert((npes, pe));
        if npes != agreed {
            return Err(format!(
                "PE {pe} gives the job's size as {npes}, and PE {first} as {agreed}; give all the \
                 same"
            ));
        }
        if self.guests.contains_key(&pe) {
            return Err(format!(
                "two processes say that they are PE {pe}; give each its own number"
            ));
        }
        Ok(pe)
    }

    /// Each guest takes a descriptor, and the usual soft limit is 1024.
    fn make_room(&mut self, npes: u32) {
        let Ok((soft, hard)) = getrlimit(RLIMIT_NOFILE) else { return };
        if u64::from(npes) > soft / 4 && setrlimit(RLIMIT_NOFILE, hard, hard).is_ok() {
            self.former_limits = Some((soft, hard));
        }
    }

    /// A failed send means a closed socket, which the next event finds.
    fn reply(&self, pe: u32, texts: Vec<String>) {
        self.guests.get(&pe).map(|guest| guest.send(&Reply::Ok(texts)));
    }

    fn hear(&mut self, pe: u32) -> Result<(), String> {
        let lost = |_| format!("PE {pe} ended while the job was starting; see its own output");
        match self.guests[&pe].receive().map_err(lost)? {
            Request::Note(note) => {
                self.notes.insert(pe, note);
                if self.npes.is_some_and(|(npes, _)| self.notes.len() == npes as usize) {
                    let notes = mem::take(&mut self.notes).into_values().collect();
                    self.reply(0, notes);
                }
            }
            Request::Answers(answers) => {
                (0..).zip(answers).for_each(|(pe, answer)| self.reply(pe, vec![answer]));
            }
            Request::Done => self.done += 1,
            Request::Failed(reason) => return Err(format!("on PE {pe}, {reason}")),
        }
        Ok(())
    }

    fn fail(&mut self, reason: String) {
        let (reply, deadline) = (Reply::Err(reason), Instant::now() + LINGER);
        self.refused.extend(mem::take(&mut self.guests).into_values());
        for guest in &self.refused {
            let _ = (self.events.delete(&guest.socket), guest.send(&reply));
        }
        while self.npes.is_none_or(|(npes, _)| self.refused.len() < npes as usize) {
            let left = deadline.saturating_duration_since(Instant::now());
            let limit = left.try_into().unwrap_or(EpollTimeout::ZERO);
            let Ok(Some(listener)) = self.next_event(limit) else { return };
            let Ok(caller) = self.accept(listener) else { return };
            if let Some((guest, pe, npes)) = caller {
                let _ = (self.seat(pe, npes), guest.send(&reply));
                self.refused.push(guest);
            }
        }
    }

    /// Shuts every socket down, since a forked child may hold copies of them.
    fn close(&self) {
        let listeners = self.tcp.iter().map(AsRawFd::as_raw_fd).chain([self.unix.as_raw_fd()]);
        for listener in listeners {
            let _ = shutdown(listener, Shutdown::Both);
        }
        self.former_limits.map(|(soft, hard)| setrlimit(RLIMIT_NOFILE, soft, hard));
        self.guests.values().chain(&self.refused).for_each(Peer::hang_up);
    }
}
