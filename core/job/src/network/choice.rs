//! Which provider a job takes, and which NIC each PE takes.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::Ipv4Addr;

use symheap_base::{Error, Result, Layout};
use serde::{Deserialize, Serialize};
use symheap_proxy::libfabric::{Class, Port};

use super::interfaces::{Allowed, Interface};
use super::topology::Seat;

/// How far a port must reach.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    ThisMachine,
    /// With this machine's address on the control channel, which is known to reach them.
    OtherMachines(Option<Ipv4Addr>),
}

/// What a PE asks of a port.
pub struct Wish<'a> {
    pub provider: Option<&'a str>,
    pub allowed: &'a Allowed,
    pub interfaces: &'a [Interface],
    pub reach: Reach,
}

/// One provider's ports that suit a PE equally well, each on a device of its own. Never empty.
pub struct Shortlist<'a>(pub Vec<&'a Port>);

/// What the other PEs hear of a shortlist.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Bid {
    provider: String,
    /// A hash of their names.
    devices: u64,
}

impl Shortlist<'_> {
    pub fn provider(&self) -> &str {
        &self.0[0].provider
    }

    pub fn bid(&self) -> Bid {
        let mut hasher = DefaultHasher::new();
        self.0.iter().for_each(|port| port.device.hash(&mut hasher));
        Bid { provider: self.provider().into(), devices: hasher.finish() }
    }
}

fn is_loopback(port: &Port) -> bool {
    port.address.is_some_and(|address| address.is_loopback())
}

/// Keeps the ports of the least cost.
fn keep_best<K: Ord>(ports: &mut Vec<&Port>, cost: impl Fn(&Port) -> K) {
    if ports.len() > 1 {
        let best = ports.iter().map(|port| cost(port)).min();
        ports.retain(|port| Some(cost(port)) == best);
    }
}

/// The ports of each provider, in the order of its first.
pub fn by_provider<'a>(ports: impl IntoIterator<Item = &'a Port>) -> Vec<Vec<&'a Port>> {
    let mut groups: Vec<Vec<&Port>> = Vec::new();
    for port in ports {
        match groups.iter_mut().find(|group| group[0].provider == port.provider) {
            Some(group) => group.push(port),
            None => groups.push(vec![port]),
        }
    }
    groups
}

/// The names of the ports' devices, in order, and each once.
fn devices(ports: &[&Port]) -> String {
    let names = std::collections::BTreeSet::from_iter(ports.iter().map(|port| &*port.device));
    Vec::from_iter(names).join(", ")
}

/// Why a port will not do. The later ones are the nearer misses.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Objection {
    OtherProvider,
    OtherInterface,
    TooShort,
    TooOpen,
    NotAutomatic,
}

