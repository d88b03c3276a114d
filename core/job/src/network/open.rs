//! Agrees on a provider with the other PEs, and opens this PE's endpoints.

use symheap_base::{Error, Result, as_library_threads, warn};
use symheap_proxy::libfabric::{Catalog, Endpoint, Options, Port};
use symheap_proxy::{Fabric, Provider, pinning};

use super::choice::{self, Reach, Requirements};
use super::topology::{Locality, has_rdma_device};
use super::tuning::{self, Tuning};
use super::{bundled, probe};
use crate::control::Control;
use crate::debug::debug;
use crate::interfaces::Interface;
use crate::membership::Membership;
use crate::settings::Settings;

/// What the engine's buffers for sending pin on each rail.
const BUFFER_PINS: usize = 4 << 20;

/// How far this PE's port must reach. Every PE must call it.
fn reach(membership: &Membership, control: &Control) -> Result<Reach> {
    if membership.layout.is_one_machine() {
        return Ok(Reach::ThisMachine);
    }
    let addresses = control.gather_on_machine(&membership.routable_address())?;
    Ok(Reach::OtherMachines(addresses.into_iter().flatten().next()))
}

/// Opens an endpoint on a port, which is the last of so many rails.
fn open_rail(
    catalog: &Catalog,
    port: &Port,
    options: Options,
    rails: usize,
) -> std::result::Result<Endpoint, String> {
    let endpoint = as_library_threads(|| Endpoint::open(catalog, port, options));
    let endpoint =
        endpoint.map_err(|error| format!("{error}{}", tuning::advice(&port.provider)))?;
    // Each rail registers every rail's receive buffers too.
    let needed = rails * (port.pins_later() + BUFFER_PINS + (rails << 19));
    match needed.checked_sub(pinning::room()).filter(|_| port.pins_later() != 0) {
        Some(lacking @ 1..) => Err(format!(
            "it must lock {} MiB more than it may; raise the limit on locked memory (ulimit -l)",
            lacking.div_ceil(1 << 20)
        )),
        _ => Ok(endpoint),
    }
}

/// Opens an endpoint on each port. The job can do with fewer, so only the first must open.
fn open_rails(
    catalog: &Catalog,
    ports: &[&Port],
    me: u32,
    options: Options,
) -> Result<Vec<Endpoint>> {
    let mut endpoints = Vec::new();
    for port @ Port { provider, device, .. } in ports {
        debug(me, format_args!("opens {provider} on {device}"));
        let kept = endpoints.len();
        match open_rail(catalog, port, options, kept + 1) {
            Ok(endpoint) => endpoints.push(endpoint),
            Err(error) => {
                let error = format!("cannot open {provider} on {device}: {error}");
                if kept == 0 {
                    return Err(Error::Network(error));
                }
                warn(
                    me,
                    "shmem_init",
                    format!("warning: {error}; this PE uses {kept} of its NICs"),
                );
                break;
            }
        }
    }
    let spare_pins = endpoints.len() * ports[0].pins_later();
    endpoints.iter_mut().for_each(|endpoint| endpoint.leave_pins(spare_pins));
    Ok(endpoints)
}

