//! Agrees on a provider with the other PEs, and opens this PE's endpoint.

use symheap_base::{Error, Result, as_library_threads, warn};
use symheap_proxy::Fabric;
use symheap_proxy::libfabric::{Catalog, Endpoint, Port};

use super::choice::{self, Reach, Requirements};
use super::topology::{Locality, has_rdma_device};
use super::universe;
use crate::control::Control;
use crate::debug::debug;
use crate::interfaces::Interface;
use crate::membership::Membership;
use crate::settings::Settings;

/// How far this PE's port must reach. Every PE must call it.
fn reach(membership: &Membership, control: &Control) -> Result<Reach> {
    if membership.layout.is_one_machine() {
        return Ok(Reach::ThisMachine);
    }
    let addresses = control.all_gather(&membership.routable_address())?;
    let mut neighbours = membership.layout.machine(membership.me);
    Ok(Reach::OtherMachines(neighbours.find_map(|pe| addresses[pe as usize])))
}

/// Chooses and opens this PE's port, and gives it the address of every PE on another node. Every PE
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
        interfaces: &Interface::all().map_err(Error::system("list the network interfaces"))?,
        reach: reach(membership, control)?,
    };
    let is_late = universe::announce(layout.npes());
    let has_rdma_device = has_rdma_device("/".as_ref());
    let load = || Catalog::load_only(|name| requirements.could_use(name, has_rdma_device));
    let catalog = as_library_threads(load).map_err(Error::network)?;
    let ports = catalog.ports();
    let candidates = requirements.candidates(&ports, &Locality::of_this_thread());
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
        let overrun = universe::overrun_warning(provider, layout.npes()).filter(|_| is_late);
        for warning in warning.into_iter().chain(overrun) {
            warn(0, "shmem_init", warning);
        }
    }
    let chosen = candidates.iter().find(|list| list.provider() == provider);
    let port = chosen.expect("every PE has the provider").share(&summaries, layout, *me);
    debug(me, format_args!("opens {provider} on {}", port.device));

    let open = || Endpoint::open(&catalog, port, layout.npes(), !settings.gpu_staging);
    let mut endpoint = as_library_threads(open).map_err(|error| {
        Error::Network(format!("cannot open {provider} on {}: {error}", port.device))
    })?;
    let addresses = control.all_gather(&endpoint.address().map_err(Error::network)?)?;
    for (address, pe) in addresses.iter().zip(0..) {
        if layout.leader(pe) != layout.leader(*me) {
            // SAFETY: every PE has opened the same provider.
            unsafe { endpoint.add_peer(pe, address) }.map_err(Error::network)?;
        }
    }
    Ok((Fabric { provider: Box::new(endpoint), token: *token }, port.clone()))
}
