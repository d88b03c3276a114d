//! Combines the options for placing and binding, several of which can say the same thing.

use std::ffi::OsStr;

use symheap_job::settings::{self, BindTo};

use super::layout::Rule;
use super::shares::{self, Request};
use super::topology;
use crate::args::{Job, Level, Unit};
use crate::error::Error;

/// How a machine's PEs are bound. `setting` is the line's own value for `SYMHEAP_BIND_TO`.
pub fn request(job: &Job, setting: Option<&OsStr>) -> Result<Request, Error> {
    let (binding, bind) = (&job.binding, job.binding.bind_to);
    let map = job.placement.map_by.unwrap_or_default();
    let to = match (bind, setting.filter(|value| !value.is_empty())) {
        (Some(bind), _) => Ok(bind.to),
        (None, Some(value)) => (value.to_string_lossy().parse())
            .map_err(|why| format!("SYMHEAP_BIND_TO={value:?} is unknown; {why}")),
        (None, None) => settings::bind_to().map_err(|error| error.to_string()),
    };
    let mut to = to.map_err(|error| Error::usage(format!("oshrun: {error}")))?;
    let width = map.width.or(binding.cpus_per_proc).or(bind.and_then(|bind| bind.width));
    // Open MPI too takes a width as a request to bind.
    if to == BindTo::Share && width.is_some() {
        let counts_threads = map.counts_threads || binding.use_hwthread_cpus;
        to = if counts_threads { BindTo::HwThread } else { BindTo::Core };
    }
    let level = match map.unit {
        Unit::Slot => Level::Machine,
        Unit::Part(level) => level,
    };
    Ok(Request {
        to,
        width: width.filter(|_| matches!(to, BindTo::Core | BindTo::HwThread)).unwrap_or(1),
        level,
        each: map.each.filter(|_| level != Level::Machine),
        alternates: match job.placement.rank_by {
            Some(unit) => unit == Unit::Part(level),
            None => map.each.is_none(),
        },
        may_overload: oversubscribes(job) || bind.is_some_and(|bind| bind.may_overload),
        if_supported: bind.is_some_and(|bind| bind.if_supported),
    })
}

pub fn oversubscribes(job: &Job) -> bool {
    job.placement.oversubscribe || job.placement.map_by.is_some_and(|map| map.oversubscribe)
}

/// How PEs are dealt to machines.
pub fn rule(job: &Job) -> Rule {
    const BY_NODE: Unit = Unit::Part(Level::Machine);
    let placement = &job.placement;
    let map = placement.map_by.unwrap_or_default();
    // Other machines are taken to have as many parts as this one.
    let per_machine = map.each.map(|each| match map.unit {
        Unit::Slot | BY_NODE => each,
        Unit::Part(level) => {
            each * shares::count(
                &topology::cpus("/sys".as_ref(), &symheap_job::allowed_cores()),
                level,
            )
        }
    });
    let by_node = map.unit == BY_NODE && map.each.is_none();
    let spreads = by_node || map.spans;
    let alternates = placement.rank_by.map_or(by_node, |unit| unit == BY_NODE);
    let is_hydras =
        placement.hosts.is_some() || placement.hosts_from.is_some() || placement.ppn.is_some();
    let limit = placement.npernode.or(per_machine);
    let keeps_to_slots = placement.nooversubscribe || map.nooversubscribe;
    Rule {
        per_host: limit.or(placement.ppn),
        goes_round: is_hydras && limit.is_none() && !spreads && !alternates && !keeps_to_slots,
        spreads,
        alternates,
        keeps_to_slots,
    }
}