/// Gives each endpoint the addresses of its peers on other nodes, and closes those that lead
/// nowhere. Returns how many rails lead to each PE. Every PE must call it.
fn introduce(
    endpoints: &mut Vec<Endpoint>,
    Membership { me, layout, .. }: &Membership,
    control: &Control,
) -> Result<Vec<u8>> {
    let own = endpoints.iter().map(|endpoint| endpoint.address().map_err(Error::network));
    let addresses = control.all_gather(&own.collect::<Result<Vec<_>>>()?)?;
    let far = || (0..layout.npes()).filter(|pe| layout.leader(*pe) != layout.leader(*me));
    for (rail, endpoint) in endpoints.iter_mut().enumerate() {
        let peers =
            Vec::from_iter(far().filter_map(|pe| Some((pe, &**addresses[pe as usize].get(rail)?))));
        if !peers.is_empty() {
            // SAFETY: every PE has opened the same provider.
            unsafe { endpoint.add_peers(&peers) }.map_err(Error::network)?;
        }
    }
    let rails = Vec::from_iter(addresses.iter().map(Vec::len));
    if let Some((rail, pe)) = probe::first_failure(endpoints, &rails, (layout, *me), control)? {
        if pe == *me {
            let nic = endpoints[rail].nic();
            let warning = format!(
                "warning: {nic} does not reach the next node, so each PE uses at most {rail} of its \
                 NICs; mend that network, or leave it out with SYMHEAP_INTERFACE"
            );
            warn(pe, "shmem_init", warning);
        }
        endpoints.truncate(rail);
    }
    Ok(rails.iter().map(|count| endpoints.len().min(*count) as u8).collect())
}

/// Chooses and opens this PE's ports. The one that it returns names all their devices. Every PE
/// must call it.
pub fn open(
    membership: &Membership,
    control: &Control,
    settings: &Settings,
) -> Result<(Fabric, Port)> {
    let Membership { me, layout, token, .. } = membership;
    let requirements = Requirements {
        provider: settings.provider.as_deref(),
        allowed: &settings.interface,
        slingshot_devices: &std::env::var("SLINGSHOT_DEVICES").unwrap_or_default(),
        interfaces: &Interface::all().map_err(Error::system("list the network interfaces"))?,
        reach: reach(membership, control)?,
    };
    let has_rdma_device = has_rdma_device("/".as_ref());
    let could_use = |name: &str| requirements.could_use(name, has_rdma_device);
    let tuning = Tuning::apply(layout.npes(), "/".as_ref(), could_use);
    let load = || Catalog::load_only(could_use);
    let catalog = as_library_threads(load).map_err(Error::network)?;
    let ports = catalog.ports();
    let candidates = requirements.candidates(&ports, &Locality::of_this_thread());
    debug(me, format_args!("has loaded {:?}", catalog.origin.path));
    debug(me, format_args!("libfabric {} offers {}", catalog.version(), choice::describe(&ports)));
    for list in &candidates {
        debug(me, format_args!("can use {}", choice::describe(list.0.iter().copied())));
    }
    if candidates.is_empty() {
        // The error lists what could be used instead, so now every provider is asked.
        let whole = as_library_threads(Catalog::load).map_err(Error::network)?;
        let unusable = whole.unusable().map_err(Error::network)?;
        return Err(Error::Network(requirements.refusal(&whole.ports(), unusable)));
    }
    let summaries =
        control.all_gather(&Vec::from_iter(candidates.iter().map(|list| list.summary())))?;
    let (provider, warning) = choice::agree(&summaries)?;
    if *me == 0 {
        let fallback = bundled::warning(&catalog.origin, settings);
        let fallback = fallback.map(|text| format!("warning: {text}"));
        for warning in [fallback, warning, tuning.warning(provider)].into_iter().flatten() {
            warn(0, "shmem_init", warning);
        }
    }
    let chosen = candidates.iter().find(|list| list.provider() == provider);
    let chosen = chosen.expect("every PE has the provider");
    let ports = chosen.share(&summaries, (layout, *me), settings.nics);
    let options = Options {
        npes: layout.npes(),
        gpu_rma: !settings.gpu_staging,
        offload: settings.offload,
        has_kernel_monitor: tuning::has_kernel_monitor(),
    };
    let mut endpoints = open_rails(&catalog, &ports, *me, options)?;
    let shared_rails = introduce(&mut endpoints, membership, control)?;
    let device = Vec::from_iter(endpoints.iter().map(Provider::nic)).join(", ");
    let rails = endpoints.into_iter().map(|endpoint| Box::new(endpoint) as _).collect();
    let (all, ports) = (Port { device, ..ports[0].clone() }, ports.into_iter().cloned().collect());
    Ok((Fabric { rails, shared_rails, ports, token: *token }, all))
}
