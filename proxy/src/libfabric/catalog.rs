//! Lists and ranks the *ports* that symheap can use, each a provider on one device with one
//! address. For each provider that has none, it finds the reason, which `symheap info` prints.

use std::collections::BTreeMap;
use std::net::IpAddr;

use symheap_libfabric_sys::Library;

use super::info::{Extras, Info, Offer, Query, core_name, list};
use super::library::{self, OpenError, keeping_signal_handlers};
use super::origin::Origin;
use super::quirks::Quirks;
use crate::provider::Result;

/// Providers over TCP, best first. On libfabric 1.17, `net` is what later became `tcp`.
const OVER_TCP: [&str; 4] = ["tcp", "net", "tcp;ofi_rxm", "net;ofi_rxm"];
const WITHIN_A_MACHINE: [&str; 3] = ["shm", "sm2", "lnx"];

/// A kind of provider. They sort with the best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Hardware,
    /// Over TCP, with the provider's rank among those that are.
    Tcp(usize),
    /// Meant for testing, or RMA emulated over datagrams.
    Emulated,
    WithinAMachine,
}

impl Class {
    pub fn of(provider: &str) -> Self {
        match OVER_TCP.iter().position(|known| *known == provider) {
            Some(place) => Self::Tcp(place),
            None if WITHIN_A_MACHINE.contains(&provider) => Self::WithinAMachine,
            None if provider == "sockets" || provider.ends_with(";ofi_rxd") => Self::Emulated,
            None => Self::Hardware,
        }
    }

    /// Whether a job may take it without being told to.
    pub fn is_automatic(self) -> bool {
        self < Self::Emulated
    }
}

/// One provider on one device, with one address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    /// The provider's name with its layers, such as `verbs;ofi_rxm`.
    pub provider: String,
    /// The device as Linux names it: `eth0`, `mlx5_0`, `cxi0`.
    pub device: String,
    /// libfabric's name for the fabric, which for TCP is the subnet.
    pub network: String,
    pub address: Option<IpAddr>,
}

impl Port {
    fn of(offer: Offer) -> Self {
        let (provider, domain) = (offer.name(), offer.domain_name());
        // verbs and efa name a domain after its device and its transport.
        let suffixes = ["-rdm", "-xrc", "-dgram", "-dgrm"];
        let device = suffixes.iter().find_map(|suffix| domain.strip_suffix(suffix));
        let device = device.unwrap_or(&domain).into();
        Self { provider, device, network: offer.fabric_name(), address: offer.address() }
    }

    pub fn class(&self) -> Class {
        Class::of(&self.provider)
    }

    /// The bytes that an endpoint must still be able to pin once it is open.
    pub fn pins_later(&self) -> usize {
        Quirks::of(core_name(&self.provider)).pins_later
    }

    /// Whether a PE may open its provider on other devices too.
    pub fn has_rails(&self) -> bool {
        Quirks::of(core_name(&self.provider)).has_rails
    }
}

/// The ports that this machine's libfabric offers.
#[derive(Debug)]
pub struct Catalog {
    pub(super) library: &'static Library,
    pub origin: Origin,
    suitable: Vec<Info>,
}

/// Whether a provider works only on top of another.
fn is_layer(name: &str) -> bool {
    name.starts_with("ofi_") || name.starts_with("off_")
}

fn usable(lists: &[Info]) -> impl Iterator<Item = Offer<'_>> {
    lists.iter().flat_map(Info::offers).filter(|offer| offer.lacks().is_empty())
}

fn find(lists: &[Info], port: &Port) -> Option<Info> {
    Some(lists.first()?.only(usable(lists).find(|offer| Port::of(*offer) == *port)?))
}

impl Catalog {
    /// Loads libfabric, and asks what it offers.
    pub fn load() -> std::result::Result<Self, OpenError> {
        let (library, origin) = library::load()?;
        Ok(Self { origin: origin.clone(), ..Self::of(library)? })
    }