impl Wish<'_> {
    fn objection(&self, port: &Port) -> Option<Objection> {
        let class = port.class();
        let is_named = self.provider.map(|wanted| match wanted {
            "tcp" => matches!(class, Class::Tcp(_)),
            _ => port.provider == wanted || port.provider.split(';').next() == Some(wanted),
        });
        let is_local = is_loopback(port) || class == Class::WithinAMachine;
        let is_default = is_named.is_none() && !self.allowed.is_set();
        let objections = [
            (is_named == Some(false), Objection::OtherProvider),
            (!self.allowed.allows(port, self.interfaces), Objection::OtherInterface),
            (self.reach != Reach::ThisMachine && is_local, Objection::TooShort),
            (self.reach == Reach::ThisMachine && !is_local && is_default, Objection::TooOpen),
            (is_named.is_none() && !class.is_automatic(), Objection::NotAutomatic),
        ];
        objections.into_iter().find_map(|(holds, objection)| holds.then_some(objection))
    }

    /// Whether the settings leave the port open, to a job of some reach.
    pub fn permits(&self, port: &Port) -> bool {
        let reaches = [Reach::ThisMachine, Reach::OtherMachines(None)];
        reaches.into_iter().any(|reach| Self { reach, ..*self }.objection(port).is_none())
    }

    /// A shortlist for each provider that will do, best first.
    pub fn shortlists<'a>(&self, ports: &'a [Port], seat: &Seat) -> Vec<Shortlist<'a>> {
        let shorten = |mut ports: Vec<&'a Port>| {
            keep_best(&mut ports, |port| !is_loopback(port));
            keep_best(&mut ports, |port| !port.address.is_some_and(|address| address.is_ipv4()));
            // An IP interface may lead nowhere, as a container bridge does.
            if let Reach::OtherMachines(Some(proven)) = self.reach
                && ports[0].class() != Class::Hardware
                && !self.allowed.is_set()
                && let Some(&known) = ports.iter().find(|port| port.address == Some(proven.into()))
            {
                ports.retain(|port| port.network == known.network);
            }
            keep_best(&mut ports, |port| seat.cost(&port.device));
            ports.sort_by_key(|port| (port.device.len(), &port.device));
            ports.dedup_by_key(|port| &port.device);
            Shortlist(ports)
        };
        let fitting = ports.iter().filter(|port| self.objection(port).is_none());
        by_provider(fitting).into_iter().map(shorten).collect()
    }

    /// For when no port will do: a line for each provider. `unusable` has those without ports.
    pub fn refusal(&self, ports: &[Port], mut unusable: BTreeMap<String, String>) -> String {
        // Some providers do not so much as give their names on a machine without their hardware.
        let name = self.provider.and_then(|wanted| wanted.split(';').next());
        if let Some(name) =
            name.filter(|name| !ports.iter().any(|port| port.provider.starts_with(name)))
        {
            let why = "is not in this libfabric, or has found no device";
            unusable.entry(name.into()).or_insert(why.into());
        }
        let verdicts = by_provider(ports).into_iter().map(|ports| {
            let on = devices(&ports);
            let verdict = match ports.iter().filter_map(|port| self.objection(port)).max() {
                None | Some(Objection::OtherProvider) => format!("is usable, on {on}"),
                Some(Objection::OtherInterface) => format!("is not on that interface, but on {on}"),
                Some(Objection::TooShort) => format!("reaches no other machine (it is on {on})"),
                Some(Objection::TooOpen) => format!("has no loopback interface (it is on {on})"),
                Some(Objection::NotAutomatic) => "is used only if SYMHEAP_PROVIDER names it".into(),
            };
            (ports[0].provider.clone(), verdict)
        });
        let lines = verdicts.chain(unusable).map(|(name, why)| format!("\n    {name} {why}"));

        let settings = [
            ("SYMHEAP_PROVIDER", self.provider.map(String::from)),
            ("SYMHEAP_INTERFACE", self.allowed.is_set().then(|| self.allowed.to_string())),
            ("FI_PROVIDER", std::env::var("FI_PROVIDER").ok()),
        ];
        let settings =
            settings.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", value?)));
        let headline = match (Vec::from_iter(settings).join(" with "), self.reach) {
            (settings, _) if !settings.is_empty() => format!(
                "no libfabric provider fits {settings}; unset that, or choose what is usable \
                 below (tcp is any provider over TCP)"
            ),
            (_, Reach::ThisMachine) => "no libfabric provider works within this machine; bring \
                                        the loopback interface up, or set SYMHEAP_PROVIDER"
                .into(),
            _ => "no libfabric provider reaches the other machines; bring a network interface \
                  up, or install a libfabric that has a provider for yours"
                .into(),
        };
        headline + &String::from_iter(lines)
    }
}

/// The best provider that every PE has bid, and a warning if that is not every PE's best.
pub fn agree(bids: &[Vec<Bid>]) -> Result<(&str, Option<String>)> {
    let lacking = |wanted: &Bid| {
        bids.iter().position(|own| own.iter().all(|bid| bid.provider != wanted.provider))
    };
    let names = |pe: usize| Vec::from_iter(bids[pe].iter().map(|bid| &*bid.provider)).join(", ");
    let Some(Bid { provider, .. }) = bids[0].iter().find(|bid| lacking(bid).is_none()) else {
        let other = bids[0].first().and_then(lacking).unwrap_or(0);
        return Err(Error::Network(format!(
            "no libfabric provider is on every PE: PE 0 has {}, and PE {other} has {}; install \
             the same libfabric on every machine, and give every PE the same settings",
            names(0),
            names(other)
        )));
    };
    let better = bids.iter().filter_map(|own| own.first()).find(|best| best.provider != *provider);
    let warning = better.and_then(|better| {
        let (pe, better) = (lacking(better)?, &better.provider);
        Some(format!(
            "warning: PE {pe} lacks the provider {better}, so the job uses {provider}; \
             run symheap info on its machine, or set SYMHEAP_PROVIDER"
        ))
    });
    Ok((provider, warning))
}

impl<'a> Shortlist<'a> {
    /// PE `me`'s port. The PEs of a machine that have the same shortlist share it out in blocks, as
    /// they most often share out its GPUs.
    pub fn share(&self, bids: &[Vec<Bid>], layout: &Layout, me: u32) -> &'a Port {
        let own = self.bid();
        let rivals = layout.machine(me).filter(|pe| bids[*pe as usize].contains(&own));
        let rivals = Vec::from_iter(rivals);
        self.0[rivals.partition_point(|pe| *pe < me) * self.0.len() / rivals.len()]
    }
}
