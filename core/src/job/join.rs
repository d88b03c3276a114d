//! Builds the control channel from addresses that the launcher passes round.
//!
//! Only PE 0 reads every PE's address, so the launcher's work grows with the job and not with
//! its square. PE 0 then tells each PE where its parent listens, and the layout flows down.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{self, UnixListener, UnixStream};
use std::time::Duration;
use std::{fs, io, iter};

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{SockaddrIn, getsockname};

use super::peer::Peer;
use super::pmi::Pmi;
use crate::error::{Error, Result};
use crate::layout::Layout;

/// How long a stranger can hold up a listener, or a wrong address a caller.
const HANDSHAKE: Duration = Duration::from_secs(5);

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

/// What a child says first: the token and its PE.
type Hello = (u64, u32);
/// What its parent answers: the layout, and the size of static data.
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
fn machine_name() -> io::Result<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    Ok(format!("{}-{}", boot.trim(), fs::metadata("/proc/self/ns/net")?.ino()))
}

fn garbled(value: &str) -> Error {
    Error::Launch(format!(
        "the launcher returned the address {value:?}; run the same symheap release on every PE"
    ))
}

/// Joins the job, or makes one of this process alone if there is no launcher.
pub fn join(pes_per_node: Option<u32>, static_bytes: usize) -> Result<Membership> {
    fill_standard_descriptors().map_err(Error::system("open /dev/null"))?;
    let joined = meet(pes_per_node, static_bytes)?;
    Ok(Membership {
        status: super::status::listen(joined.token, joined.me, joined.layout.npes()),
        ..joined
    })
}

fn meet(pes_per_node: Option<u32>, static_bytes: usize) -> Result<Membership> {
    let Some(mut pmi) = Pmi::connect()? else {
        let (layout, token, memory) = (Layout::new(&[()], None), random()?, new_memory()?);
        return Ok(Membership {
            me: 0,
            layout,
            token,
            static_bytes,
            memory,
            parent: None,
            children: Vec::new(),
            status: None,
        });
    };
    let me = pmi.rank;
    // Nobody knows yet who will lead a node, so everyone listens.
    let name = format!("symheap-{:016x}", random()?);
    let unix = net::SocketAddr::from_abstract_name(&name)
        .and_then(|address| UnixListener::bind_addr(&address))
        .map_err(Error::system("listen on a Unix socket"))?;
    let machine = machine_name().map_err(Error::system("read /proc"))?;
    pmi.put(&format!("symheap-address-{me}"), &format!("{machine},{name},{static_bytes}"))?;
    pmi.barrier()?;

    let plan = (me == 0).then(|| plan(&mut pmi, pes_per_node)).transpose()?;
    pmi.barrier()?;
    let (mut membership, tcp) = match plan {
        Some(plan) => plan,
        None => (call_parent(me, &pmi.get(&format!("symheap-parent-{me}"))?)?, None),
    };
    membership
        .adopt_children(&unix, tcp.as_ref())
        .map_err(Error::system("accept the other PEs"))?;
    // Until here the launcher watches over us. From here the control channel does.
    pmi.finalize()?;
    Ok(membership)
}

/// PE 0's part: decides the layout, and publishes each PE's way to its parent.
fn plan(pmi: &mut Pmi, pes_per_node: Option<u32>) -> Result<(Membership, Option<TcpListener>)> {
    let addresses = (0..pmi.size).map(|pe| pmi.get(&format!("symheap-address-{pe}")));
    let addresses = addresses.collect::<Result<Vec<_>>>()?;
    let parts = addresses.iter().map(|address| match address.split(',').collect::<Vec<_>>()[..] {
        [machine, name, bytes] => {
            Ok((machine, name, bytes.parse::<usize>().map_err(|_| garbled(address))?))
        }
        _ => Err(garbled(address)),
    });
    let (machines, names, sizes): (Vec<_>, Vec<_>, Vec<_>) = parts.collect::<Result<_>>()?;
    let (layout, token) = (Layout::new(&machines, pes_per_node), random()?);

    let tcp = (!layout.is_one_node()).then(|| listen(layout.is_one_machine()));
    let (tcp, ports) = tcp.transpose().map_err(Error::system("listen on a TCP port"))?.unzip();
    for pe in 1..pmi.size {
        let leader = layout.leader(pe);
        let way = ports.as_deref().filter(|_| leader == pe).unwrap_or(names[leader as usize]);
        pmi.put(&format!("symheap-parent-{pe}"), &format!("{token},{way}"))?;
    }
    let (static_bytes, memory) = (sizes.into_iter().max().unwrap_or(0), new_memory()?);
    Ok((
        Membership {
            me: 0,
            layout,
            token,
            static_bytes,
            memory,
            parent: None,
            children: Vec::new(),
            status: None,
        },
        tcp,
    ))
}

