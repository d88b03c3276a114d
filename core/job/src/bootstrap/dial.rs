//! Connects to a PE that is known to be listening, and says what to check if that fails.

use std::thread;
use std::time::Duration;

use serde::de::DeserializeOwned;
use symheap_base::{Error, Result};

use crate::debug::debug;
use crate::settings::Settings;
use crate::socket::{Address, Connection, Dialer, Key, SAME_USER_REMEDY, likeliest_first};

/// Waits before this PE fails for want of another. That one may have failed first, and at this PE's
/// exit a launcher would kill it before it has said why.
pub fn let_the_other_report() {
    thread::sleep(Duration::from_secs(2));
}

pub fn garbled(value: &str) -> Error {
    Error::Launch(format!(
        "another PE has sent {value:?} at start-up; run the same symheap release on every PE"
    ))
}

pub fn unreachable(dialer: &Dialer, tried: &str) -> Error {
    let_the_other_report();
    let remedy = match dialer.other_user() {
        Some(_) => SAME_USER_REMEDY,
        None => {
            "check that the nodes can reach each other over TCP, or choose the network with \
             SYMHEAP_INTERFACE"
        }
    };
    Error::Launch(format!("cannot reach the job's control channel ({tried}); {remedy}"))
}

/// Connects to `whom`, and returns its first message too. `at` is the name of a Unix socket, or TCP
/// addresses joined by commas.
pub fn dial<T: DeserializeOwned>(
    (whom, at): (&str, &str),
    token: u64,
    (me, npes): (u32, u32),
    settings: &Settings,
) -> Result<(Connection, T)> {
    let addresses = match at.split(',').map(str::parse).collect() {
        Ok(remote) => likeliest_first(remote),
        Err(_) => vec![Address::Local(at.into())],
    };
    debug(me, format_args!("connects to {whom}, at {}", Address::list(&addresses)));
    let (key, hello) = (Key::new(token), [me.into(), npes.into()]);
    let mut dialer = Dialer::new(addresses, &key, hello, settings.link_timeout());
    let greeted = dialer.finish().and_then(|connection| {
        let greeting = connection.receive().map_err(|error| error.to_string())?;
        Ok((connection, greeting))
    });
    greeted.map_err(|tried| unreachable(&dialer, &tried))
}
