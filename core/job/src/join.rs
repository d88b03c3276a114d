//! Builds the control channel from addresses that an exchange passes round.
//!
//! PE 0 gets every PE's address, and tells each where its parent listens. The layout then flows
//! down the tree.

use std::collections::HashSet;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::time::Duration;
use std::{fs, io, iter};

use symheap_base::{make_room, Error, Result, Layout};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{SockaddrIn, getsockname};

use crate::address::{Address, bind_local};
use crate::bootstrap::{self, Exchange, Way};
use crate::dialer::Dialer;
use crate::handshake::Key;
use crate::link::{self, LOOK_EVERY};
use crate::listener::{Arrival, Listener};
use crate::peer::{ONE_USER, Peer};
use crate::plan::{Plan, Turn, garbled};
use crate::network::{Allowed, Interface, doubt};
use crate::settings::Settings;

/// How long a PE that cannot reach its parent keeps still. The parent may have failed, and a launcher
/// kills it at this PE's exit, before it has said why.
const PARENTS_LEAD: Duration = Duration::from_secs(2);

/// What a process keeps from its first init to its exit.
pub struct Membership {
    pub me: u32,
    pub layout: Layout,
    /// The job's secret.
    pub token: u64,
    /// The most static data that any PE has.
    pub static_bytes: usize,
    /// The file behind every host space of this node.
    pub memory: OwnedFd,
    pub(super) parent: Option<Peer>,
    pub(super) children: Vec<Peer>,
    /// Where `symheap status` calls.
    pub(super) status: Option<UnixListener>,
}

/// What a parent says first: the layout, and the size of static data.
type Welcome = (Layout, usize);

pub fn random() -> Result<u64> {
    getrandom::u64()
        .map_err(|error| Error::system("get random bytes")(io::Error::other(error.to_string())))
}

fn new_memory() -> Result<OwnedFd> {
    memfd_create("symheap", MFdFlags::MFD_CLOEXEC).map_err(Error::system("create shared memory"))
}

/// If one of them were closed, our memory or a socket would take its number and the program's output.
fn fill_standard_descriptors() -> io::Result<()> {
    loop {
        let null = nix::fcntl::open(
            "/dev/null",
            nix::fcntl::OFlag::O_RDWR,
            nix::sys::stat::Mode::empty(),
        )?;
        if null.as_raw_fd() > 2 {
            return Ok(());
        }
        std::mem::forget(null);
    }
}

/// Equal for processes that can reach each other's abstract sockets, and so pass memory.
pub(super) fn machine_name() -> io::Result<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    Ok(format!("{}-{}", boot.trim(), fs::metadata("/proc/self/ns/net")?.ino()))
}

/// Joins the job, or makes one of this process alone if there is no launcher.
pub fn join(way: Way, settings: &Settings, static_bytes: usize) -> Result<Membership> {
    make_room(1);
    fill_standard_descriptors().map_err(Error::system("open /dev/null"))?;
    let joined = match bootstrap::open(way, settings)? {
        Some(exchange) => meet(exchange, settings, static_bytes)?,
        None => Membership::of_root(Layout::new(&[()], None), random()?, static_bytes)?,
    };
    Ok(Membership {
        status: super::status::listen(joined.token, joined.me, joined.layout.npes()),
        ..joined
    })
}

/// For a later init: checks that its way leads to the job that this process is already in.
pub fn confirm(way: Way, settings: &Settings, membership: &Membership) -> Result<()> {
    let Membership { me, layout, token, .. } = membership;
    let Some(mut exchange) = bootstrap::open(way, settings)? else { return Ok(()) };
    let mut check = || {
        let ((pe, npes), job) = (exchange.place(), token.to_string());
        let is_same = (pe, npes) == (*me, layout.npes())
            && exchange.gather(&job)?.iter().all(|theirs| *theirs == job);
        is_same.then_some(()).ok_or_else(|| {
            Error::Argument(format!(
                "this process is PE {me} of {} until it exits, and cannot become PE {pe} of \
                 another {npes}; give every init the same processes, in the same order",
                layout.npes()
            ))
        })
    };
    let outcome = check();
    exchange.finish(outcome)
}

/// Where this PE's children call.
struct Listeners {
    listener: Listener,
    /// The TCP port's addresses, once there is one.
    port: Option<String>,
}

