//! A rendezvous whose ID every PE derives from torchrun's variables. PE 0 runs the server, on
//! `MASTER_ADDR` but never on `MASTER_PORT`, which belongs to PyTorch's own store.
//!
//! Anyone can know those variables. So a PE on PE 0's machine must belong to the same user, and a
//! PE on another machine must have that user's `secret`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::time::{Duration, Instant};

use nix::unistd::geteuid;
use symheap_base::{Error, Level, Result, log};

use super::client::Client;
use super::id::{ServerId, digest};
use super::secret::{self, REMEDY, Secret};
use super::server;
use crate::bootstrap::launcher::{number, text};
use crate::debug::debug;
use crate::settings::Settings;
use crate::socket::{Address, Connection, Dialer, Key, OtherUser, Progress, SAME_USER_REMEDY};

const USUAL_MASTER_PORT: u16 = 29500;
/// How often a PE's key is refused before it gives up, which takes about 3 s. The refusals may come
/// from another job, while PE 0 has yet to appear on this machine or on the spare port.
const MOST_DENIALS: u32 = 20;

fn variable<T: std::str::FromStr>(name: &'static str, accepted: &str) -> Result<T> {
    let value = text(name).unwrap_or_default();
    value.parse().map_err(|_| Error::Setting { name, value, accepted: accepted.into() })
}

/// The server's default port. It is far from torchrun's, since other jobs use the ports next to
/// that, and below the ports that Linux hands out.
fn own_port(master_port: u16) -> u16 {
    master_port % 10000 + if master_port / 10000 == 1 { 20000 } else { 10000 }
}

fn resolve(name: &str, port: u16) -> Result<Vec<SocketAddr>> {
    let found = (name, port).to_socket_addrs().into_iter().flatten();
    Some(Vec::from_iter(found.filter(SocketAddr::is_ipv4)))
        .filter(|all| !all.is_empty())
        .ok_or_else(|| Error::Setting {
            name: "MASTER_ADDR",
            value: name.into(),
            accepted: "the name or the IPv4 address of PE 0's machine".into(),
        })
}

/// Whether `MASTER_ADDR` shows that the job is on one machine. It is not resolved, since a
/// machine's own name often resolves to loopback there.
fn is_loopback(name: &str) -> bool {
    name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// Where PE 0 listens if another process has its port, as any user's may.
fn spare_port(key: &Key) -> u16 {
    10000 + key.derive_number() % 20000
}

fn listen(port: u16, spare: Option<u16>) -> Result<TcpListener> {
    let bind = |port| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port));
    bind(port).or_else(|error| {
        let remedy = "set SYMHEAP_MASTER_PORT to a free one, on every PE";
        let what = format!("cannot listen on port {port} ({error})");
        let Some((spare, Ok(listener))) = spare.map(|spare| (spare, bind(spare))) else {
            return Err(Error::Launch(format!("{what}; {remedy}")));
        };
        log(Level::Warn, format_args!(
            "symheap: PE 0: warning: {what}, and uses {spare}; if a firewall closes that, {remedy}"
        ));
        Ok(listener)
    })
}

