//! The bootstrap channel under a launcher. The launcher's `store` carries only two values of PE
//! 0's, and all else goes through a *delegate* on each machine.
//!
//! 1. PE 0 broadcasts a token. From it the PEs of a machine derive the name of a Unix socket. The
//!    first to bind it is their delegate, and the rest connect to it.
//! 2. After a barrier, PE 0 knows whether every PE is on its own machine. Only if not does it open
//!    a TCP port. It broadcasts the port's addresses, and the other delegates connect to it.
//!
//! These connections last only until the PEs have joined. Meanwhile they show a PE's death, which
//! not every launcher acts on.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc;

use hmac_sha256::HMAC;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll, ppoll};
use symheap_base::{Error, Result, make_room};
use symheap_proxy::spawn_without_signals;

use super::channel::Channel;
use super::dial::{dial, garbled, let_the_other_report, unreachable};
use super::store::{Store, barrier, broadcast};
use crate::debug::debug;
use crate::random::random;
use crate::settings::Settings;
use crate::socket::liveness::{self, CHECK_INTERVAL};
use crate::socket::{
    Address, Arrival, Connection, Dialer, Key, Listener, Progress, bind_local, bind_tcp,
};

pub const TOKEN_KEY: &str = "symheap-token";
pub const PORT_KEY: &str = "symheap-port";
/// What PE 0 broadcasts in place of a port that it does not need.
pub const NO_PORT: &str = "none";

/// Notes or answers, by PE.
pub type Batch = BTreeMap<u32, String>;

pub struct Delegates<S> {
    store: S,
    /// To this machine's delegate, or from a delegate to PE 0.
    parent: Option<Connection>,
    /// Each with the PEs whose notes it has carried.
    children: Vec<(Connection, Vec<u32>)>,
}

enum Role {
    Delegate(UnixListener),
    Member(Connection),
}

/// Anyone can see this name, but can tell from it neither the token nor another machine's name.
fn socket_name(token: u64, machine: &str) -> String {
    let mac = HMAC::mac(machine, token.to_le_bytes());
    format!("symheap-delegate-{:016x}", bytemuck::pod_read_unaligned::<u64>(&mac[..8]))
}

fn cannot_listen() -> impl FnOnce(io::Error) -> Error {
    Error::system("listen on a Unix socket")
}

fn cannot_accept() -> impl FnOnce(io::Error) -> Error {
    Error::system("accept the other PEs")
}

/// For `map_err` after a call on a connection.
fn lost(connection: &Connection) -> impl FnOnce(io::Error) -> Error {
    let pe = connection.pe;
    move |error| {
        Error::Launch(match liveness::lost(format_args!("PE {pe}"), &error) {
            Some(what) => format!("this PE {what}"),
            None => {
                let_the_other_report();
                format!("PE {pe} ended while the job was starting; see its own output")
            }
        })
    }
}

/// Becomes this machine's delegate, or connects to it.
fn take_role(name: &str, token: u64, (me, npes): (u32, u32), settings: &Settings) -> Result<Role> {
    let (key, hello) = (Key::new(token), [me.into(), npes.into()]);
    // A delegate binds the name a moment before it listens.
    let address = [Address::Local(name.into())];
    let mut dialer = Dialer::new(address, &key, hello, settings.link_timeout()).early();
    loop {
        match bind_local(name) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            bound => return bound.map(Role::Delegate).map_err(cannot_listen()),
        }
        if let Progress::Answered(mut delegate) = dialer.advance() {
            let greeting = delegate.receive();
            delegate.pe = greeting.map_err(|error| unreachable(&dialer, &error.to_string()))?;
            return Ok(Role::Member(delegate));
        }
        if dialer.other_user().is_some() {
            return Err(unreachable(&dialer, &dialer.tried()));
        }
    }
}

/// Handles one event. A PE that has arrived is told who `me` is, which shows that it was counted.
fn accept(listener: &mut Listener, key: &Key, me: u32) -> io::Result<Option<Connection>> {
    let Some(Arrival::Member(mut child, [pe, _])) = listener.advance(key)? else { return Ok(None) };
    child.pe = pe as u32;
    // A failed send means a closed socket, which the next receive finds.
    let _ = child.send(&me);
    Ok(Some(child))
}

/// Waits in a barrier, while a thread accepts this machine's other PEs. They enter the barrier only
/// once they have been accepted.
fn accept_members(
    store: &mut impl Store,
    socket: UnixListener,
    token: u64,
    settings: &Settings,
) -> Result<Vec<Connection>> {
    let (me, key) = (store.place().0, Key::new(token));
    let mut listener = Listener::new(settings.link_timeout()).map_err(cannot_listen())?;
    listener.serve_unix(socket).map_err(cannot_listen())?;
    let (running, stopped) = UnixStream::pair().map_err(cannot_accept())?;
    // If this fails it closes the socket, so another PE takes the name and the barrier still ends.
    let serve = move || -> io::Result<_> {
        let (mut listener, mut members) = (listener, Vec::new());
        loop {
            let fds = [stopped.as_fd(), listener.as_fd()];
            let mut fds = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            let _ = poll(&mut fds, PollTimeout::NONE);
            if fds[0].any() == Some(true) {
                return Ok(members);
            }
            members.extend(accept(&mut listener, &key, me)?);
        }
    };
    let (done, members) = mpsc::channel();
    let thread = spawn_without_signals("symheap-control", move || _ = done.send(serve()));
    let thread = thread.map_err(Error::system("start a thread"))?;
    let outcome = barrier(store);
    Connection::new(running.into()).hang_up();
    let _ = thread.join();
    outcome.and_then(|()| members.recv().expect("the thread sends").map_err(cannot_accept()))
}

