//! Makes a PE: agrees on sizes with the others, maps the spaces, and opens the fabric.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use symheap_base::{Costs, Error, Level, Result, cgroup, log};
use symheap_job::{Control, Cores, Membership, Placement, Settings, network, settings};
use symheap_memory::{Budget, Image, Sizes, Spaces, largest_file};
use symheap_proxy::libfabric::Class;
use symheap_runtime::{Config, Pe, SYSTEM_BYTES};

use crate::profile;
use crate::programs::{Program, other_programs};
use crate::separate_files;

/// What each PE tells all others as it starts. It must be equal on most PEs, so that it travels
/// once.
#[derive(Serialize, Deserialize)]
struct StartupInfo {
    largest_file: usize,
    has_own_statics: bool,
    multithreaded: bool,
    program: Program,
    costs: Costs,
    recording: profile::Request,
}

/// What each PE tells the others of its machine.
#[derive(Serialize, Deserialize)]
struct Resources {
    memory_groups: Vec<cgroup::Id>,
    cores: Cores,
}

/// The machine's memory and swap.
fn machine_memory() -> Result<usize> {
    let machine = nix::sys::sysinfo::sysinfo().map_err(Error::system("read the size of memory"))?;
    Ok((machine.ram_total() + machine.swap_total()) as usize)
}

/// Every PE calls it. `statics` says where the static data is, if that is symmetric.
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
    let (total, wanted) = (machine_memory()?, settings.symmetric_size.0);
    // The heap may reach this PE's share of the machine, or the setting if that is more. The budget
    // applies other limits as it grows.
    let heap_capacity = (total / layout.machine(*me).count()).max(wanted.min(total));
    let mut budget = Budget::new("/".as_ref(), total, wanted);
    let is_hardware = port.as_ref().is_some_and(|port| port.class() == Class::Hardware);
    let files = profile::Files::create(settings, *me, layout.npes())?;
    let infos = control.all_gather(&StartupInfo {
        largest_file: largest_file(),
        has_own_statics: separate_files::has_own_statics(),
        multithreaded,
        program: Program::of_this_pe(statics.is_some()),
        costs: settings.costs.or(if is_hardware { Costs::HARDWARE } else { Costs::TCP }),
        recording: files.request,
    })?;
    let resources =
        control.gather_on_machine(&Resources { memory_groups: budget.groups(), cores })?;
    let heap_capacity = control.least(heap_capacity as u64)? as usize;

    let machine = Vec::from_iter(resources.iter().map(|pe| &pe.cores));
    let placement = Placement::new(settings, &machine, index);
    let mut costs = infos[0].costs;
    if layout.is_one_machine() && costs.cores.is_none() {
        let share = Placement::new(settings, &machine, 0).proxy.cores;
        costs.cores = Some(f64::from(share) * machine.len() as f64);
    }
    let groups = resources.iter().map(|pe| pe.memory_groups.as_slice());
    budget.share_among(&Vec::from_iter(groups));
    let file = infos.iter().map(|info| info.largest_file).min().unwrap_or(0);
    let sizes = Sizes { statics: *static_bytes, system: SYSTEM_BYTES, heap: heap_capacity, file };
    let leader = layout.leader(*me);
    let provider =
        port.map_or("none".into(), |port| format!("{} on {}", port.provider, port.device));
    log(
        Level::Info,
        format_args!(
            "symheap: PE {me}: node of PE {leader}, heap of up to {heap_capacity} bytes, {placement}, provider {provider}"
        ),
    );
    if *me == 0 && placement.polls_on_shared_core() {
        log(
            Level::Warn,
            format_args!(
                "symheap: PE 0: SYMHEAP_PROGRESS=poll needs a core for the proxy, but this PE has {placement} \
                 in all, so an operation may wait for milliseconds; give each PE two cores, or use auto"
            ),
        );
    }
    if *me == 0 && (settings.version.0 || settings.info.0) {
        let table = if settings.info.0 { settings::describe() } else { String::new() };
        print!("symheap {}\n{table}", env!("CARGO_PKG_VERSION"));
    }
    let has_statics = infos.iter().any(|info| info.has_own_statics);
    let separate = separate_files::exchange(membership, control, sizes, has_statics)?;
    let mut spaces = Spaces::map(memory, (layout, *me), sizes, statics, separate, budget)?;
    spaces.exclude_other_programs(&other_programs(
        control,
        *me,
        infos.iter().map(|info| &info.program),
    )?);
    let pe = Pe::new(Config {
        me: *me,
        layout: layout.clone(),
        job: control.clone(),
        spaces,
        heap_capacity,
        wanted_heap: wanted,
        fabric,
        placement,
        costs,
    })?;
    if infos.iter().any(|info| info.multithreaded) {
        pe.transport.allow_threads();
    }
    profile::prepare(&pe, control, settings, infos[0].recording, files);
    Ok(pe)
}
