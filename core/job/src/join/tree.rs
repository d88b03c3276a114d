//! Connects this PE to its parent and its children.
//!
//! Every PE listens on a Unix socket, and sends PE 0 a note of its name over the bootstrap channel.
//! PE 0 makes the `plan`, has the leaders that need one open a TCP port, and tells each PE where
//! its parent listens. Each PE then connects, and is sent the layout and its node's memory file.
//! Only then does it accept its own children, so the tree grows from the root.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, OwnedFd};
use std::{io, iter};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::memfd::{MFdFlags, memfd_create};
use symheap_base::{Error, Layout, Pattern, Result, make_room};

use super::plan::{Instruction, Plan};
use crate::bootstrap::Channel;
use crate::bootstrap::dial::{dial, garbled};
use crate::debug::debug;
use crate::interfaces::Allowed;
use crate::membership::Membership;
use crate::random::random;
use crate::settings::Settings;
use crate::socket::liveness::{self, CHECK_INTERVAL};
use crate::socket::{Arrival, Connection, Key, Listener, bind_local, bind_tcp};

/// A parent's first message to a child: the packed layout, and the size of static data.
pub type Welcome = ([Pattern; 2], usize);

/// The sockets that this PE's children connect to.
struct Listeners {
    listener: Listener,
    /// The TCP port's addresses, once there is one.
    port: Option<String>,
}

impl Listeners {
    /// Listens on a Unix socket with a random name, and returns that name too.
    fn open(settings: &Settings) -> Result<(Self, String)> {
        let name = format!("symheap-{:016x}", random()?);
        let open = || {
            let mut listener = Listener::new(settings.link_timeout())?;
            listener.serve_unix(bind_local(&name)?).map(|()| listener)
        };
        let listener = open().map_err(Error::system("listen on a Unix socket"))?;
        Ok((Self { listener, port: None }, name))
    }

    /// Listens on a TCP port too, unless it does already, and returns the port's addresses.
    fn open_tcp(&mut self, me: u32, one_machine: bool, allowed: &Allowed) -> Result<String> {
        let port = self.port.take().map(Ok).unwrap_or_else(|| {
            let (tcp, addresses) = bind_tcp(one_machine, allowed)?;
            debug(me, format_args!("listens for the control channel on {addresses}"));
            self.listener.serve_tcp(tcp).map(|()| addresses)
        });
        Ok(self.port.insert(port.map_err(Error::system("listen on a TCP port"))?).clone())
    }
}

/// Joins the tree, and closes the bootstrap channel. If one PE fails, all do. So `machine`, which
/// is this machine's name, may be an error.
pub fn connect(
    mut channel: Box<dyn Channel>,
    machine: io::Result<String>,
    settings: &Settings,
    static_bytes: usize,
) -> Result<Membership> {
    make_room(channel.place().1);
    // The listeners stay open until a failure has been reported. Closing them sooner would make the
    // children fail too, and their errors could be printed instead.
    let mut listeners = None;
    let mut joined = None;
    // No PE knows yet whether it will lead a node, so all listen.
    let outcome = Listeners::open(settings).and_then(|(opened, name)| {
        let machine = machine.map_err(Error::system("read /proc"))?;
        let note = Plan::note(&machine, &name, static_bytes);
        build(channel.as_mut(), listeners.insert(opened), &note, settings)
    });
    channel.finish(outcome.map(|membership| joined = Some(membership)))?;
    Ok(joined.expect("a job cannot start without this PE"))
}

fn build(
    channel: &mut dyn Channel,
    listeners: &mut Listeners,
    note: &str,
    settings: &Settings,
) -> Result<Membership> {
    let (me, npes) = channel.place();
    let notes = channel.gather(note)?;
    let plan =
        (me == 0).then(|| Plan::new(&notes, settings.pes_per_node, random()?)).transpose()?;

    let mut ports = Vec::new();
    if let Some(Plan { layout, .. }) = plan.as_ref().filter(|plan| !plan.layout.is_one_node()) {
        ports.push(listeners.open_tcp(me, layout.is_one_machine(), &settings.interface)?);
    }
    let directions = loop {
        let answer =
            channel.scatter(plan.iter().flat_map(|plan| plan.answers(&ports)).collect())?;
        ports = match Instruction::of(&answer) {
            Instruction::Connect => break answer,
            Instruction::Listen { one_machine } => {
                channel.gather(&listeners.open_tcp(me, one_machine, &settings.interface)?)?
            }
            Instruction::Wait => channel.gather("-")?,
        };
    };
    let mut membership = match plan {
        Some(plan) => root(plan.layout, plan.token, plan.static_bytes)?,
        None => connect_to_parent((me, npes), &directions, settings)?,
    };
    accept_children(&mut membership, &mut listeners.listener, channel)?;
    Ok(membership)
}

