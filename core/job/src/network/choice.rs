//! Decides which provider a job takes, and which NICs each PE takes. It only compares lists of
//! ports, so it is tested with made-up ones.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};
use symheap_base::{Error, Layout, Result};
use symheap_proxy::libfabric::{Class, Port, core_name};

use super::share::share;
use super::topology::Locality;
use crate::interfaces::{Allowed, Interface};

/// How far a port must reach.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// All of the job's nodes are on this machine.
    ThisMachine,
    /// Some nodes are on other machines. It holds this machine's address on the control channel,
    /// which is known to reach them.
    OtherMachines(Option<Ipv4Addr>),
}

/// What a PE requires of a port: the settings, and the job's reach.
pub struct Requirements<'a> {
    pub provider: Option<&'a str>,
    pub allowed: &'a Allowed,
    pub interfaces: &'a [Interface],
    pub reach: Reach,
    /// `SLINGSHOT_DEVICES`, or nothing.
    pub slingshot_devices: &'a str,
}

/// One provider's ports that suit a PE equally well, each on a device of its own. It is never
/// empty.
pub struct Candidates<'a>(pub Vec<&'a Port>);

/// What the other PEs are told of a PE's candidates.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    provider: String,
    pub devices: Vec<String>,
}

impl Candidates<'_> {
    pub fn provider(&self) -> &str {
        &self.0[0].provider
    }

    pub fn summary(&self) -> Summary {
        let devices = self.0.iter().map(|port| port.device.clone()).collect();
        Summary { provider: self.provider().into(), devices }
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

/// Groups ports by provider, in the order in which the providers first appear.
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

/// Each provider with its devices, for a message.
pub fn describe<'a>(ports: impl IntoIterator<Item = &'a Port>) -> String {
    let providers = by_provider(ports).into_iter();
    let providers = providers.map(|ports| format!("{} ({})", ports[0].provider, devices(&ports)));
    Some(Vec::from_iter(providers).join(", "))
        .filter(|all| !all.is_empty())
        .unwrap_or("nothing".into())
}

/// Why a port cannot be used. A later variant is a nearer miss, and so the better one to report.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rejection {
    OtherProvider,
    OtherInterface,
    /// The port reaches no other machine.
    LocalOnly,
    /// The job is on one machine, and by default then keeps off the real network.
    NotLoopback,
    NotAutomatic,
}