/// A listener for the other leaders, and the addresses that it has, joined by commas.
fn listen(one_machine: bool) -> io::Result<(TcpListener, String)> {
    let listener = TcpListener::bind((
        if one_machine { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED },
        0,
    ))?;
    let port = listener.local_addr()?.port();
    let mut hosts = Vec::new();
    if !one_machine {
        let ipv4 = nix::ifaddrs::getifaddrs()?
            .filter_map(|interface| Some(interface.address?.as_sockaddr_in()?.ip()));
        hosts.extend(ipv4.filter(|host| !host.is_loopback()).take(16));
    }
    let hosts = hosts.into_iter().chain(iter::once(Ipv4Addr::LOCALHOST));
    Ok((listener, hosts.map(|host| format!("{host}:{port}")).collect::<Vec<_>>().join(",")))
}

fn call_parent(me: u32, directions: &str) -> Result<Membership> {
    let (token, ways) = directions.split_once(',').ok_or_else(|| garbled(directions))?;
    let token = token.parse().map_err(|_| garbled(directions))?;
    let greet = |way: &str| -> io::Result<(Peer, Welcome)> {
        let socket = match way.parse::<SocketAddr>() {
            Ok(address) => {
                let stream = TcpStream::connect_timeout(&address, HANDSHAKE)?;
                stream.set_nodelay(true)?;
                stream.into()
            }
            Err(_) => UnixStream::connect_addr(&net::SocketAddr::from_abstract_name(way)?)?.into(),
        };
        let parent = Peer { pe: 0, socket };
        parent.send(&(token, me))?;
        let welcome: Welcome = parent.receive()?;
        Ok((Peer { pe: welcome.0.parent(me).unwrap_or(0), ..parent }, welcome))
    };
    let mut failures = Vec::new();
    let greeted = ways
        .split(',')
        .find_map(|way| greet(way).map_err(|error| failures.push(format!("{way}: {error}"))).ok());
    let (parent, (layout, static_bytes)) = greeted.ok_or_else(|| {
        let tried = failures.join(", ");
        Error::Launch(format!("cannot reach the job's control channel ({tried}); check that the nodes can reach PE 0's over TCP"))
    })?;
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

impl Membership {
    /// Other leaders come first, since their own children are waiting on them.
    fn adopt_children(&mut self, unix: &UnixListener, tcp: Option<&TcpListener>) -> io::Result<()> {
        let children =
            (0..self.layout.npes()).filter(|pe| self.layout.parent(*pe) == Some(self.me));
        let (mut leaders, mut neighbours): (Vec<_>, Vec<_>) =
            children.partition(|pe| self.layout.leader(*pe) == *pe);
        while let Some(tcp) = tcp.filter(|_| !leaders.is_empty()) {
            let (stream, _) = tcp.accept()?;
            stream.set_nodelay(true)?;
            self.adopt(stream.into(), &mut leaders)?;
        }
        while !neighbours.is_empty() {
            // Whoever is adopted gets the heap.
            if let Some((caller, _)) = Peer::of_same_user(unix.accept()?.0.into()) {
                self.adopt(caller.socket, &mut neighbours)?;
            }
        }
        Ok(())
    }

    /// Takes the caller on if it knows the token and is one of the `awaited`.
    fn adopt(&mut self, socket: OwnedFd, awaited: &mut Vec<u32>) -> io::Result<()> {
        let caller = Peer { pe: 0, socket };
        caller.set_patience(HANDSHAKE);
        let known = |(token, pe): Hello| {
            awaited.iter().position(|other| token == self.token && *other == pe)
        };
        let Some(position) = caller.receive().ok().and_then(known) else { return Ok(()) };
        let child = Peer { pe: awaited.swap_remove(position), ..caller };
        child.set_patience(Duration::ZERO);
        child.send(&(&self.layout, self.static_bytes))?;
        if self.layout.leader(child.pe) == self.me {
            child.send_fd(&self.memory)?;
        }
        self.children.push(child);
        Ok(())
    }

    /// This machine's address on a connection to another, if this PE has one.
    pub fn proven_address(&self) -> Option<Ipv4Addr> {
        let is_remote = |peer: &&Peer| !self.layout.machine(self.me).any(|pe| pe == peer.pe);
        let peer = self.parent.iter().chain(&self.children).find(is_remote)?;
        getsockname::<SockaddrIn>(peer.socket.as_raw_fd()).ok().map(|address| address.ip())
    }

    /// Every descriptor held here, for a forked child to close.
    pub fn sockets(&self) -> impl Iterator<Item = RawFd> {
        let peers = self.parent.iter().chain(&self.children).map(|peer| peer.socket.as_raw_fd());
        peers.chain(self.status.as_ref().map(AsRawFd::as_raw_fd))
    }
}
