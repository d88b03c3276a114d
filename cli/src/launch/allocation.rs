//! The machines that a batch system has given to the script that runs oshrun.

use std::path::Path;

use super::environment::variable;
use super::hosts::{self, Host};
use crate::args::count;
use crate::error::Error;

/// The variables that give an allocation's hosts, each with the reader of its value.
const SOURCES: [(&str, Reader); 5] = [
    ("PBS_NODEFILE", host_file),
    ("LSB_DJOB_HOSTFILE", host_file),
    ("LSB_MCPU_HOSTS", lsf_list),
    ("PE_HOSTFILE", grid_engine_file),
    (HYDRAS, host_file),
];
const HYDRAS: &str = "HYDRA_HOST_FILE";

type Reader = fn(&str) -> Result<Vec<Host>, Error>;

fn host_file(path: &str) -> Result<Vec<Host>, Error> {
    hosts::from_file(Path::new(path))
}

/// As in `a 4 b 4`.
fn lsf_list(list: &str) -> Result<Vec<Host>, Error> {
    let words = Vec::from_iter(list.split_whitespace());
    hosts::from_list(&Vec::from_iter(words.chunks(2).map(|pair| pair.join(":"))).join(","))
}

/// Each line has a host, its slots, a queue and a binding.
fn grid_engine_file(path: &str) -> Result<Vec<Host>, Error> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| Error::usage(format!("oshrun: cannot read {path:?}: {error}")))?;
    let pairs = text.lines().flat_map(|line| line.split_whitespace().take(2));
    lsf_list(&Vec::from_iter(pairs).join(" "))
}

pub enum Allocation {
    /// The launchers ask Slurm for the nodes' names themselves.
    Slurm {
        nodes: usize,
        tasks: Option<usize>,
        is_only_here: bool,
    },
    Hosts(Vec<Host>),
}

/// The sum of a list such as `4(x2),1`.
fn total(list: &str) -> Option<usize> {
    let term = |term: &str| {
        let (each, times) = term.trim_end_matches(')').split_once("(x").unwrap_or((term, "1"));
        Some(count(each)? * count(times)?)
    };
    list.split(',').map(term).sum()
}

fn slurm() -> Option<Allocation> {
    let either = |new, old| variable(new).or_else(|| variable(old));
    let names = either("SLURM_JOB_NODELIST", "SLURM_NODELIST");
    let nodes = either("SLURM_JOB_NUM_NODES", "SLURM_NNODES").and_then(|nodes| count(&nodes));
    let nodes =
        nodes.or(names.as_ref().map(|names| if names.contains(['[', ',']) { 2 } else { 1 }))?;
    let tasks = either("SLURM_NTASKS", "SLURM_TASKS_PER_NODE").and_then(|list| total(&list));
    // salloc's shell may be on a login node.
    let is_only_here = nodes == 1 && names.is_none_or(|name| hosts::is_here(&name));
    Some(Allocation::Slurm { nodes, tasks, is_only_here })
}

impl Allocation {
    pub fn find() -> Result<Option<Self>, Error> {
        if let Some(slurm) = slurm() {
            return Ok(Some(slurm));
        }
        let source = SOURCES.iter().find_map(|(name, read)| Some((*name, read(&variable(name)?))));
        let Some((name, hosts)) = source else { return Ok(None) };
        let hosts =
            hosts.map_err(|error| Error::usage(format!("{} (it is {name})", error.message)))?;
        // A batch system runs the script on the first node, which it may know by another name.
        if name != HYDRAS && hosts.iter().all(|host| host.name == hosts[0].name) {
            let slots = hosts.iter().map(|host| host.slots).sum();
            return Ok(Some(Self::Hosts(vec![Host::here(slots)])));
        }
        Ok(Some(Self::Hosts(hosts)))
    }

    pub fn has_other_machines(&self) -> bool {
        match self {
            Self::Slurm { is_only_here, .. } => !is_only_here,
            Self::Hosts(hosts) => hosts.iter().any(|host| !hosts::is_here(&host.name)),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn slurms_counts_are_summed() {
        let totals = ["8", "4(x2),1", "4(x", ""].map(super::total);
        assert_eq!(totals, [Some(8), Some(9), None, None]);
    }
}