impl Listeners {
    /// With the Unix socket's name.
    fn open(settings: &Settings) -> Result<(Self, String)> {
        let name = format!("symheap-{:016x}", random()?);
        let open = || {
            let mut listener = Listener::new(settings.link_timeout())?;
            listener.serve_unix(bind_local(&name)?).map(|()| listener)
        };
        let listener = open().map_err(Error::system("listen on a Unix socket"))?;
        Ok((Self { listener, port: None }, name))
    }

    /// Returns the port's addresses.
    fn open_tcp(&mut self, one_machine: bool, allowed: &Allowed) -> Result<String> {
        let port = self.port.take().map(Ok).unwrap_or_else(|| {
            let (tcp, addresses) = listen(one_machine, allowed)?;
            self.listener.serve_tcp(tcp).map(|()| addresses)
        });
        Ok(self.port.insert(port.map_err(Error::system("listen on a TCP port"))?).clone())
    }
}

pub(super) fn meet(
    mut exchange: Box<dyn Exchange>,
    settings: &Settings,
    static_bytes: usize,
) -> Result<Membership> {
    make_room(exchange.place().1);
    // They outlive a failure's report, which their closing would otherwise race with.
    let mut listeners = None;
    let mut joined = None;
    // Nobody knows yet who will lead a node, so everyone listens.
    let outcome = Listeners::open(settings).and_then(|(opened, name)| {
        build(exchange.as_mut(), listeners.insert(opened), &name, settings, static_bytes)
    });
    exchange.finish(outcome.map(|membership| joined = Some(membership)))?;
    Ok(joined.expect("a job cannot start without this PE"))
}

fn build(
    exchange: &mut dyn Exchange,
    listeners: &mut Listeners,
    name: &str,
    settings: &Settings,
    static_bytes: usize,
) -> Result<Membership> {
    let (me, npes) = exchange.place();
    let machine = machine_name().map_err(Error::system("read /proc"))?;
    let notes = exchange.gather(&Plan::note(&machine, name, static_bytes))?;
    let plan =
        (me == 0).then(|| Plan::new(&notes, settings.pes_per_node, random()?)).transpose()?;

    let mut ports = Vec::new();
    if let Some(Plan { layout, .. }) = plan.as_ref().filter(|plan| !plan.layout.is_one_node()) {
        ports.push(listeners.open_tcp(layout.is_one_machine(), &settings.interface)?);
    }
    let directions = loop {
        let answer =
            exchange.scatter(plan.iter().flat_map(|plan| plan.answers(&ports)).collect())?;
        ports = match Turn::of(&answer) {
            Turn::Call => break answer,
            Turn::Listen { one_machine } => {
                exchange.gather(&listeners.open_tcp(one_machine, &settings.interface)?)?
            }
            Turn::Wait => exchange.gather("-")?,
        };
    };
    let mut membership = match plan {
        Some(plan) => Membership::of_root(plan.layout, plan.token, plan.static_bytes)?,
        None => call_parent((me, npes), &directions, settings)?,
    };
    membership.adopt_children(&mut listeners.listener, exchange)?;
    Ok(membership)
}

/// A listener for the other leaders, and the addresses that it has, joined by commas.
pub(super) fn listen(one_machine: bool, allowed: &Allowed) -> io::Result<(TcpListener, String)> {
    let mut hosts = if one_machine { Vec::new() } else { allowed.addresses(&Interface::all()?) };
    hosts.truncate(16);
    if hosts.is_empty() {
        hosts.push(Ipv4Addr::LOCALHOST);
    }
    let listener =
        TcpListener::bind((if let [only] = hosts[..] { only } else { Ipv4Addr::UNSPECIFIED }, 0))?;
    let port = listener.local_addr()?.port();
    Ok((listener, Vec::from_iter(hosts.iter().map(|host| format!("{host}:{port}"))).join(",")))
}

fn call_parent(
    (me, npes): (u32, u32),
    directions: &str,
    settings: &Settings,
) -> Result<Membership> {
    let (token, ways) = directions.split_once(',').ok_or_else(|| garbled(directions))?;
    let token = token.parse().map_err(|_| garbled(directions))?;
    let addresses = match ways.split(',').map(str::parse).collect() {
        Ok(remote) => likeliest_first(remote),
        Err(_) => vec![Address::Local(ways.into())],
    };
    let (key, hello) = (Key::new(token), [me.into(), npes.into()]);
    let mut dialer = Dialer::new(addresses, &key, hello, settings.link_timeout());
    let greeted = dialer.finish().and_then(|parent| {
        Ok((parent.receive::<Welcome>().map_err(|error| error.to_string())?, parent))
    });
    let ((layout, static_bytes), mut parent) = greeted.map_err(|tried| {
        std::thread::sleep(PARENTS_LEAD);
        let remedy = match dialer.other_user() {
            Some(_) => ONE_USER,
            None => {
                "check that the nodes can reach each other over TCP, or choose the network with \
                 SYMHEAP_INTERFACE"
            }
        };
        Error::Launch(format!("cannot reach the job's control channel ({tried}); {remedy}"))
    })?;
    parent.pe = layout.parents()[me as usize].unwrap_or(0);
    let memory = match layout.leader(me) == me {
        true => new_memory()?,
        false => parent.receive_fd().map_err(Error::system("receive the node's memory"))?,
    };
    Ok(Membership {
        me,
        layout,
        token,
        static_bytes,
        memory,
        parent: Some(parent),
        children: Vec::new(),
        status: None,
    })
}

