//! Finds the network that a job of several nodes uses, and opens this PE's endpoint on it.
//!
//! Each PE makes a *shortlist* of the nearest ports for each provider that suits it, and tells the
//! others. All then take the best provider that every PE has.

mod choice;
mod interfaces;
mod survey;
#[cfg(test)]
mod tests;
mod topology;
mod universe;

use symheap_base::{Error, Result, say, report, as_library_threads};
use symheap_proxy::Fabric;
use symheap_proxy::libfabric::{Catalog, Endpoint, Port};

use self::choice::{Reach, Wish};
pub use self::interfaces::{Allowed, Interface, doubt};
pub use self::survey::{Device, Provider, Survey, survey};
use self::topology::Seat;
use crate::{Control, Membership};
use crate::placement::allowed_cores;
use crate::settings::Settings;

fn interfaces() -> Result<Vec<Interface>> {
    Interface::all().map_err(Error::system("list the network interfaces"))
}

fn seat() -> Seat {
    Seat::new("/sys".as_ref(), (symheap_base::vendors::get().current_gpu)().as_deref(), &allowed_cores())
}

fn reach(membership: &Membership, control: &Control) -> Result<Reach> {
    if membership.layout.is_one_machine() {
        return Ok(Reach::ThisMachine);
    }
    let addresses = control.all_gather(&membership.proven_address())?;
    let mut neighbours = membership.layout.machine(membership.me);
    Ok(Reach::OtherMachines(neighbours.find_map(|pe| addresses[pe as usize])))
}

/// Chooses and opens this PE's port, and gives it every far PE's address. Every PE calls it.
pub fn open(
    membership: &Membership,
    control: &Control,
    settings: &Settings,
) -> Result<(Fabric, Port)> {
    let Membership { me, layout, token, .. } = membership;
    let wish = Wish {
        provider: settings.provider.as_deref(),
        allowed: &settings.interface,
        interfaces: &interfaces()?,
        reach: reach(membership, control)?,
    };
    let is_late = universe::announce(layout.npes());
    let catalog = as_library_threads(Catalog::load).map_err(Error::network)?;
    let ports = catalog.ports();
    let shortlists = wish.shortlists(&ports, &seat());
    if shortlists.is_empty() {
        return Err(Error::Network(wish.refusal(&ports, catalog.unusable().map_err(Error::network)?)));
    }
    let bids = control.all_gather(&Vec::from_iter(shortlists.iter().map(|list| list.bid())))?;
    let (provider, warning) = choice::agree(&bids)?;
    if *me == 0 {
        let overrun = universe::overrun_warning(provider, layout.npes()).filter(|_| is_late);
        for warning in warning.into_iter().chain(overrun) {
            say(format_args!("{}", report(0, "shmem_init", warning)));
        }
    }
    let shortlist = shortlists.iter().find(|list| list.provider() == provider);
    let port = shortlist.expect("every PE has bid it").share(&bids, layout, *me);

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
