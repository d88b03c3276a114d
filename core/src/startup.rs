//! Makes a PE: agrees on sizes with the others, maps the spaces, and opens the fabric.

use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::job::{Control, Membership, say};
use crate::network;
use crate::pe::{Parts, Pe};
use crate::placement::{Cores, Placement};
use crate::settings::{self, Settings};
use crate::space::statics::Image;
use crate::space::{Program, Sizes, Spaces};
use crate::team::SYSTEM_BYTES;

/// What each PE tells the others.
#[derive(Serialize, Deserialize)]
struct Card {
    heap_capacity: usize,
    cores: Cores,
    multithreaded: bool,
    program: Program,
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

pub fn make_pe(
    membership: &Membership,
    control: &Arc<Control>,
    settings: &Settings,
    statics: Option<Image>,
    multithreaded: bool,
) -> Result<Pe> {
    let Membership { me, layout, memory, static_bytes, .. } = membership;
    let network = (!layout.is_one_node()).then(|| network::open(membership, control, settings));
    let (fabric, port) = network.transpose()?.unzip();
    let index = layout.index_on_machine(*me);
    let cores = Cores::of_this_pe(settings, index)?;
    let heap_capacity = heap_capacity(membership, settings)?;
    let program = Program::of_this_pe(statics.is_some());
    let cards = control.all_gather(&Card { heap_capacity, cores, multithreaded, program })?;

    let heap_capacity = cards.iter().map(|card| card.heap_capacity).min().unwrap_or(heap_capacity);
    let machine = Vec::from_iter(layout.machine(*me).map(|pe| &cards[pe as usize].cores));
    let placement = Placement::new(settings, &machine, index);
    let sizes = Sizes { statics: *static_bytes, system: SYSTEM_BYTES, heap: heap_capacity };
    if settings.debug.0 {
        let leader = layout.leader(*me);
        let provider =
            port.map_or("none".into(), |port| format!("{} on {}", port.provider, port.device));
        say(format_args!(
            "symheap: PE {me}: node of PE {leader}, heap of up to {heap_capacity} bytes, {placement}, provider {provider}"
        ));
    }
    if *me == 0 && placement.polls_on_shared_core() {
        say(format_args!(
            "symheap: PE 0: SYMHEAP_PROGRESS=poll needs a core for the proxy, but this PE has {placement} \
             in all, so an operation may wait for milliseconds; give each PE two cores, or use auto"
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
        spaces: Spaces::map(memory, layout, *me, sizes, statics)?.apart_from_other_programs(
            control,
            *me,
            cards.iter().map(|card| &card.program),
        )?,
        heap_capacity,
        wanted_heap: settings.symmetric_size.0,
        fabric,
        placement,
        multithreaded: cards.iter().any(|card| card.multithreaded),
    })
}