/// `directions` is PE 0's answer for `Instruction::Connect`.
fn connect_to_parent(
    (me, npes): (u32, u32),
    directions: &str,
    settings: &Settings,
) -> Result<Membership> {
    let (token, parent_at) = directions.split_once(',').ok_or_else(|| garbled(directions))?;
    let token = token.parse().map_err(|_| garbled(directions))?;
    let target = ("its parent on the control channel", parent_at);
    let (mut parent, (layout, static_bytes)) =
        dial::<Welcome>(target, token, (me, npes), settings)?;
    let layout = Layout::unpack(&layout).ok_or_else(|| garbled("a layout"))?;
    parent.pe = layout.parents()[me as usize].unwrap_or(0);
    debug(
        me,
        format_args!("has reached its parent, PE {}, at {}", parent.pe, parent.remote_address()),
    );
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

/// The membership of PE 0, before it has children.
pub fn root(layout: Layout, token: u64, static_bytes: usize) -> Result<Membership> {
    let (memory, children) = (new_memory()?, Vec::new());
    Ok(Membership {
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

fn new_memory() -> Result<OwnedFd> {
    memfd_create("symheap", MFdFlags::MFD_CLOEXEC).map_err(Error::system("create shared memory"))
}

fn accept_children(
    membership: &mut Membership,
    listener: &mut Listener,
    channel: &dyn Channel,
) -> Result<()> {
    let failed = || Error::system("accept the other PEs");
    let parents = (0..).zip(membership.layout.parents());
    let mut awaited: BTreeSet<u32> =
        parents.filter_map(|(pe, parent)| (parent == Some(membership.me)).then_some(pe)).collect();
    if awaited.is_empty() {
        return Ok(());
    }
    debug(
        membership.me,
        format_args!(
            "waits for its children on the control channel: PEs {:?}",
            Vec::from_iter(&awaited)
        ),
    );
    let key = Key::new(membership.token);
    let greeting = (membership.layout.pack(), membership.static_bytes);
    while !awaited.is_empty() {
        await_client(membership, listener, channel)?;
        if let Some(Arrival::Member(mut child, [pe, _])) =
            listener.advance(&key).map_err(failed())?
            && let Some(pe) = pe.try_into().ok().and_then(|pe| awaited.take(&pe))
        {
            child.pe = pe;
            welcome(membership, child, &greeting).map_err(failed())?;
        }
    }
    // Other leaders come first, since their own children are waiting on them.
    membership.children.sort_by_key(|child| membership.layout.leader(child.pe) != child.pe);
    Ok(())
}

/// Waits for the listener, for at most `CHECK_INTERVAL`. Fails if another PE has failed, or a link
/// is lost.
fn await_client(membership: &Membership, listener: &Listener, channel: &dyn Channel) -> Result<()> {
    let alarm = channel.alarm();
    let fds = iter::once(listener.as_fd()).chain(alarm.map(|alarm| alarm.socket.as_fd()));
    let mut fds = Vec::from_iter(fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
    if ppoll(&mut fds, Some(CHECK_INTERVAL.into()), None) == Ok(0) {
        channel.check()?;
    }
    // Closing the bootstrap channel replaces this error with the real reason.
    if alarm.is_some_and(|alarm| fds[1].any() == Some(true) || alarm.check_link().is_err()) {
        return Err(Error::system("accept the other PEs")(io::ErrorKind::ConnectionAborted));
    }
    let loss = membership.parent.iter().chain(&membership.children).find_map(|connection| {
        liveness::lost(format_args!("PE {}", connection.pe), &connection.check_link().err()?)
    });
    loss.map_or(Ok(()), |what| Err(Error::Launch(format!("this PE {what}"))))
}

/// Sends a new child what it needs, and keeps its connection.
fn welcome(membership: &mut Membership, child: Connection, greeting: &Welcome) -> io::Result<()> {
    child.send(greeting)?;
    if membership.layout.leader(child.pe) == membership.me {
        child.send_fd(&membership.memory)?;
    }
    membership.children.push(child);
    Ok(())
}
