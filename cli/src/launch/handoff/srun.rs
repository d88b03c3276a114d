//! A job in the words of Slurm's srun.

use std::ffi::OsString;

use symheap_job::settings::BindTo;

use super::line::{Line, Refusal};
use super::pe::{self, Ranks};
use crate::args::Level;
use crate::launch::environment::{is_in_slurm_step, variable};
use crate::launch::foreign::Mpi;
use crate::launch::layout::Layout;
use crate::launch::plan::Plan;
use crate::launch::{policy, quoting};

const RANKS: Ranks = Ranks { in_job: "SLURM_PROCID", on_machine: "SLURM_LOCALID" };
const TASKS_PER_NODE: &str = "SLURM_NTASKS_PER_NODE";
/// Linux's limit, in bytes.
const LONGEST_ARGUMENT: usize = 128 << 10;

pub fn line(plan: &Plan, layout: &Layout, mpi: Option<Mpi>) -> Result<Line, Refusal> {
    let mut line = Line::default();
    // Every Slurm has pmi2, and symheap needs no library to speak it. Open MPI does.
    if variable("SLURM_MPI_TYPE").is_none_or(|kind| kind == "none") {
        line.add([if mpi == Some(Mpi::Open) { "--mpi=pmix" } else { "--mpi=pmi2" }]);
    }
    line.add(["--kill-on-bad-exit", "--export=ALL", "-n", &plan.pes.to_string()]);
    place(plan, layout, &mut line)?;
    bind(plan, &mut line)?;
    line.add(policy::oversubscribes(plan.job).then_some("--overcommit"));
    // Otherwise the job would wait for the CPUs of the step that runs oshrun.
    line.add(is_in_slurm_step().then_some("--overlap"));
    line.add((plan.job.output.tag_output || plan.job.output.prepend_rank).then_some("--label"));
    // srun's own limit is in minutes.
    if let Some(seconds) = plan.timeout {
        line.before
            .extend(["timeout", "--foreground", "-v", &seconds.to_string()].map(String::from));
    }
    line.programs = match &plan.parts[..] {
        [only] => pe::command(plan, only, RANKS),
        // srun's own way to start several programs needs a file.
        parts => {
            let mut script = OsString::new();
            for part in parts {
                script.push(format!("[ ${} -lt {} ] && exec ", RANKS.in_job, part.ranks.end));
                script.extend([quoting::join(&pe::command(plan, part, RANKS)), "; ".into()]);
            }
            pe::in_shell(script)
        }
    };
    Ok(line)
}

fn place(plan: &Plan, layout: &Layout, line: &mut Line) -> Result<(), Refusal> {
    let (rule, binding) = (plan.rule, plan.binding);
    let on_sockets = match binding.level {
        _ if binding.to == BindTo::None => "",
        Level::Machine => "",
        Level::Package if binding.alternates || binding.each == Some(1) => ":cyclic",
        Level::Core | Level::Thread if binding.each.unwrap_or(1) == 1 => ":block",
        level => return Err(format!("map PEs by {} in this way", level.name())),
    };
    let is_as_allocated =
        rule.per_host.is_none() && matches!(layout, Layout::Slurm { fills_tasks: true, .. });
    // srun would try to apply the allocation's number to this other layout, and warn.
    if !is_as_allocated && variable(TASKS_PER_NODE).is_some() {
        line.before.extend(["env", "-u", TASKS_PER_NODE].map(String::from));
    }
    let nodes = match layout {
        Layout::Hosts(ranks) => {
            // With a list of hosts, srun takes no order for sockets. Its default is by turns.
            if on_sockets == ":block" {
                return Err(format!("map PEs by {} on named hosts", binding.level.name()));
            }
            // srun takes `host*N` only in a file.
            let list = format!("--nodelist={}", ranks.join(","));
            if list.len() >= LONGEST_ARGUMENT {
                return Err(format!("be given a named host for each of {} PEs", plan.pes));
            }
            line.add([&list, "--distribution=arbitrary"]);
            return Ok(());
        }
        Layout::Slurm { nodes, .. } => *nodes,
    };
    let needed = plan.pes.div_ceil(rule.per_host.unwrap_or(1));
    let used = nodes.map(|nodes| nodes.min(needed)).or(rule.per_host.map(|_| needed));
    line.add(used.map(|nodes| format!("--nodes={nodes}")));
    // srun ignores this option unless every node has the same number.
    let even = used.filter(|nodes| rule.per_host.is_some() && plan.pes.is_multiple_of(*nodes));
    let even = even.map(|nodes| plan.pes / nodes);
    line.add(even.map(|each| format!("--ntasks-per-node={each}")));
    let order = match rule.per_host {
        _ if rule.alternates => format!("cyclic{on_sockets}"),
        Some(each) if even != Some(each) => format!("plane={each}"),
        _ => format!("block{on_sockets}"),
    };
    line.add([format!("--distribution={order}")]);
    Ok(())
}

fn bind(plan: &Plan, line: &mut Line) -> Result<(), Refusal> {
    let binding = plan.binding;
    let kind = match binding.target() {
        _ if binding.to == BindTo::None => Some("none"),
        Level::Machine => None,
        Level::Thread => Some("threads"),
        Level::Core => Some("cores"),
        Level::L3Cache => return Err("bind PEs to an l3cache".into()),
        Level::NumaNode => Some("ldoms"),
        Level::Package => Some("sockets"),
    };
    let verbose = plan.job.binding.report_bindings.then_some("verbose");
    let words = Vec::from_iter(verbose.into_iter().chain(kind));
    line.add((!words.is_empty()).then(|| format!("--cpu-bind={}", words.join(","))));
    if binding.width > 1 {
        line.add([format!("--cpus-per-task={}", binding.width)]);
        // Slurm may count each hardware thread as a CPU.
        line.add((binding.to == BindTo::Core).then_some("--threads-per-core=1"));
    } else {
        // Some releases of srun do not inherit this from sbatch.
        line.add(variable("SLURM_CPUS_PER_TASK").map(|cpus| format!("--cpus-per-task={cpus}")));
    }
    Ok(())
}
