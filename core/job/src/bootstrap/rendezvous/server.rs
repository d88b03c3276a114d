//! The rendezvous server: a thread that admits the PEs, relays their notes to PE 0 and its answers
//! back, and tells all of any failure. Its process need not be a PE.

use std::collections::{BTreeMap, HashMap};
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{io, mem};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::unistd::geteuid;
use symheap_base::{Error, Level, Result, log, make_room};

use super::id::{ID_BYTES, ServerId};
use super::messages::{Reply, Request};
use super::secret;
use crate::bootstrap::channel::check_place;
use crate::random::random;
use crate::settings::Settings;
use crate::socket::liveness::{self, CHECK_INTERVAL};
use crate::socket::{
    Arrival, Connection, Hello, Key, Listener, OtherUser, SAME_USER_REMEDY, bind_contested,
    bind_tcp, nonce,
};

/// How long a server that has failed waits for the PEs that have yet to connect, to give them the
/// reason.
const LINGER: Duration = Duration::from_secs(5);
/// An epoll event holds a client's PE, or this.
const LISTENER: u64 = u64::MAX;

struct Server {
    key: Key,
    listener: Listener,
    events: Epoll,
    /// The job's size as the first client gave it, and that client's PE.
    npes: Option<(u32, u32)>,
    clients: HashMap<u32, Connection>,
    /// The clients that came with a wrong number or size, or after the failure.
    refused: Vec<Connection>,
    /// The notes of the gather that is under way, by PE.
    notes: BTreeMap<u32, String>,
    /// How many PEs have joined.
    done: u32,
    /// Whether a client with another secret has been reported.
    has_warned: bool,
    /// Whether to report the next client of another user.
    warns_of_users: bool,
    links_checked: Instant,
}

/// Starts a server in this process, and returns the unique ID with which PEs connect to it.
pub fn new_id() -> Result<[u8; ID_BYTES]> {
    start(false).map(ServerId::into_bytes)
}

/// Starts a server with a random token. For a job of one machine it opens no TCP port.
pub fn start(is_one_machine: bool) -> Result<ServerId> {
    // A bad setting is left for init to report.
    let settings = Settings::usable();
    let tcp = (!is_one_machine).then(|| bind_tcp(false, &settings.interface)).transpose();
    let (tcp, list) = tcp.map_err(Error::system("listen on a TCP port"))?.unzip();
    let addresses = list.iter().flat_map(|list| list.split(',')).flat_map(str::parse).collect();
    let server_id = ServerId { token: random()?, addresses };
    spawn(&server_id, Key::new(server_id.token), tcp, &settings, false)
        .map_err(Error::system("start the rendezvous server"))?;
    Ok(server_id)
}

/// Starts the server's thread, which ends when the job has formed or failed. `is_by_variables` says
/// that the ID comes from torchrun's variables, so that another user's job may have the same.
pub fn spawn(
    server_id: &ServerId,
    key: Key,
    tcp: Option<TcpListener>,
    settings: &Settings,
    is_by_variables: bool,
) -> io::Result<()> {
    make_room(1);
    let mut listener = Listener::new(settings.link_timeout())?;
    let suffix = u128::from_ne_bytes(nonce()?) as u64;
    listener.serve_unix(bind_contested(&server_id.local_name(), suffix)?)?;
    tcp.map(|tcp| listener.serve_tcp(tcp)).transpose()?;
    let mut server = Server {
        key,
        listener,
        events: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
        npes: None,
        clients: HashMap::new(),
        refused: Vec::new(),
        notes: BTreeMap::new(),
        done: 0,
        has_warned: false,
        warns_of_users: is_by_variables,
        links_checked: Instant::now(),
    };
    server.watch(&server.listener, LISTENER)?;
    let body = move || {
        if let Err(reason) = server.serve() {
            server.fail(reason);
        }
        server.close();
    };
    symheap_proxy::spawn_without_signals("symheap-control", body).map(drop)
}

fn broken(error: io::Error) -> String {
    format!("the process that gathers the PEs has failed: {error}; check its limits (ulimit -a)")
}

fn loss(pe: u32, error: &io::Error) -> String {
    liveness::lost(format_args!("PE {pe}"), error).map_or_else(
        || format!("PE {pe} ended while the job was starting; see its own output"),
        |what| format!("the process that gathers the PEs {what}"),
    )
}

