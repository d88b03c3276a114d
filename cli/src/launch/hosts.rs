//! Reads lists and files of hosts, and tells whether a name is this machine's. It never looks
//! a name up.

use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::path::Path;
use std::sync::LazyLock;

use nix::ifaddrs::getifaddrs;
use nix::unistd::gethostname;

use crate::args::{MAX_PES, count};
use crate::error::Error;

const LARGEST_FILE: u64 = 64 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    pub name: String,
    pub slots: usize,
    /// The most PEs that it takes when the slots are too few.
    pub most: usize,
}

const HERE: &str = "localhost";

impl Host {
    pub fn here(slots: usize) -> Self {
        Self { name: HERE.into(), slots, most: MAX_PES }
    }
}

/// The names and addresses of this machine.
struct ThisMachine {
    /// The first is the one by which a launcher knows it.
    names: Vec<String>,
    addresses: Vec<IpAddr>,
}

impl ThisMachine {
    fn find() -> Self {
        let names = [std::env::var_os("SLURMD_NODENAME"), gethostname().ok(), Some(HERE.into())];
        let addresses = getifaddrs().into_iter().flatten().filter_map(|entry| {
            let address = entry.address?;
            let version_4 = address.as_sockaddr_in().map(|address| address.ip().into());
            version_4.or(address.as_sockaddr_in6().map(|address| address.ip().into()))
        });
        Self {
            names: names.iter().flatten().map(|name| name.to_string_lossy().into()).collect(),
            addresses: addresses.collect(),
        }
    }

    fn is(&self, name: &str) -> bool {
        if let Ok(address) = name.parse::<IpAddr>() {
            return address.is_loopback() || self.addresses.contains(&address);
        }
        // A name may leave out our domain. One that adds a domain could be any site's machine.
        let is_own = |own: &str| own.eq_ignore_ascii_case(name);
        is_own("localhost.localdomain")
            || self.names.iter().any(|own| is_own(own) || own.split('.').next().is_some_and(is_own))
    }
}

static THIS_MACHINE: LazyLock<ThisMachine> = LazyLock::new(ThisMachine::find);

pub fn is_here(name: &str) -> bool {
    THIS_MACHINE.is(name)
}

/// `HOST`, `HOST:N`, `HOST N` or `HOST slots=N max_slots=N username=USER`.
fn entry(text: &str) -> Result<Host, String> {
    let is_address = |word: &str| word.parse::<IpAddr>().is_ok();
    let has_colons = text.split_whitespace().next().is_some_and(is_address);
    let is_gap =
        |letter: char| letter.is_whitespace() || letter == '=' || letter == ':' && !has_colons;
    let mut words = text.split(is_gap).filter(|word| !word.is_empty());
    let name = words.next().unwrap_or_default();
    // A leading dash would be an option to ssh.
    let is_name = name.starts_with(|letter: char| letter.is_ascii_alphanumeric())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || ".-_@".contains(letter));
    if !is_name && !is_address(name) {
        return Err(format!(
            "{name:.64?} is no host name; name each machine in full, in plain text"
        ));
    }
    let (mut slots, mut most, mut login) = (None, None, name.to_owned());
    while let Some(word) = words.next() {
        let (field, number) = match word.to_lowercase().replace('-', "_").as_str() {
            "slots" | "cpu" | "count" => (&mut slots, words.next().unwrap_or_default()),
            "max_slots" => (&mut most, words.next().unwrap_or_default()),
            "username" | "user" => {
                login = entry(&format!("{}@{name}", words.next().unwrap_or_default()))?.name;
                continue;
            }
            "port" => return Err("\"port\" is not offered; set it in ~/.ssh/config".into()),
            "ifhn" => return Err("\"ifhn\" is not offered; set SYMHEAP_INTERFACE".into()),
            _ => (&mut slots, word),
        };
        *field = Some(count(number).filter(|_| field.is_none()).ok_or_else(|| {
            format!("{number:.64?} cannot follow {name}; write HOST, HOST:N or HOST slots=N, with N from 1")
        })?);
    }
    let slots = slots.or(most).unwrap_or(1);
    Ok(Host { name: login, slots, most: most.unwrap_or(MAX_PES).max(slots) })
}

fn entries(list: &str) -> Result<Vec<Host>, String> {
    list.split(',').filter(|text| !text.trim().is_empty()).map(entry).collect()
}