/// Starts the server if this is PE 0, and connects to it.
pub fn connect(settings: &Settings) -> Result<Client> {
    let me = variable("RANK", "this process's number, from 0")?;
    let npes = variable("WORLD_SIZE", "the number of processes")?;
    let master_port = match text("MASTER_PORT") {
        Some(_) => variable("MASTER_PORT", "a port")?,
        None => USUAL_MASTER_PORT,
    };
    let (master, port) = (
        text("MASTER_ADDR").unwrap_or_default(),
        settings.master_port.unwrap_or(own_port(master_port)),
    );
    let here = number("LOCAL_WORLD_SIZE").map(i64::from);
    let is_one_machine = npes == 1 || here == Some(npes) || is_loopback(&master);
    // This token is no secret. It only keeps jobs apart.
    let token = digest((master_port, port, text("TORCHELASTIC_RUN_ID")));
    let addresses = if is_one_machine { Vec::new() } else { resolve(&master, port)? };
    let server_id = ServerId { token, addresses };

    let (mut key, mut denial) = (Key::new(token), String::new());
    if !is_one_machine {
        let lack = |why| format!("a job of several machines needs a secret ({why}); {REMEDY}");
        let text;
        (text, denial) = match secret::find(settings) {
            Ok(Secret { text, source }) => {
                let denial = format!(
                    "the process at {master}:{port} has another secret than this PE's ({source}), \
                     or is of another job; {REMEDY}"
                );
                (text, denial)
            }
            Err(why) if here.is_some() => return Err(Error::Launch(lack(why))),
            // The job may still turn out to be on one machine. A new secret lets it start then, and
            // admits no other machine.
            Err(why) => (secret::generate().map_err(Error::system("get random bytes"))?, lack(why)),
        };
        key.secret = Some(text);
    }
    let spare = settings.master_port.is_none().then(|| spare_port(&key));
    if me == 0 {
        let tcp = (!is_one_machine).then(|| listen(port, spare)).transpose()?;
        server::spawn(&server_id, key.clone(), tcp, settings, true).map_err(|error| {
            Error::Launch(format!(
                "cannot start the rendezvous server ({error}); give each job of this machine its \
                 own MASTER_PORT, and one PE 0"
            ))
        })?;
    }
    let addresses = server_id.all_addresses();
    debug(
        me,
        format_args!("connects to the rendezvous server of PE 0, at {}", Address::list(&addresses)),
    );
    let dialer = Dialer::new(addresses, &key, [me, npes], settings.link_timeout());
    let at_spare = |address: &SocketAddr| Some(Address::Remote((address.ip(), spare?).into()));
    let spares = server_id.addresses.iter().filter_map(at_spare).collect();
    // One PE of each machine warns if PE 0 is late.
    let warns = !is_one_machine && number("LOCAL_RANK").unwrap_or(0) == 0;
    let warn_after = settings.limits().warn_after.filter(|_| warns);
    Client::await_admission(await_server(dialer.early(), spares, me, warn_after, denial)?, me, npes)
}

/// Dials until PE 0's server answers. `spares` are its addresses at the spare port, and `denial` is
/// the error for a server that keeps refusing our key.
fn await_server(
    mut dialer: Dialer,
    mut spares: Vec<Address>,
    me: i64,
    mut warn_after: Option<Duration>,
    denial: String,
) -> Result<Connection> {
    let (start, mut denials, mut has_warned) = (Instant::now(), 0, false);
    while denials < MOST_DENIALS {
        match dialer.advance() {
            Progress::Answered(server) => return Ok(server),
            Progress::Denied => denials += 1,
            Progress::Silent | Progress::Absent => {
                return Err(Error::Launch(format!(
                    "PE 0's machine does not answer ({}); check MASTER_ADDR and the network, open \
                     that port or set SYMHEAP_MASTER_PORT, or raise SYMHEAP_LINK_TIMEOUT",
                    dialer.tried()
                )));
            }
            Progress::Pending => {}
        }
        // Any user can take the name before a late PE 0 does, so this must not end the job.
        if let Some(OtherUser(user)) = dialer.other_user().filter(|_| !has_warned) {
            has_warned = true;
            log(
                Level::Warn,
                format_args!(
                    "symheap: PE {me}: shmem_init: warning: cannot join the PE 0 on this machine, which \
                 is of user {user} while this PE is of user {}, and waits for one of its own; \
                 {SAME_USER_REMEDY}, or give each job its own MASTER_PORT",
                    geteuid()
                ),
            );
        }
        if dialer.suspects_another_program() {
            dialer.add(spares.drain(..));
        }
        if warn_after.take_if(|after| start.elapsed() >= *after).is_some() {
            log(
                Level::Warn,
                format_args!(
                    "symheap: PE {me}: cannot yet reach PE 0 ({}); if it has started, open that port \
                 or set SYMHEAP_MASTER_PORT",
                    dialer.tried()
                ),
            );
        }
    }
    Err(Error::Launch(denial))
}

#[cfg(test)]
mod tests {
    #[test]
    fn our_port_is_never_torchruns() {
        assert_eq!(super::own_port(29500), 19500);
        assert!((0..=u16::MAX).all(|port| super::own_port(port).abs_diff(port) >= 10000));
    }
}