impl Server {
    fn watch(&self, socket: impl AsFd, id: u64) -> io::Result<()> {
        Ok(self.events.add(socket, EpollEvent::new(EpollFlags::EPOLLIN, id))?)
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
            match self.next_event(CHECK_INTERVAL).map_err(broken)? {
                Some(LISTENER) => {
                    if let Some((client, [pe, npes])) = self.accept().map_err(broken)? {
                        self.admit(client, pe, npes)?;
                    }
                }
                Some(pe) => self.read_from(pe as u32)?,
                None => {}
            }
        }
        self.clients.keys().for_each(|pe| self.reply(*pe, Vec::new()));
        Ok(())
    }

    fn check_links(&mut self) -> Result<(), String> {
        if self.links_checked.elapsed() < CHECK_INTERVAL {
            return Ok(());
        }
        self.links_checked = Instant::now();
        let check =
            |(pe, client): (&u32, &Connection)| client.check_link().map_err(|why| loss(*pe, &why));
        self.clients.iter().try_for_each(check)
    }

    /// Advances the listener, and returns a client if one has passed the handshake.
    fn accept(&mut self) -> io::Result<Option<(Connection, Hello)>> {
        match self.listener.advance(&self.key)? {
            Some(Arrival::Member(client, hello)) => return Ok(Some((client, hello))),
            // This client may be anyone, so it gets a warning and cannot end the job.
            Some(Arrival::Refused(address)) if self.key.secret.is_some() && !self.has_warned => {
                self.has_warned = true;
                log(
                    Level::Warn,
                    format_args!(
                        "symheap: PE 0: warning: refused a caller from {address} that has another \
                     secret or another job; if it is a PE of this one, {}",
                        secret::REMEDY
                    ),
                );
            }
            Some(Arrival::OtherUser(OtherUser(user))) if self.warns_of_users => {
                self.warns_of_users = false;
                log(
                    Level::Warn,
                    format_args!(
                        "symheap: PE 0: shmem_init: warning: refused a caller of user {user}, since \
                     this PE is of user {}; if it is a PE of this job, {SAME_USER_REMEDY}",
                        geteuid()
                    ),
                );
            }
            _ => {}
        }
        Ok(None)
    }

    fn admit(&mut self, client: Connection, pe: i64, npes: i64) -> Result<(), String> {
        let pe = match self.check_client(pe, npes) {
            Ok(pe) => pe,
            Err(reason) => {
                self.refused.push(client);
                return Err(reason);
            }
        };
        self.clients.insert(pe, client);
        self.watch(&self.clients[&pe].socket, pe.into()).map_err(broken)?;
        self.reply(pe, Vec::new());
        Ok(())
    }

    /// Checks a client's PE and job size against those of the earlier clients, and returns the PE.
    fn check_client(&mut self, pe: i64, npes: i64) -> Result<u32, String> {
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
        if self.clients.contains_key(&pe) {
            return Err(format!(
                "two processes say that they are PE {pe}; give each its own number"
            ));
        }
        Ok(pe)
    }

    /// A failed send means a closed socket, which the next event finds.
    fn reply(&self, pe: u32, texts: Vec<String>) {
        self.clients.get(&pe).map(|client| client.send(&Reply::Ok(texts)));
    }

    fn read_from(&mut self, pe: u32) -> Result<(), String> {
        match self.clients[&pe].receive().map_err(|error| loss(pe, &error))? {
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

    /// Sends the reason to every client, and to those that connect within `LINGER`.
    fn fail(&mut self, reason: String) {
        let (reply, deadline) = (Reply::Err(reason), Instant::now() + LINGER);
        self.refused.extend(mem::take(&mut self.clients).into_values());
        for client in &self.refused {
            let _ = (self.events.delete(&client.socket), client.send(&reply));
        }
        while self.npes.is_none_or(|(npes, _)| self.refused.len() < npes as usize) {
            let left = deadline.saturating_duration_since(Instant::now());
            let Ok(Some(_)) = self.next_event(left) else { return };
            let Some(arrival) = self.accept().ok().filter(|_| !left.is_zero()) else { return };
            if let Some((client, [pe, npes])) = arrival {
                let _ = (self.check_client(pe, npes), client.send(&reply));
                self.refused.push(client);
            }
        }
    }

    /// Shuts every socket down, since a forked child may hold copies of them.
    fn close(&self) {
        self.listener.close();
        self.clients.values().chain(&self.refused).for_each(Connection::hang_up);
    }
}