fn lines(text: &str) -> Result<Vec<Host>, String> {
    let mut hosts = Vec::new();
    for (index, line) in text.trim_start_matches('\u{feff}').lines().enumerate() {
        for line in line.split('\r') {
            let list = line.split('#').next().unwrap_or_default();
            hosts.extend(entries(list).map_err(|why| format!("line {}: {why}", index + 1))?);
        }
    }
    Ok(hosts)
}

fn finish(source: &str, hosts: Result<Vec<Host>, String>) -> Result<Vec<Host>, Error> {
    let mut hosts = hosts.map_err(|why| Error::usage(format!("oshrun: {source}: {why}")))?;
    if hosts.is_empty() {
        return Err(Error::usage(format!("oshrun: {source} names no host; name at least one")));
    }
    // This machine gets one name. Hydra has the others call back to it, so it is not a loopback's.
    let loopback = ThisMachine { names: vec![HERE.into()], addresses: Vec::new() };
    let mut names = hosts.iter().map(|host| &host.name);
    let own = names.find(|name| is_here(name) && !loopback.is(name));
    let own = own.unwrap_or(&THIS_MACHINE.names[0]).clone();
    hosts.iter_mut().filter(|host| is_here(&host.name)).for_each(|host| host.name.clone_from(&own));
    Ok(hosts)
}

pub fn from_list(list: &str) -> Result<Vec<Host>, Error> {
    finish(&format!("the host list {list:.64?}"), entries(list))
}

pub fn from_file(path: &Path) -> Result<Vec<Host>, Error> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(LARGEST_FILE).read_to_end(&mut bytes));
    let hosts = match read {
        Err(error) => Err(format!("cannot read it: {error}; check the path")),
        Ok(size) if size as u64 == LARGEST_FILE => {
            Err("it has 64 MiB or more; check the path".into())
        }
        Ok(_) => lines(&String::from_utf8_lossy(&bytes)),
    };
    finish(&format!("the host file {path:?}"), hosts)
}

/// The hosts of `file` that `list` names. They keep the file's slots unless the list gives any.
pub fn from_file_and_list(file: &Path, list: &str) -> Result<Vec<Host>, Error> {
    let (mut all, chosen) = (from_file(file)?, from_list(list)?);
    let is_in = |hosts: &[Host], Host { name, .. }: &Host| {
        hosts.iter().any(|host| host.name == *name || is_here(&host.name) && is_here(name))
    };
    if let Some(Host { name, .. }) = chosen.iter().find(|host| !is_in(&all, host)) {
        return Err(Error::usage(format!(
            "oshrun: {name} is not in the host file {file:?}; add it, or leave out --hostfile"
        )));
    }
    all.retain(|host| is_in(&chosen, host));
    Ok(if list.contains(':') { chosen } else { all })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> String {
        let show = |host: &Host| format!("{}*{}", host.name, host.slots);
        lines(text).map_or_else(|why| why, |hosts| Vec::from_iter(hosts.iter().map(show)).join(" "))
    }

    #[test]
    fn a_file_is_read_as_people_save_it() {
        for text in [
            "a slots=2\nb\n",
            "a:2\nb:1",
            "a:2,b",
            "a 2\rb\r",
            "\u{feff}# two nodes\r\n\r\n  a\tSlots = 2  max-slots=4 # the first\r\nb \r\n\r\n",
            "a max_slots=2\nb cpu=1",
        ] {
            assert_eq!(shown(text), "a*2 b*1", "{text:?}");
        }
        assert_eq!(shown("::1 slots=2\n10.0.0.1:3\nme@n-1.x"), "::1*2 10.0.0.1*3 me@n-1.x*1");
        assert_eq!(shown("a username=me slots=2"), "me@a*2");
    }

    #[test]
    fn a_bad_line_is_named() {
        for line in ["a slots=0", "a slots=", "a:x", "a b", "a:2 3", "a:2 ifhn=b", "-oX", "n[1-2]"]
        {
            assert!(shown(&format!("good\n{line}")).starts_with("line 2: \""), "{line}");
        }
    }

    #[test]
    fn this_machine_has_several_names() {
        let names = vec!["n1.site.example".into(), HERE.into()];
        let own = ThisMachine { names, addresses: vec![[192, 0, 2, 1].into()] };
        for name in
            ["N1", "n1.site.example", "localhost.localdomain", "127.0.1.1", "::1", "192.0.2.1"]
        {
            assert!(own.is(name), "{name}");
        }
        for name in ["n10", "n1.other.example", "localhost.example", "192.0.2.2", "me@n1"] {
            assert!(!own.is(name), "{name}");
        }
    }
}