    /// As `load`, but asks only the core providers whose names are `wanted`. A provider starts when
    /// it is first asked, which can take longer than all the rest of init.
    pub fn load_only(wanted: impl Fn(&str) -> bool) -> std::result::Result<Self, OpenError> {
        let (library, origin) = library::load()?;
        let suitable = keeping_signal_handlers(|| {
            let names = list(library, Query::Names)?;
            let names = names.iter().flat_map(Info::offers).map(Offer::core_name);
            let (asked, skipped): (Vec<_>, Vec<_>) =
                names.filter(|name| !is_layer(name)).partition(|name| wanted(name));
            // One query keeps libfabric's own order among the layered providers too.
            let queries = if skipped.is_empty() {
                vec![Query::Suitable]
            } else {
                asked.iter().map(|name| Query::From(name, Extras::default())).collect()
            };
            let lists = queries.into_iter().filter_map(|query| list(library, query).transpose());
            lists.collect::<Result<_>>()
        })?;
        Ok(Self { library, origin: origin.clone(), suitable })
    }

    /// As `load`, from a library that is loaded already, or simulated.
    pub fn of(library: &'static Library) -> Result<Self> {
        let suitable = keeping_signal_handlers(|| list(library, Query::Suitable))?;
        Ok(Self { library, origin: Origin::default(), suitable: Vec::from_iter(suitable) })
    }

    /// libfabric's release, such as `1.17`.
    pub fn version(&self) -> String {
        let version = (self.library.fi_version)();
        format!("{}.{}", version >> 16, version & 0xffff)
    }

    /// The usable ports: the best class first, and otherwise in libfabric's own order. A port may
    /// come twice.
    pub fn ports(&self) -> Vec<Port> {
        let mut ports = Vec::from_iter(usable(&self.suitable).map(Port::of));
        ports.sort_by_key(Port::class);
        ports
    }

    /// Each provider that has no port, with the reason. The catalog must be a whole one.
    pub fn unusable(&self) -> Result<BTreeMap<String, String>> {
        let ask = |query| keeping_signal_handlers(|| list(self.library, query));
        let (names, all) = (ask(Query::Names)?, ask(Query::All)?);
        let offers = || self.suitable.iter().chain(&all).flat_map(Info::offers);
        // The variable lists the providers to use, or after a `^` those to leave out.
        let filter = std::env::var("FI_PROVIDER").ok().filter(|filter| !filter.is_empty());
        let is_excluded = |name: &str| {
            filter.as_ref().is_some_and(|filter| {
                let mut named = filter.split(['^', ',', ';']);
                filter.starts_with('^') == named.any(|other| other.eq_ignore_ascii_case(name))
            })
        };
        let reason = |name: &str| {
            let own = offers().filter(|offer| offer.core_name() == name);
            match own.map(Offer::lacks).min_by_key(Vec::len) {
                None if is_excluded(name) => "is excluded by FI_PROVIDER".into(),
                None if name == "verbs" => "has found no device with an IP address".into(),
                None => "has found no device".into(),
                Some(lacks) if lacks.is_empty() => {
                    "refuses the attributes asked for (FI_LOG_LEVEL=info says which)".into()
                }
                Some(lacks) => format!("lacks {}", lacks.join(" and ")),
            }
        };
        let has_port = |name: &str| usable(&self.suitable).any(|offer| offer.core_name() == name);
        let names = names.iter().flat_map(Info::offers).chain(offers()).map(Offer::core_name);
        let names = names.filter(|name| !is_layer(name) && !has_port(name));
        Ok(names.map(|name| (name.clone(), reason(&name))).collect())
    }

    /// The offer with which to open a port. It has as many of the `wanted` extras as it can.
    pub(super) fn offer(&self, port: &Port, wanted: Extras) -> Result<Info> {
        let fewer = [Extras { ordered_writes: false, ..wanted }, Extras { gpus: false, ..wanted }];
        let mut offer = None;
        for extras in [wanted].into_iter().chain(fewer.into_iter().filter(|less| *less != wanted)) {
            if offer.is_none() && extras != Extras::default() {
                let offers = list(self.library, Query::From(core_name(&port.provider), extras))?;
                offer = find(offers.as_slice(), port);
            }
        }
        let offer = offer.or_else(|| find(&self.suitable, port));
        let mut offer = offer.expect("the port is the catalog's");
        // Otherwise efa also opens shm, and then has no file descriptor to sleep on: see fi_efa(7).
        if port.provider == "efa" {
            offer.forgo_local_peers();
        }
        Ok(offer)
    }
}
