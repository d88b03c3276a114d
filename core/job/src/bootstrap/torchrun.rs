//! Meets by torchrun's variables. PE 0 is the host, on `MASTER_ADDR` but never on `MASTER_PORT`,
//! which belongs to PyTorch's own store.
//!
//! Anyone can know those variables. So on PE 0's machine a PE must be of its user, and from another
//! it must have that user's secret.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::time::{Duration, Instant};

use symheap_base::{Error, Result, say};
use nix::unistd::geteuid;

use super::environment::{number, text};
use super::guest::Guest;
use super::host;
use super::invitation::{Invitation, digest};
use super::secret::{self, REMEDY, Secret};
use crate::address::Address;
use crate::dialer::{Dialer, Progress};
use crate::handshake::Key;
use crate::peer::{ONE_USER, OtherUser, Peer};
use crate::settings::Settings;

const USUAL_MASTER_PORT: u16 = 29500;
/// How often a PE is turned away before it gives up, which takes about 3 s. Meanwhile PE 0 may turn
/// up on this machine, or on the spare port.
const MOST_DENIALS: u32 = 20;

fn variable<T: std::str::FromStr>(name: &'static str, accepted: &str) -> Result<T> {
    let value = text(name).unwrap_or_default();
    value.parse().map_err(|_| Error::Setting { name, value, accepted: accepted.into() })
}

/// Far from torchrun's, since its neighbours are what other jobs use, and below the ports that the
/// system hands out.
fn own_port(master_port: u16) -> u16 {
    master_port % 10000 + if master_port / 10000 == 1 { 20000 } else { 10000 }
}

fn resolve(host: &str, port: u16) -> Result<Vec<SocketAddr>> {
    let found = (host, port).to_socket_addrs().into_iter().flatten();
    Some(Vec::from_iter(found.filter(SocketAddr::is_ipv4)))
        .filter(|all| !all.is_empty())
        .ok_or_else(|| Error::Setting {
            name: "MASTER_ADDR",
            value: host.into(),
            accepted: "the name or the IPv4 address of PE 0's machine".into(),
        })
}

/// A machine's own name often resolves to loopback there, so only a literal address tells.
fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// Where PE 0 listens if another process has its port, as any user's may.
fn spare_port(key: &Key) -> u16 {
    10000 + key.draw() % 20000
}

fn listen(port: u16, spare: Option<u16>) -> Result<TcpListener> {
    let bind = |port| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port));
    bind(port).or_else(|error| {
        let remedy = "set SYMHEAP_MASTER_PORT to a free one, on every PE";
        let what = format!("cannot listen on port {port} ({error})");
        let Some((spare, Ok(listener))) = spare.map(|spare| (spare, bind(spare))) else {
            return Err(Error::Launch(format!("{what}; {remedy}")));
        };
        say(format_args!(
            "symheap: PE 0: warning: {what}, and uses {spare}; if a firewall closes that, {remedy}"
        ));
        Ok(listener)
    })
}

pub fn attend(settings: &Settings) -> Result<Guest> {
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
    // This is no secret. It only keeps jobs apart.
    let token = digest((master_port, port, text("TORCHELASTIC_RUN_ID")));
    let addresses = if is_one_machine { Vec::new() } else { resolve(&master, port)? };
    let invitation = Invitation { token, addresses };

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
            // The job may yet be on one machine. No other has this secret.
            Err(why) => (secret::generate().map_err(Error::system("get random bytes"))?, lack(why)),
        };
        key.secret = Some(text);
    }
    let spare = settings.master_port.is_none().then(|| spare_port(&key));
    if me == 0 {
        let tcp = (!is_one_machine).then(|| listen(port, spare)).transpose()?;
        host::hold(&invitation, key.clone(), tcp, settings, true).map_err(|error| {
            Error::Launch(format!(
                "cannot hold a meeting for the PEs ({error}); give each job of this machine its \
                 own MASTER_PORT, and one PE 0"
            ))
        })?;
    }
    let dialer = Dialer::new(invitation.ways(), &key, [me, npes], settings.link_timeout());
    let at_spare = |address: &SocketAddr| Some(Address::Remote((address.ip(), spare?).into()));
    let spares = invitation.addresses.iter().filter_map(at_spare).collect();
    // One PE of each machine says if PE 0 is late.
    let speaks = !is_one_machine && number("LOCAL_RANK").unwrap_or(0) == 0;
    let warn_after = settings.limits().warn_after.filter(|_| speaks);
    Guest::enter(await_host(dialer.early(), spares, me, warn_after, denial)?, me, npes)
}

fn await_host(
    mut dialer: Dialer,
    mut spares: Vec<Address>,
    me: i64,
    mut warn_after: Option<Duration>,
    denial: String,
) -> Result<Peer> {
    let (start, mut denials, mut has_warned) = (Instant::now(), 0, false);
    while denials < MOST_DENIALS {
        match dialer.step() {
            Progress::Answered(host) => return Ok(host),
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
            say(format_args!(
                "symheap: PE {me}: shmem_init: warning: cannot join the PE 0 on this machine, which \
                 is of user {user} while this PE is of user {}, and waits for one of its own; \
                 {ONE_USER}, or give each job its own MASTER_PORT",
                geteuid()
            ));
        }
        if dialer.suspects_a_stranger() {
            dialer.add(spares.drain(..));
        }
        if warn_after.take_if(|after| start.elapsed() >= *after).is_some() {
            say(format_args!(
                "symheap: PE {me}: cannot yet reach PE 0 ({}); if it has started, open that port \
                 or set SYMHEAP_MASTER_PORT",
                dialer.tried()
            ));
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
