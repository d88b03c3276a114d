//! Holds a meeting: relays the PEs' notes to PE 0 and its answers back, and tells all of a failure.

use std::collections::{BTreeMap, HashMap};
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{io, mem};

use symheap_base::{make_room, say};
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};

use super::invitation::Invitation;
use super::{check_place, secret};
use crate::address::bind_contested;
use crate::handshake::{Hello, Key, nonce};
use crate::link::{self, LOOK_EVERY};
use crate::listener::{Arrival, Listener};
use crate::peer::{ONE_USER, OtherUser, Peer};
use crate::settings::Settings;

/// How long a failed meeting waits for the PEs that have yet to come, to give them the reason.
const LINGER: Duration = Duration::from_secs(5);
/// Events name a PE, or this.
const LISTENER: u64 = u64::MAX;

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
    key: Key,
    listener: Listener,
    events: Epoll,
    /// As the first guest gave it, with that guest's PE.
    npes: Option<(u32, u32)>,
    guests: HashMap<u32, Peer>,
    /// Those that came with a wrong place, or after the failure.
    refused: Vec<Peer>,
    notes: BTreeMap<u32, String>,
    done: u32,
    /// Whether a caller with another secret has been reported.
    has_warned: bool,
    /// Whether to report the next caller of another user.
    warns_of_users: bool,
    links_checked: Instant,
}

/// Starts the thread. It ends when the job has formed or failed. `is_by_variables` is whether this
/// is PE 0 under torchrun's variables, which anyone can know.
pub fn hold(
    invitation: &Invitation,
    key: Key,
    tcp: Option<TcpListener>,
    settings: &Settings,
    is_by_variables: bool,
) -> io::Result<()> {
    make_room(1);
    let mut listener = Listener::new(settings.link_timeout())?;
    let suffix = u128::from_ne_bytes(nonce()?) as u64;
    listener.serve_unix(bind_contested(&invitation.local_name(), suffix)?)?;
    tcp.map(|tcp| listener.serve_tcp(tcp)).transpose()?;
    let mut host = Host {
        key,
        listener,
        events: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
        npes: None,
        guests: HashMap::new(),
        refused: Vec::new(),
        notes: BTreeMap::new(),
        done: 0,
        has_warned: false,
        warns_of_users: is_by_variables,
        links_checked: Instant::now(),
    };
    host.watch(&host.listener, LISTENER)?;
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

fn loss(pe: u32, error: &io::Error) -> String {
    link::lost(format_args!("PE {pe}"), error).map_or_else(
        || format!("PE {pe} ended while the job was starting; see its own output"),
        |what| format!("the process that gathers the PEs {what}"),
    )
}

impl Host {
    fn watch(&self, socket: impl AsFd, name: u64) -> io::Result<()> {
        Ok(self.events.add(socket, EpollEvent::new(EpollFlags::EPOLLIN, name))?)
    }

    fn next_event(&self, limit: Duration) -> io::Result<Option<u64>> {
        let limit = limit.try_into().unwrap_or(EpollTimeout::ZERO);
        let mut event = [EpollEvent::empty()];
        match self.events.wait(&mut event, limit) {
            Ok(0) | Err(Errno::EINTR) => Ok(None),
            result => Ok(result.map(|_| Some(event[0].data()))?),
        }
    }

    fn serve(&mut self) -> Result<(), String> {
        while self.npes.is_none_or(|(npes, _)| self.done < npes) {
            self.check_links()?;
            match self.next_event(LOOK_EVERY).map_err(broken)? {
                Some(LISTENER) => {
                    if let Some((guest, [pe, npes])) = self.accept().map_err(broken)? {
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

    fn check_links(&mut self) -> Result<(), String> {
        if self.links_checked.elapsed() < LOOK_EVERY {
            return Ok(());
        }
        self.links_checked = Instant::now();
        let check = |(pe, guest): (&u32, &Peer)| guest.check_link().map_err(|why| loss(*pe, &why));
        self.guests.iter().try_for_each(check)
    }

    /// The next caller to have proved that it is of this job.
    fn accept(&mut self) -> io::Result<Option<(Peer, Hello)>> {
        match self.listener.advance(&self.key)? {
            Some(Arrival::Member(guest, hello)) => return Ok(Some((guest, hello))),
            // It may be anyone, so it cannot end the job.
            Some(Arrival::Refused(address)) if self.key.secret.is_some() && !self.has_warned => {
                self.has_warned = true;
                say(format_args!(
                    "symheap: PE 0: warning: refused a caller from {address} that has another \
                     secret or another job; if it is a PE of this one, {}",
                    secret::REMEDY
                ));
            }
            Some(Arrival::Stranger(OtherUser(user))) if self.warns_of_users => {
                self.warns_of_users = false;
                say(format_args!(
                    "symheap: PE 0: shmem_init: warning: refused a caller of user {user}, since \
                     this PE is of user {}; if it is a PE of this job, {ONE_USER}",
                    geteuid()
                ));
            }
            _ => {}
        }
        Ok(None)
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
            make_room(npes);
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

    /// A failed send means a closed socket, which the next event finds.
    fn reply(&self, pe: u32, texts: Vec<String>) {
        self.guests.get(&pe).map(|guest| guest.send(&Reply::Ok(texts)));
    }

    fn hear(&mut self, pe: u32) -> Result<(), String> {
        match self.guests[&pe].receive().map_err(|error| loss(pe, &error))? {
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
            let Ok(Some(_)) = self.next_event(left) else { return };
            let Some(caller) = self.accept().ok().filter(|_| !left.is_zero()) else { return };
            if let Some((guest, [pe, npes])) = caller {
                let _ = (self.seat(pe, npes), guest.send(&reply));
                self.refused.push(guest);
            }
        }
    }

    /// Shuts every socket down, since a forked child may hold copies of them.
    fn close(&self) {
        self.listener.close();
        self.guests.values().chain(&self.refused).for_each(Peer::hang_up);
    }
}