pub(super) fn likeliest_first(mut addresses: Vec<SocketAddr>) -> Vec<Address> {
    if addresses.len() > 1 {
        let own = Interface::all().unwrap_or_default();
        addresses.sort_by_key(|address| doubt(address.ip(), &own));
    }
    addresses.into_iter().map(Address::Remote).collect()
}

impl Membership {
    fn of_root(layout: Layout, token: u64, static_bytes: usize) -> Result<Self> {
        let (memory, children) = (new_memory()?, Vec::new());
        Ok(Self {
            me: 0,
            layout,
            token,
            static_bytes,
            memory,
            parent: None,
            children,
            status: None,
        })
    }

    fn adopt_children(&mut self, listener: &mut Listener, exchange: &dyn Exchange) -> Result<()> {
        let failed = || Error::system("accept the other PEs");
        let parents = (0..).zip(self.layout.parents());
        let mut awaited: HashSet<u32> =
            parents.filter_map(|(pe, parent)| (parent == Some(self.me)).then_some(pe)).collect();
        let key = Key::new(self.token);
        while !awaited.is_empty() {
            self.await_caller(listener, exchange.alarm())?;
            if let Some(Arrival::Member(mut child, [pe, _])) =
                listener.advance(&key).map_err(failed())?
                && let Some(pe) = pe.try_into().ok().and_then(|pe| awaited.take(&pe))
            {
                child.pe = pe;
                self.adopt(child).map_err(failed())?;
            }
        }
        // Other leaders come first, since their own children are waiting on them.
        self.children.sort_by_key(|child| self.layout.leader(child.pe) != child.pe);
        Ok(())
    }

    /// Waits a little for the listener. Fails at the alarm, or if a link is lost.
    fn await_caller(&self, listener: &Listener, alarm: Option<&Peer>) -> Result<()> {
        let fds = iter::once(listener.as_fd()).chain(alarm.map(|alarm| alarm.socket.as_fd()));
        let mut fds = Vec::from_iter(fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
        let _ = ppoll(&mut fds, Some(LOOK_EVERY.into()), None);
        // The exchange's end then gives the reason.
        if alarm.is_some_and(|alarm| fds[1].any() == Some(true) || alarm.check_link().is_err()) {
            return Err(Error::system("accept the other PEs")(io::ErrorKind::ConnectionAborted));
        }
        let loss =
            self.parent.iter().chain(&self.children).find_map(|peer| {
                link::lost(format_args!("PE {}", peer.pe), &peer.check_link().err()?)
            });
        loss.map_or(Ok(()), |what| Err(Error::Launch(format!("this PE {what}"))))
    }

    fn adopt(&mut self, child: Peer) -> io::Result<()> {
        child.send(&(&self.layout, self.static_bytes))?;
        if self.layout.leader(child.pe) == self.me {
            child.send_fd(&self.memory)?;
        }
        self.children.push(child);
        Ok(())
    }

    /// This machine's address on a connection to another, if this PE has one.
    pub fn proven_address(&self) -> Option<Ipv4Addr> {
        let is_remote = |peer: &&Peer| !self.layout.share_machine(self.me, peer.pe);
        let peer = self.parent.iter().chain(&self.children).find(is_remote)?;
        getsockname::<SockaddrIn>(peer.socket.as_raw_fd()).ok().map(|address| address.ip())
    }

    /// Every descriptor held here, for a forked child to close.
    pub fn sockets(&self) -> impl Iterator<Item = RawFd> {
        let peers = self.parent.iter().chain(&self.children).map(|peer| peer.socket.as_raw_fd());
        peers.chain(self.status.as_ref().map(AsRawFd::as_raw_fd))
    }
}