impl<S: Store> Delegates<S> {
    /// `machine` is equal for the PEs that can reach each other's Unix sockets.
    pub fn connect(mut store: S, machine: &str, settings: &Settings) -> Result<Self> {
        let (me, npes) = store.place();
        make_room(npes);
        // PE 0 takes the name before any other PE can know it.
        let token = (me == 0).then(random).transpose()?;
        let socket = token.map(|token| bind_local(&socket_name(token, machine)));
        let role = socket.transpose().map_err(cannot_listen())?.map(Role::Delegate);
        let token = broadcast(&mut store, TOKEN_KEY, token.map(|token| token.to_string()))?;
        let token = token.parse().map_err(|_| garbled(&token))?;
        let take_role = || take_role(&socket_name(token, machine), token, (me, npes), settings);
        let (parent, members) = match role.map_or_else(take_role, Ok)? {
            Role::Delegate(socket) => (None, accept_members(&mut store, socket, token, settings)?),
            Role::Member(delegate) => barrier(&mut store).map(|()| (Some(delegate), Vec::new()))?,
        };
        let here = members.len() as u32 + 1;
        let children = members.into_iter().map(|member| (member, Vec::new())).collect();
        let mut channel = Self { store, parent, children };
        if me == 0 {
            channel.accept_delegates(npes.saturating_sub(here), token, settings)?;
        } else {
            let port = broadcast(&mut channel.store, PORT_KEY, None)?;
            if channel.parent.is_none() {
                let (root, _): (_, u32) = dial(("PE 0", &port), token, (me, npes), settings)?;
                let _ = root.send(&here);
                channel.parent = Some(root);
            }
        }
        Ok(channel)
    }

    /// On PE 0: waits for the delegates of `absent` PEs.
    fn accept_delegates(&mut self, mut absent: u32, token: u64, settings: &Settings) -> Result<()> {
        if absent == 0 {
            return broadcast(&mut self.store, PORT_KEY, Some(NO_PORT.into())).map(drop);
        }
        let listen = || {
            let (tcp, addresses) = bind_tcp(false, &settings.interface)?;
            let mut listener = Listener::new(settings.link_timeout())?;
            listener.serve_tcp(tcp).map(|()| (listener, addresses))
        };
        let (mut listener, addresses) = listen().map_err(Error::system("listen on a TCP port"))?;
        debug(0, format_args!("listens for {absent} PEs of other machines on {addresses}"));
        broadcast(&mut self.store, PORT_KEY, Some(addresses))?;
        let key = Key::new(token);
        while absent > 0 {
            let fds = &mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
            if ppoll(fds, Some(CHECK_INTERVAL.into()), None) == Ok(0) {
                self.check()?;
            } else if let Some(delegate) = accept(&mut listener, &key, 0).map_err(cannot_accept())?
            {
                absent = absent.saturating_sub(delegate.receive().map_err(lost(&delegate))?);
                self.children.push((delegate, Vec::new()));
            }
        }
        Ok(())
    }
}

impl<S: Store> Channel for Delegates<S> {
    fn place(&self) -> (u32, u32) {
        self.store.place()
    }

    fn gather(&mut self, note: &str) -> Result<Vec<String>> {
        let mut notes = Batch::from([(self.place().0, note.into())]);
        for (child, pes) in &mut self.children {
            let theirs: Batch = child.receive().map_err(lost(child))?;
            *pes = theirs.keys().copied().collect();
            notes.extend(theirs);
        }
        match &self.parent {
            Some(parent) => parent.send(&notes).map(|()| Vec::new()).map_err(lost(parent)),
            None if notes.keys().copied().eq(0..self.place().1) => {
                Ok(notes.into_values().collect())
            }
            None => Err(Error::Launch(
                "the launcher has given two processes the same rank; start each process once"
                    .into(),
            )),
        }
    }

    fn scatter(&mut self, answers: Vec<String>) -> Result<String> {
        let mut answers: Batch = match &self.parent {
            Some(parent) => parent.receive().map_err(lost(parent))?,
            None => (0..).zip(answers).collect(),
        };
        for (child, pes) in &self.children {
            let theirs = Batch::from_iter(pes.iter().filter_map(|pe| answers.remove_entry(pe)));
            child.send(&theirs).map_err(lost(child))?;
        }
        Ok(answers.remove(&self.place().0).unwrap_or_default())
    }

    fn check(&self) -> Result<()> {
        let mut all = self.parent.iter().chain(self.children.iter().map(|(child, _)| child));
        all.try_for_each(|connection| connection.check_open().map_err(lost(connection)))
    }

    fn finish(mut self: Box<Self>, outcome: Result<()>) -> Result<()> {
        outcome?;
        // No PE hangs up until all have joined, so until then a closed connection means a failure.
        self.gather("")?;
        self.scatter(Vec::new())?;
        self.store.release()
    }
}
