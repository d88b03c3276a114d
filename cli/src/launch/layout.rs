//! Decides how many PEs each program has, and on which machine each PE runs.

use std::collections::HashMap;

use super::allocation::Allocation;
use super::environment::is_launched;
use super::hosts::{self, Host};
use crate::args::{MAX_PES, Placement, Program};
use crate::error::Error;

/// Where a job runs that is not for this machine alone.
pub enum Layout {
    /// Each PE's host, by rank. One at least was named that is not this machine.
    Hosts(Vec<String>),
    /// Wherever Slurm has room, on the allocation's nodes if there is one.
    Slurm {
        nodes: Option<usize>,
        /// Whether there is a PE for each task of the allocation, which Slurm has placed already.
        fills_tasks: bool,
    },
}

/// How PEs are dealt to a list of hosts.
#[derive(Clone, Copy, Default)]
pub struct Rule {
    /// Replaces each host's slots.
    pub per_host: Option<usize>,
    /// Hydra's way: the list is filled in order, as often as it takes.
    pub goes_round: bool,
    /// Each host gets a PE in turn, instead of the first being filled first.
    pub spreads: bool,
    /// Consecutive ranks are on different hosts.
    pub alternates: bool,
    /// PEs beyond the slots are an error.
    pub keeps_to_slots: bool,
}

impl Rule {
    /// The hosts as this rule sees them. Unless it goes round, a host that is named again only
    /// gains slots.
    fn apply(self, named: &[Host]) -> Vec<Host> {
        if self.goes_round && self.per_host.is_none() {
            return named.to_vec();
        }
        let (mut hosts, mut places) = (Vec::new(), HashMap::new());
        for host in named {
            let place = *places.entry(&host.name).or_insert_with(|| {
                hosts.push(Host { slots: 0, most: 0, ..host.clone() });
                hosts.len() - 1
            });
            let merged = &mut hosts[place];
            merged.slots = self.per_host.unwrap_or(merged.slots + host.slots);
            let most = if self.keeps_to_slots { host.slots } else { host.most };
            merged.most = self.per_host.unwrap_or(merged.most + most);
        }
        hosts
    }

    /// Each PE's host, or how many PEs fit if that is too few.
    fn deal(self, hosts: &[Host], pes: usize) -> Result<Vec<String>, usize> {
        let name = |place: usize| hosts[place].name.clone();
        let slots = Vec::from_iter(hosts.iter().map(|host| host.slots));
        if self.goes_round {
            return Ok(in_order(&slots).cycle().take(pes).map(name).collect());
        }
        let spare = Vec::from_iter(hosts.iter().map(|host| host.most - host.slots));
        let mut places: Vec<_> = if self.spreads {
            by_turns(&slots).take(pes).collect()
        } else {
            in_order(&slots).take(pes).collect()
        };
        places.extend(by_turns(&spare).take(pes - places.len()));
        if places.len() < pes {
            return Err(places.len());
        }
        let mut counts = vec![0; hosts.len()];
        places.iter().for_each(|place| counts[*place] += 1);
        Ok(if self.alternates {
            by_turns(&counts).map(name).collect()
        } else {
            in_order(&counts).map(name).collect()
        })
    }
}

/// Each index, as many times as its count.
fn in_order(counts: &[usize]) -> impl Iterator<Item = usize> + Clone {
    counts.iter().enumerate().flat_map(|(index, count)| std::iter::repeat_n(index, *count))
}

/// The same indices, but one of each in every round.
pub fn by_turns(counts: &[usize]) -> impl Iterator<Item = usize> {
    let mut left = Vec::from_iter(0..counts.len());
    let rounds = (0..).map(move |round| {
        left.retain(|index| counts[*index] > round);
        left.clone()
    });
    rounds.take_while(|round| !round.is_empty()).flatten()
}

fn own_hosts(program: &Program) -> Result<Option<Vec<Host>>, Error> {
    let list = (!program.host.is_empty()).then(|| program.host.join(","));
    match (&program.hostfile, list) {
        (Some(file), Some(list)) => hosts::from_file_and_list(file, &list).map(Some),
        (Some(file), None) => hosts::from_file(file).map(Some),
        (None, list) => list.as_deref().map(hosts::from_list).transpose(),
    }
}

fn jobs_hosts(placement: &Placement) -> Result<Option<Vec<Host>>, Error> {
    let listed = placement.hosts.as_deref().map(hosts::from_list);
    listed.or_else(|| placement.hosts_from.as_deref().map(hosts::from_file)).transpose()
}

/// The programs' numbers of PEs. One that gives none fills the `slots` if it is alone, and
/// otherwise has one PE.
fn counts(programs: &[Program], slots: Option<usize>) -> Result<Vec<usize>, Error> {
    let default = if programs.len() == 1 { slots } else { Some(1) };
    let counts: Option<Vec<_>> = programs.iter().map(|program| program.pes.or(default)).collect();
    let counts =
        counts.ok_or_else(|| Error::usage("oshrun: give the number of PEs, with --np N".into()))?;
    match counts.iter().sum() {
        ..=MAX_PES => Ok(counts),
        pes => {
            Err(Error::usage(format!("oshrun: {pes} PEs are too many; start at most {MAX_PES}")))
        }
    }
}

fn too_many(pes: usize, room: usize) -> Error {
    Error::usage(format!(
        "oshrun: the machines have room for {room} of the {pes} PEs; name more machines, raise \
         -N, ppr or max_slots, or leave out --nooversubscribe"
    ))
}

/// Takes from `hosts` the slots of the PEs that have been dealt already.
fn take_slots(hosts: &mut [Host], ranks: &[String]) {
    let mut taken = HashMap::new();
    ranks.iter().for_each(|name| *taken.entry(name).or_default() += 1);
    for host in hosts {
        let taken = taken.get(&host.name).copied().unwrap_or(0);
        host.slots = host.slots.saturating_sub(taken);
        host.most = host.most.saturating_sub(taken);
    }
}