impl Requirements<'_> {
    fn rejection(&self, port: &Port) -> Option<Rejection> {
        let class = port.class();
        let is_named = self.provider.map(|wanted| match wanted {
            "tcp" => matches!(class, Class::Tcp(_)),
            _ => port.provider == wanted || core_name(&port.provider) == wanted,
        });
        let is_local = is_loopback(port) || class == Class::WithinAMachine;
        let is_default = is_named.is_none() && !self.allowed.is_set();
        let rejections = [
            (is_named == Some(false), Rejection::OtherProvider),
            (!self.allowed.allows(port, self.interfaces), Rejection::OtherInterface),
            (self.reach != Reach::ThisMachine && is_local, Rejection::LocalOnly),
            (self.reach == Reach::ThisMachine && !is_local && is_default, Rejection::NotLoopback),
            (is_named.is_none() && !class.is_automatic(), Rejection::NotAutomatic),
        ];
        rejections.into_iter().find_map(|(holds, rejection)| holds.then_some(rejection))
    }

    /// Whether a core provider could have a port that fits, and so is worth starting.
    pub fn could_use(&self, provider: &str, has_rdma_device: bool) -> bool {
        match self.provider {
            Some("tcp") => matches!(Class::of(provider), Class::Tcp(_)),
            Some(wanted) => provider == core_name(wanted),
            None => provider != "verbs" || has_rdma_device,
        }
    }

    /// Whether the settings allow the port, for a job on either one machine or several.
    pub fn permits(&self, port: &Port) -> bool {
        let reaches = [Reach::ThisMachine, Reach::OtherMachines(None)];
        reaches.into_iter().any(|reach| Self { reach, ..*self }.rejection(port).is_none())
    }

    /// The candidates of each provider that can be used, with the best provider first.
    pub fn candidates<'a>(&self, ports: &'a [Port], locality: &Locality) -> Vec<Candidates<'a>> {
        let narrow = |mut ports: Vec<&'a Port>| {
            keep_best(&mut ports, |port| !is_loopback(port));
            keep_best(&mut ports, |port| !port.address.is_some_and(|address| address.is_ipv4()));
            // An IP interface may lead nowhere, as a container bridge does, so only the network
            // that the control channel already uses is kept.
            if let Reach::OtherMachines(Some(routable)) = self.reach
                && ports[0].class() != Class::Hardware
                && !self.allowed.is_set()
                && let Some(&known) =
                    ports.iter().find(|port| port.address == Some(routable.into()))
            {
                ports.retain(|port| port.network == known.network);
            }
            // Slingshot admits the job only on the NICs that the launcher names.
            let named = self.slingshot_devices.split(',');
            keep_best(&mut ports, |port| !named.clone().any(|name| name == port.device));
            keep_best(&mut ports, |port| locality.cost(&port.device));
            ports.sort_by_key(|port| (port.device.len(), &port.device));
            ports.dedup_by_key(|port| &port.device);
            // Rails pair up in this order, and machines may name their interfaces differently.
            ports.sort_by_key(|port| &port.network);
            Candidates(ports)
        };
        let fitting = ports.iter().filter(|port| self.rejection(port).is_none());
        by_provider(fitting).into_iter().map(narrow).collect()
    }

    /// The error for when no port can be used, with a line for each provider. `unusable` has the
    /// providers that have no ports.
    pub fn refusal(&self, ports: &[Port], mut unusable: BTreeMap<String, String>) -> String {
        // Some providers are not even listed on a machine without their hardware.
        let name = self.provider.map(core_name);
        if let Some(name) =
            name.filter(|name| !ports.iter().any(|port| port.provider.starts_with(name)))
        {
            let why = "is not in this libfabric, or has found no device";
            unusable.entry(name.into()).or_insert(why.into());
        }
        let reasons = by_provider(ports).into_iter().map(|ports| {
            let on = devices(&ports);
            let reason = match ports.iter().filter_map(|port| self.rejection(port)).max() {
                None | Some(Rejection::OtherProvider) => format!("is usable, on {on}"),
                Some(Rejection::OtherInterface) => format!("is not on that interface, but on {on}"),
                Some(Rejection::LocalOnly) => format!("reaches no other machine (it is on {on})"),
                Some(Rejection::NotLoopback) => {
                    format!("has no loopback interface (it is on {on})")
                }
                Some(Rejection::NotAutomatic) => "is used only if SYMHEAP_PROVIDER names it".into(),
            };
            (ports[0].provider.clone(), reason)
        });
        let lines = reasons.chain(unusable).map(|(name, why)| format!("\n    {name} {why}"));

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

/// The best provider that every PE has, and a warning if that is not every PE's best. `summaries`
/// is by PE.
pub fn agree(summaries: &[Vec<Summary>]) -> Result<(&str, Option<String>)> {
    let lacking = |wanted: &Summary| {
        summaries
            .iter()
            .position(|own| own.iter().all(|summary| summary.provider != wanted.provider))
    };
    let names = |pe: usize| {
        Vec::from_iter(summaries[pe].iter().map(|summary| &*summary.provider)).join(", ")
    };
    let Some(Summary { provider, .. }) =
        summaries[0].iter().find(|summary| lacking(summary).is_none())
    else {
        let other = summaries[0].first().and_then(lacking).unwrap_or(0);
        return Err(Error::Network(format!(
            "no libfabric provider is on every PE: PE 0 has {}, and PE {other} has {}; install \
             the same libfabric on every machine, and give every PE the same settings",
            names(0),
            names(other)
        )));
    };
    let better =
        summaries.iter().filter_map(|own| own.first()).find(|best| best.provider != *provider);
    let warning = better.and_then(|better| {
        let (pe, better) = (lacking(better)?, &better.provider);
        Some(format!(
            "warning: PE {pe} lacks the provider {better}, so the job uses {provider}; \
             run symheap info on its machine, or set SYMHEAP_PROVIDER"
        ))
    });
    Ok((provider, warning))
}

impl<'a> Candidates<'a> {
    /// Picks PE `me`'s ports, of which there is at least one. `count` is `SYMHEAP_NICS`.
    pub fn share(
        &self,
        summaries: &[Vec<Summary>],
        (layout, me): (&Layout, u32),
        count: Option<u32>,
    ) -> Vec<&'a Port> {
        let nearest = layout.machine(me).flat_map(|pe| &summaries[pe as usize]);
        let nearest = nearest.filter(|summary| summary.provider == self.provider());
        let nearest = Vec::from_iter(nearest.map(|summary| &*summary.devices));
        self.share_of(&nearest, layout.index_on_machine(me), count)
    }

    /// As `share`, for the machine's PE number `index`, given the devices of each of its PEs.
    pub fn share_of(
        &self,
        nearest: &[&[String]],
        index: usize,
        count: Option<u32>,
    ) -> Vec<&'a Port> {
        let count = if self.0[0].has_rails() { count } else { Some(1) };
        share(nearest, index, count).into_iter().map(|at| self.0[at]).collect()
    }
}
