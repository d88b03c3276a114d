//! What `symheap info` shows of the network: the providers and devices that libfabric offers here.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::Serialize;
use symheap_base::{Error, Result};
use symheap_proxy::libfabric::{Catalog, Port};

use super::choice::{Reach, Requirements, by_provider};
use super::topology::Locality;
use crate::interfaces::Interface;
use crate::settings::Settings;

#[derive(Serialize)]
pub struct Inventory {
    pub version: String,
    /// The best first.
    pub providers: Vec<Provider>,
    /// Why each of libfabric's other providers is of no use here.
    pub unusable: BTreeMap<String, String>,
    /// The provider that a job on several machines would take, with the present settings.
    pub chosen: Option<String>,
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
        });
        let (name, automatic) = (ports[0].provider.clone(), ports[0].class().is_automatic());
        let allowed = ports.iter().any(|port| requirements.permits(port));
        Provider { name, automatic, allowed, devices: devices.collect() }
    };
    Ok(Inventory {
        version: catalog.version(),
        providers: by_provider(&ports).into_iter().map(describe).collect(),
        unusable: catalog.unusable().map_err(Error::network)?,
        chosen: requirements
            .candidates(&ports, &locality)
            .first()
            .map(|list| list.provider().into()),
    })
}
