//! What `symheap info` shows of the network: the providers and devices that libfabric offers here.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::Serialize;
use symheap_base::{Error, Result};
use symheap_proxy::libfabric::{Catalog, Class, Port};

use super::bundled;
use super::choice::{Candidates, Reach, Requirements, by_provider};
use super::topology::{Locality, link_speed};
use crate::interfaces::Interface;
use crate::settings::Settings;

#[derive(Serialize)]
pub struct Inventory {
    pub version: String,
    pub path: String,
    /// Whether it came with symheap, and not from the site.
    pub bundled: bool,
    /// Why that may not be what the user wants.
    #[serde(skip)]
    pub warning: Option<String>,
    /// The best first.
    pub providers: Vec<Provider>,
    /// Why each of libfabric's other providers is of no use here.
    pub unusable: BTreeMap<String, String>,
    /// The provider that a job on several machines would take, with the present settings.
    pub chosen: Option<String>,
    /// Who would use which of its NICs, for a few numbers of PEs that are placed as this one is.
    pub shares: Vec<Vec<Vec<String>>>,
}

#[derive(Serialize)]
pub struct Provider {
    pub name: String,
    /// Whether a job may take it without `SYMHEAP_PROVIDER`.
    pub automatic: bool,
    /// Whether some job may take it, with the present settings.
    pub allowed: bool,
    pub devices: Vec<Device>,
}

#[derive(Serialize)]
pub struct Device {
    pub name: String,
    pub addresses: Vec<IpAddr>,
    pub numa_node: Option<usize>,
    pub gbit_per_second: Option<f64>,
}

/// Each PE's NICs, on a machine of 1 PE, of 2, and so on until each has one.
fn shares(list: &Candidates, count: Option<u32>) -> Vec<Vec<Vec<String>>> {
    let devices = list.summary().devices;
    let share = |pes: usize, pe| list.share_of(&vec![&*devices; pes], pe, count);
    let names = |pes, pe| share(pes, pe).iter().map(|port| port.device.clone()).collect();
    let sizes = (0..).map(|power| 1 << power).take_while(|pes| *pes <= devices.len());
    sizes.map(|pes| (0..pes).map(|pe| names(pes, pe)).collect()).collect()
}

/// Lists the providers. It loads libfabric, but opens no endpoint.
pub fn inventory() -> Result<Inventory> {
    let catalog = Catalog::load().map_err(Error::network)?;
    let (ports, locality) = (catalog.ports(), Locality::of_this_thread());
    // `symheap info` reports a bad setting elsewhere, in its list of settings.
    let settings = Settings::from_environment().unwrap_or_default();
    let requirements = Requirements {
        provider: settings.provider.as_deref(),
        allowed: &settings.interface,
        slingshot_devices: &std::env::var("SLINGSHOT_DEVICES").unwrap_or_default(),
        interfaces: &Interface::all().map_err(Error::system("list the network interfaces"))?,
        reach: Reach::OtherMachines(None),
    };
    let describe = |ports: Vec<&Port>| {
        let mut devices = BTreeMap::<&str, Vec<IpAddr>>::new();
        for port in &ports {
            let addresses = devices.entry(&port.device).or_default();
            addresses.extend(port.address.filter(|new| new.is_ipv4() && !addresses.contains(new)));
        }
        let devices = devices.into_iter().map(|(name, addresses)| Device {
            name: name.into(),
            addresses,
            numa_node: locality.numa_node_of(name),
            gbit_per_second: link_speed("/sys".as_ref(), name),
        });
        let (name, automatic) = (ports[0].provider.clone(), ports[0].class().is_automatic());
        let allowed = ports.iter().any(|port| requirements.permits(port));
        Provider { name, automatic, allowed, devices: devices.collect() }
    };
    let candidates = requirements.candidates(&ports, &locality);
    // Over TCP a job keeps to the subnet of its control channel, which only it knows.
    let chosen = candidates.first();
    let is_known = |list: &&Candidates| {
        let is_one_network = list.0.iter().all(|port| port.network == list.0[0].network);
        is_one_network || list.0[0].class() == Class::Hardware || settings.interface.is_set()
    };
    Ok(Inventory {
        version: catalog.version(),
        path: catalog.origin.path.display().to_string(),
        bundled: catalog.origin.is_bundled,
        warning: bundled::warning(&catalog.origin, &settings),
        providers: by_provider(&ports).into_iter().map(describe).collect(),
        unusable: catalog.unusable().map_err(Error::network)?,
        chosen: chosen.map(|list| list.provider().into()),
        shares: chosen.filter(is_known).map_or(Vec::new(), |list| shares(list, settings.nics)),
    })
}