/// Lays out a job whose first program has `first` for its hosts.
fn on_hosts(
    programs: &[Program],
    first: Vec<Host>,
    rule: Rule,
) -> Result<(Vec<usize>, Option<Layout>), Error> {
    let (mut all_counts, mut ranks, mut is_here) = (Vec::new(), Vec::new(), true);
    let mut first = Some(first);
    for group in programs.chunk_by(|_, next| next.host.is_empty() && next.hostfile.is_none()) {
        let named = first.take().map_or_else(|| own_hosts(&group[0]), |first| Ok(Some(first)))?;
        let mut hosts =
            rule.apply(&named.expect("a later group starts with a program that has hosts"));
        let counts = counts(group, Some(hosts.iter().map(|host| host.slots).sum()))?;
        let pes = counts.iter().sum();
        if !rule.goes_round {
            take_slots(&mut hosts, &ranks);
        }
        ranks.extend(rule.deal(&hosts, pes).map_err(|room| too_many(pes, room))?);
        all_counts.extend(counts);
        is_here &= hosts.iter().all(|host| hosts::is_here(&host.name));
    }
    Ok((all_counts, (!is_here).then_some(Layout::Hosts(ranks))))
}

/// Each program's number of PEs, and where they run unless that is here. `prefers_slurm` is whether
/// the user has chosen srun, which needs no allocation. Adds to `notes` what the user should know.
pub fn lay_out(
    programs: &[Program],
    placement: &Placement,
    rule: Rule,
    prefers_slurm: bool,
    notes: &mut Vec<String>,
) -> Result<(Vec<usize>, Option<Layout>), Error> {
    if let Some(named) =
        own_hosts(&programs[0])?.map_or_else(|| jobs_hosts(placement), |own| Ok(Some(own)))?
    {
        return on_hosts(programs, named, rule);
    }
    let mut allocation = None;
    if !is_launched() {
        allocation = Allocation::find()?;
    } else if programs[0].pes != Some(1)
        && let Ok(Some(outer)) = Allocation::find()
        && outer.has_other_machines()
    {
        notes.push("another launcher has started oshrun, so this job stays on this machine".into());
    }
    let (nodes, tasks) = match allocation {
        Some(Allocation::Hosts(hosts)) => return on_hosts(programs, hosts, rule),
        Some(Allocation::Slurm { nodes, tasks, is_only_here: false }) => (Some(nodes), tasks),
        None if prefers_slurm && !is_launched() => (None, None),
        Some(Allocation::Slurm { tasks, .. }) => return here(programs, tasks, rule),
        None => return here(programs, None, rule),
    };
    if programs.iter().any(|program| !program.host.is_empty() || program.hostfile.is_some()) {
        return Err(Error::usage(
            "oshrun: a later program names its hosts; name the first's too".into(),
        ));
    }
    let room = rule.per_host.zip(nodes).map(|(each, nodes)| each * nodes);
    let counts = counts(programs, room.or(tasks).or(nodes))?;
    match (counts.iter().sum(), room.or(tasks.filter(|_| rule.keeps_to_slots))) {
        (pes, Some(room)) if pes > room && !rule.goes_round => Err(too_many(pes, room)),
        (pes, _) => Ok((counts, Some(Layout::Slurm { nodes, fills_tasks: tasks == Some(pes) }))),
    }
}

/// Lays out a job whose first program names no hosts.
fn here(
    programs: &[Program],
    slots: Option<usize>,
    rule: Rule,
) -> Result<(Vec<usize>, Option<Layout>), Error> {
    // Open MPI would fill the cores and Hydra would start one PE, so neither is a safe default.
    let slots = rule.per_host.or(slots);
    counts(programs, slots)?;
    let cpus = rule.keeps_to_slots.then(|| symheap_job::allowed_cores().len());
    on_hosts(programs, vec![Host::here(slots.or(cpus).unwrap_or(1))], rule)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dealt(list: &str, pes: usize, rule: Rule) -> String {
        let hosts = rule.apply(&hosts::from_list(list).ok().unwrap());
        rule.deal(&hosts, pes).map_or_else(|room| format!("only {room}"), |ranks| ranks.concat())
    }

    #[test]
    fn slots_are_filled_and_the_rest_is_shared() {
        let rule = Rule::default();
        assert_eq!(dealt("a:4,b:4", 5, rule), "aaaab");
        assert_eq!(dealt("a,b,a", 3, rule), "aab");
        assert_eq!(dealt("a,b", 5, rule), "aaabb");
        assert_eq!(dealt("a max_slots=1,b", 4, rule), "abbb");
        assert_eq!(dealt("a,a,b", 4, Rule { per_host: Some(2), ..rule }), "aabb");
        assert_eq!(dealt("a:4,b:4", 3, Rule { per_host: Some(1), ..rule }), "only 2");
    }

    #[test]
    fn hosts_may_take_turns() {
        let rule = Rule { spreads: true, alternates: true, ..Rule::default() };
        assert_eq!(dealt("a:4,b:1,c:4", 6, rule), "abcaca");
        assert_eq!(dealt("a:4,b:4", 4, Rule { alternates: false, ..rule }), "aabb");
    }

    #[test]
    fn hydras_list_goes_round() {
        let rule = Rule { goes_round: true, ..Rule::default() };
        assert_eq!(dealt("a:2,b", 5, rule), "aabaa");
        assert_eq!(dealt("a,b,a", 4, rule), "abaa");
        assert_eq!(dealt("a:8,b", 5, Rule { per_host: Some(2), ..rule }), "aabba");
    }
}
