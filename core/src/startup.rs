//! Makes a PE: agrees on sizes with the others, maps the spaces, and opens the fabric.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use symheap_proxy::Fabric;
use symheap_proxy::libfabric::{Endpoint, Reach};

use crate::error::{Error, Result};
use crate::job::{Control, Membership, say};
use crate::pe::{Parts, Pe};
use crate::settings::{self, Settings};
use crate::space::statics::Image;
use crate::space::{Sizes, Spaces};
use crate::team::SYSTEM_BYTES;
use crate::watch::as_library_threads;

/// What each PE tells the others.
#[derive(Serialize, Deserialize)]
struct Card {
    heap_capacity: usize,
    /// A hash of the cores that it may run on.
    cores: u64,
    multithreaded: bool,
    /// The provider's name and the endpoint's address, in a job of several nodes.
    endpoint: Option<(String, Vec<u8>)>,
}

/// How large this PE's heap may become: its share of the machine's memory, or the setting if
/// that is more, but never more than the machine has or the process may map.
fn heap_capacity(membership: &Membership, settings: &Settings) -> Result<usize> {
    let machine = nix::sys::sysinfo::sysinfo().map_err(Error::system("read the size of memory"))?;
    let memory = (machine.ram_total() + machine.swap_total()) as usize;
    let Membership { layout, me, .. } = membership;
    let wanted = settings.symmetric_size.0.min(memory);
    let limit = |resource| getrlimit(resource).map_or(u64::MAX, |(soft, _)| soft) as usize;
    // The node's heaps are mapped together, each rounded up to a power of two.
    let mappable = limit(Resource::RLIMIT_AS).min(limit(Resource::RLIMIT_FSIZE))
        / 8
        / layout.node(*me).count();
    Ok((memory / layout.machine(*me).count()).min(mappable).max(wanted))
}

/// The hash and the count of the cores that this thread may run on.
fn cores() -> (u64, usize) {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap_or_default();
    let cores: Vec<_> =
        (0..CpuSet::count()).filter(|core| allowed.is_set(*core) == Ok(true)).collect();
    let mut hasher = DefaultHasher::new();
    cores.hash(&mut hasher);
    (hasher.finish(), cores.len())
}

/// A machine may have interfaces that lead nowhere, such as a container bridge. The one that the
/// control channel uses is known to reach the others.
fn reach(membership: &Membership, control: &Control) -> Result<Reach> {
    if membership.layout.is_one_machine() {
        return Ok(Reach::Loopback);
    }
    let addresses = control.all_gather(&membership.proven_address())?;
    Ok(Reach::Network(
        membership.layout.machine(membership.me).find_map(|pe| addresses[pe as usize]),
    ))
}

fn connect(mut endpoint: Endpoint, cards: &[Card], membership: &Membership) -> Result<Fabric> {
    let Membership { layout, me, token, .. } = membership;
    let ours = endpoint.provider_name();
    for (card, pe) in
        cards.iter().zip(0..).filter(|(_, pe)| layout.leader(*pe) != layout.leader(*me))
    {
        match &card.endpoint {
            Some((theirs, address)) if *theirs == ours => {
                // SAFETY: the address is from the same provider.
                unsafe { endpoint.add_peer(pe, address) }.map_err(Error::open)?
            }
            other => {
                let theirs = other.as_ref().map_or("none", |(name, _)| name);
                return Err(Error::Network(format!(
                    "this PE has the provider {ours}, and PE {pe} has {theirs}; set SYMHEAP_PROVIDER to one that every node has"
                )));
            }
        }
    }
    Ok(Fabric { provider: Box::new(endpoint), token: *token })
}

pub fn make_pe(
    membership: &Membership,
    control: &Arc<Control>,
    settings: &Settings,
    statics: Option<Image>,
    multithreaded: bool,
) -> Result<Pe> {
    let Membership { me, layout, memory, static_bytes, .. } = membership;
    let reach = reach(membership, control)?;
    let open = || {
        Endpoint::open(settings.provider.as_deref(), reach, layout.npes(), !settings.gpu_staging)
    };
    let endpoint = (!layout.is_one_node())
        .then(|| as_library_threads(open))
        .transpose()
        .map_err(Error::open)?;
    let name = endpoint.as_ref().map(Endpoint::provider_name);
    let address = endpoint.as_ref().map(Endpoint::address).transpose().map_err(Error::open)?;
    let (cores, core_count) = cores();
    let heap_capacity = heap_capacity(membership, settings)?;
    let cards = control.all_gather(&Card {
        heap_capacity,
        cores,
        multithreaded,
        endpoint: name.clone().zip(address),
    })?;

    let heap_capacity = cards.iter().map(|card| card.heap_capacity).min().unwrap_or(heap_capacity);
    let sizes = Sizes { statics: *static_bytes, system: SYSTEM_BYTES, heap: heap_capacity };
    if settings.debug.0 {
        let (leader, provider) = (layout.leader(*me), name.as_deref().unwrap_or("none"));
        say(format_args!(
            "symheap: PE {me}: node of PE {leader}, heap of up to {heap_capacity} bytes, provider {provider}"
        ));
    }
    if *me == 0 && (settings.version.0 || settings.info.0) {
        let table = if settings.info.0 { settings::describe() } else { String::new() };
        print!("symheap {}\n{table}", env!("CARGO_PKG_VERSION"));
    }
    Pe::new(Parts {
        me: *me,
        layout: layout.clone(),
        job: control.clone(),
        spaces: Spaces::map(memory, layout, *me, sizes, statics)?,
        heap_capacity,
        wanted_heap: settings.symmetric_size.0,
        fabric: endpoint.map(|endpoint| connect(endpoint, &cards, membership)).transpose()?,
        crowded: layout.machine(*me).filter(|pe| cards[*pe as usize].cores == cores).count()
            > core_count,
        multithreaded: cards.iter().any(|card| card.multithreaded),
    })
}
