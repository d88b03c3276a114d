//! This machine's IP interfaces, and `SYMHEAP_INTERFACE`, which picks among them for both the
//! control channel and libfabric.

use std::net::{IpAddr, Ipv4Addr};
use std::{fmt, io};

use nix::net::if_::InterfaceFlags;
use symheap_proxy::libfabric::Port;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Subnet {
    address: Ipv4Addr,
    bits: u32,
}

impl Subnet {
    fn contains(self, other: Ipv4Addr) -> bool {
        (self.address.to_bits() ^ other.to_bits()).leading_zeros() >= self.bits
    }
}

/// One IPv4 address of an interface that is up.
#[derive(Clone, Debug)]
pub struct Interface {
    name: String,
    own: Subnet,
}

impl Interface {
    pub fn all() -> io::Result<Vec<Self>> {
        let up = nix::ifaddrs::getifaddrs()?
            .filter(|entry| entry.flags.contains(InterfaceFlags::IFF_UP));
        let interfaces = up.filter_map(|entry| {
            let address = entry.address?.as_sockaddr_in()?.ip();
            let bits = entry.netmask?.as_sockaddr_in()?.ip().to_bits().leading_ones();
            Some(Self { name: entry.interface_name, own: Subnet { address, bits } })
        });
        Ok(interfaces.collect())
    }

    #[cfg(test)]
    pub fn new(name: &str, own: &str) -> Self {
        let Some(Entry::Subnet(own)) = Entry::parse(own) else { panic!("{own} is no subnet") };
        Self { name: name.into(), own }
    }
}

/// One item of `SYMHEAP_INTERFACE`.
#[derive(Clone, Debug, PartialEq)]
enum Entry {
    /// The name of an IP interface or of an RDMA device.
    Name(String),
    Subnet(Subnet),
}

impl Entry {
    fn parse(text: &str) -> Option<Self> {
        if text.starts_with(|first: char| first.is_ascii_digit()) && text.contains('.') {
            let (address, bits) = text.split_once('/').unwrap_or((text, "32"));
            let bits = bits.parse().ok().filter(|bits| *bits <= 32)?;
            return Some(Self::Subnet(Subnet { address: address.parse().ok()?, bits }));
        }
        let is_plain = |letter: char| letter.is_alphanumeric() || "_-.:".contains(letter);
        (!text.is_empty() && text.chars().all(is_plain)).then(|| Self::Name(text.into()))
    }
}

/// The value of `SYMHEAP_INTERFACE`. Unset, it allows everything.
#[derive(Clone, Debug, Default)]
pub struct Allowed(Vec<Entry>);

impl Allowed {
    pub fn parse(text: &str) -> Option<Self> {
        text.split(',').map(|entry| Entry::parse(entry.trim())).collect::<Option<_>>().map(Self)
    }

    pub fn is_set(&self) -> bool {
        !self.0.is_empty()
    }

    /// Whether an entry names this device, or a subnet that holds this address.
    fn names(&self, name: &str, address: Option<Ipv4Addr>) -> bool {
        self.0.iter().any(|entry| match entry {
            Entry::Name(wanted) => wanted.eq_ignore_ascii_case(name),
            Entry::Subnet(subnet) => address.is_some_and(|address| subnet.contains(address)),
        })
    }

    /// Whether libfabric may use the port. An RDMA device also goes by the name of the IP interface
    /// whose address it has.
    pub fn allows(&self, port: &Port, interfaces: &[Interface]) -> bool {
        let address = match port.address {
            Some(IpAddr::V4(address)) => Some(address),
            _ => None,
        };
        let mut owners = interfaces.iter().filter(|owner| Some(owner.own.address) == address);
        !self.is_set()
            || self.names(&port.device, address)
            || owners.any(|owner| self.names(&owner.name, None))
    }

    /// The addresses at which other machines may connect to this one. A setting that names only
    /// devices without IP, such as `cxi0`, allows every address. One that names only loopback
    /// allows none.
    pub fn addresses(&self, interfaces: &[Interface]) -> Vec<Ipv4Addr> {
        let outward = || interfaces.iter().filter(|other| !other.own.address.is_loopback());
        let is_named = |other: &Interface| self.names(&other.name, Some(other.own.address));
        let names_none = !interfaces.iter().any(is_named);
        let open = outward().filter(|other| names_none || is_named(other));
        open.map(|other| other.own.address).collect()
    }
}

impl fmt::Display for Allowed {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let entries = self.0.iter().map(|entry| match entry {
            Entry::Name(name) => name.clone(),
            Entry::Subnet(Subnet { address, bits }) => format!("{address}/{bits}"),
        });
        formatter.write_str(&Vec::from_iter(entries).join(","))
    }
}

/// Ranks another machine's address, with the likeliest to work lowest, since trying one that nobody
/// answers takes seconds. Best is an address on one of this machine's subnets. Worst is one that
/// this machine has itself, as every machine has its container bridge's.
pub fn rank_address(address: IpAddr, interfaces: &[Interface]) -> impl Ord + use<> {
    let IpAddr::V4(address) = address else { return (false, true) };
    let any = |test: &dyn Fn(Subnet) -> bool| interfaces.iter().any(|other| test(other.own));
    (any(&|own| own.address == address), !any(&|own| own.contains(address)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine() -> Vec<Interface> {
        let all = [("lo", "127.0.0.1/8"), ("docker0", "172.17.0.1/16"), ("enP1s0", "10.1.2.3/16")];
        all.map(|(name, own)| Interface::new(name, own)).into()
    }

    #[test]
    fn the_control_channel_keeps_to_what_is_named() {
        let open = |text| {
            let addresses = Allowed::parse(text).unwrap().addresses(&machine());
            Vec::from_iter(addresses.iter().map(Ipv4Addr::to_string))
        };
        for text in ["enp1s0", "10.0.0.0/8", "10.1.2.3", "mlx5_0 , enp1s0"] {
            assert_eq!(open(text), ["10.1.2.3"], "{text}");
        }
        for text in ["cxi0", "0.0.0.0/0"] {
            assert_eq!(open(text), ["172.17.0.1", "10.1.2.3"], "{text}");
        }
        for text in ["^docker0", "eth*", "eth0,", "eth0 eth1", "10.0.0.0/33", "10.1/16"] {
            assert!(Allowed::parse(text).is_none(), "{text}");
        }
    }

    #[test]
    fn an_address_on_a_shared_subnet_is_tried_first() {
        let mut addresses = ["172.17.0.1", "192.0.2.1", "10.1.9.9"];
        addresses.sort_by_key(|address| rank_address(address.parse().unwrap(), &machine()));
        assert_eq!(addresses, ["10.1.9.9", "192.0.2.1", "172.17.0.1"]);
    }
}
