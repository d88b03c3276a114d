//! Meets by torchrun's variables. PE 0 is the host, on `MASTER_ADDR` but never on `MASTER_PORT`,
//! which belongs to PyTorch's own store.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::environment::{number, text};
use super::guest::Guest;
use super::host;
use super::invitation::{Invitation, digest};
use crate::error::{Error, Result};
use crate::job::say;
use crate::settings::Settings;

const USUAL_MASTER_PORT: u16 = 29500;
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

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

/// A machine's own name often resolves to loopback there, so only a literal address is bound.
fn listen(host: &str, port: u16) -> Result<TcpListener> {
    let literal = if host == "localhost" { Ok(Ipv4Addr::LOCALHOST) } else { host.parse() };
    let address = literal.ok().filter(Ipv4Addr::is_loopback).unwrap_or(Ipv4Addr::UNSPECIFIED);
    TcpListener::bind((address, port)).map_err(|error| {
        Error::Launch(format!(
            "cannot listen on port {port} ({error}); set SYMHEAP_MASTER_PORT to a free one, on \
             every PE"
        ))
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
    let is_one_machine = npes == 1 || number("LOCAL_WORLD_SIZE").map(i64::from) == Some(npes);
    // This is no secret. It only keeps jobs apart.
    let token = digest((master_port, port, text("TORCHELASTIC_RUN_ID")));
    let addresses = if is_one_machine { Vec::new() } else { resolve(&master, port)? };
    let invitation = Invitation { token, addresses };
    if me == 0 {
        let tcp = (!is_one_machine).then(|| listen(&master, port)).transpose()?;
        host::hold(&invitation, tcp).map_err(|error| {
            Error::Launch(format!(
                "cannot hold a meeting for the PEs ({error}); give each job of this machine its \
                 own MASTER_PORT, and one PE 0"
            ))
        })?;
    }

    // PE 0 may not have started yet. One PE of each machine says if that lasts.
    let speaks = !is_one_machine && number("LOCAL_RANK").unwrap_or(0) == 0;
    let mut warning = settings.limits().warn_after.filter(|_| speaks);
    let (start, mut pause) = (Instant::now(), FIRST_PAUSE);
    loop {
        let tried = match Guest::call(&invitation, me, npes) {
            Ok(admitted) => return admitted,
            Err(tried) => tried,
        };
        if warning.take_if(|after| start.elapsed() >= *after).is_some() {
            say(format_args!(
                "symheap: PE {me}: cannot yet reach PE 0 ({tried}); if it has started, open that \
                 port or set SYMHEAP_MASTER_PORT"
            ));
        }
        sleep(pause);
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn our_port_is_never_torchruns() {
        assert_eq!(super::own_port(29500), 19500);
        assert!((0..=u16::MAX).all(|port| super::own_port(port).abs_diff(port) >= 10000));
    }
}
