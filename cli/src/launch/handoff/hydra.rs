//! A job in the words of MPICH's Hydra.

use std::collections::HashSet;

use super::line::{Line, Refusal, host_list, runs};
use super::pe::{self, Ranks};
use crate::args::Level;
use crate::launch::layout::Layout;
use crate::launch::plan::Plan;

const RANKS: Ranks = Ranks { in_job: "PMI_RANK", on_machine: "MPI_LOCALRANKID" };

/// The shortest start of `runs` that gives them all when it is repeated, as Hydra repeats its list.
fn period<'a, 'b>(runs: &'a [(&'b str, usize)]) -> &'a [(&'b str, usize)] {
    let repeats = |length: &usize| {
        (*length..runs.len()).all(|at| {
            let (run, model) = (runs[at], runs[at % length]);
            run == model || at + 1 == runs.len() && run.0 == model.0 && run.1 < model.1
        })
    };
    &runs[..(1..runs.len()).find(repeats).unwrap_or(runs.len())]
}

pub fn line(plan: &Plan, layout: &Layout) -> Result<Line, Refusal> {
    let (mut line, rule, binding) = (Line::default(), plan.rule, plan.binding);
    let target = Some(binding.target()).filter(|level| *level != Level::Machine);
    match layout {
        Layout::Hosts(ranks) => {
            let runs = runs(ranks);
            let list = period(&runs);
            // Hydra binds each entry of its list as if it had the machine to itself.
            if target.is_some()
                && HashSet::<&str>::from_iter(list.iter().map(|run| run.0)).len() < list.len()
            {
                return Err("bind PEs that are dealt to hosts in this order".into());
            }
            line.add(["-hosts", &host_list(list)]);
        }
        Layout::Slurm { nodes, fills_tasks } => {
            let even = nodes.filter(|_| !fills_tasks).map(|nodes| plan.pes.div_ceil(nodes));
            let each = if rule.alternates { Some(1) } else { rule.per_host.or(even) };
            line.add(each.into_iter().flat_map(|each| ["-ppn".into(), each.to_string()]));
        }
    }

    if let Some(target) = target {
        let width = if binding.width > 1 { format!(":{}", binding.width) } else { String::new() };
        line.add(["-bind-to", &format!("{}{width}", target.name())]);
        if binding.level != Level::Machine {
            if !binding.alternates && binding.each != Some(1) {
                return Err(format!("put consecutive PEs on one {}", binding.level.name()));
            }
            // By default Hydra steps by the binding, with its width.
            if binding.level != target {
                line.add(["-map-by", binding.level.name()]);
            }
        }
    } else if plan.job.binding.report_bindings {
        line.notes.push("no PE is bound, since Hydra binds only as --bind-to says".into());
    }
    line.add(
        (plan.job.output.tag_output || plan.job.output.prepend_rank).then_some("-prepend-rank"),
    );

    let report = plan.job.binding.report_bindings.then(|| "HYDRA_TOPO_DEBUG=1".to_owned());
    line.before.extend(
        plan.timeout.map(|seconds| format!("MPIEXEC_TIMEOUT={seconds}")).into_iter().chain(report),
    );
    if !line.before.is_empty() {
        line.before.insert(0, "env".into());
    }
    for part in &plan.parts {
        line.add_program(&["-n", &part.ranks.len().to_string()], pe::command(plan, part, RANKS));
    }
    Ok(line)
}
