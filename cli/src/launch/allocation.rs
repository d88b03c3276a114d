//! The machines that a batch system has given to the script that runs oshrun.

use std::fs::File;
use std::path::Path;

use symheap_job::Launcher;

use super::hosts::{self, Host};
use crate::args::count;
use crate::error::Error;

/// These name a host file. The first is PBS's, and the second LSF's.
const HOST_FILES: [&str; 3] = ["PBS_NODEFILE", "LSB_DJOB_HOSTFILE", "HYDRA_HOST_FILE"];
/// Slurm numbers the steps that no srun starts, such as salloc's shell, from here up.
const SPECIAL_STEPS: u32 = 0xffff_fff0;
/// oshrun sets this for the launcher to which it hands a job.
pub const HANDED_OFF: &str = "OSHRUN_HANDED_OFF";

pub enum Allocation {
    /// The launchers ask Slurm for the nodes' names themselves.
    Slurm {
        nodes: usize,
        tasks: Option<usize>,
        is_only_here: bool,
    },
    Hosts(Vec<Host>),
}

pub fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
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
        let file = HOST_FILES.into_iter().find_map(|name| Some((name, variable(name)?)));
        let Some((name, path)) = file else { return Ok(None) };
        let hosts = hosts::from_file(Path::new(&path))
            .map_err(|error| Error::usage(format!("{} (it is {name})", error.message)))?;
        // PBS runs the script on the first node, which it may know by a name that we do not.
        if name == HOST_FILES[0] && hosts.iter().all(|host| host.name == hosts[0].name) {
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

pub fn is_in_slurm_step() -> bool {
    let step = variable("SLURM_STEP_ID").and_then(|step| step.parse::<u32>().ok());
    step.is_some_and(|step| step < SPECIAL_STEPS)
}

/// Whether a launcher has started oshrun as one of its processes. The allocation is then that
/// launcher's, and each process that used it would start the job again.
pub fn is_launched() -> bool {
    // The shell of `srun --pty` is a step too, but its user means the whole allocation. The tasks
    // that it starts inherit the variable, but not the terminal.
    let is_shell = variable("SLURM_PTY_PORT").is_some() && File::open("/dev/tty").is_ok();
    variable(HANDED_OFF).is_some()
        || !is_shell && (is_in_slurm_step() || Launcher::find() != Launcher::None)
}

#[cfg(test)]
mod tests {
    #[test]
    fn slurms_counts_are_summed() {
        let totals = ["8", "4(x2),1", "4(x", ""].map(super::total);
        assert_eq!(totals, [Some(8), Some(9), None, None]);
    }
}
