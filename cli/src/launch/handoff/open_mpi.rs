//! A job in the words of PRRTE, which is Open MPI 5's launcher, or of Open MPI 4's mpirun.

use std::collections::{BTreeSet, HashMap};

use super::line::{Line, Refusal, host_list, runs};
use super::pe::{self, Ranks};
use crate::args::Level;
use crate::launch::hosts::is_here;
use crate::launch::layout::{Layout, by_turns};
use crate::launch::plan::{Part, Plan, matching};
use crate::launch::policy;

const RANKS: Ranks = Ranks { in_job: "PMIX_RANK", on_machine: "OMPI_COMM_WORLD_LOCAL_RANK" };

/// These launchers pass on only the variables that they are told to.
const PASSED_ON: [&str; 9] = [
    "PATH",
    "LD_LIBRARY_PATH",
    "SHMEM_*",
    "SMA_*",
    "SYMHEAP_*",
    "NVSHMEM_*",
    "ISHMEM_*",
    "FI_*",
    "OMP_*",
];

pub fn line(plan: &Plan, layout: &Layout, is_prrte: bool) -> Result<Line, Refusal> {
    let (mut line, job) = (Line::default(), plan.job);
    // Otherwise prterun gives a process no rank on its machine.
    line.add(is_prrte.then_some(["--personality", "ompi"]).into_iter().flatten());
    line.add(job.allow_run_as_root.then_some("--allow-run-as-root"));
    let alternates = place(plan, layout, is_prrte, &mut line);
    map_and_bind(plan, layout, is_prrte, alternates, &mut line)?;
    if job.output.tag_output || job.output.prepend_rank {
        line.add(if is_prrte { &["--output", "tag"][..] } else { &["--tag-output"] });
    }
    if job.binding.report_bindings {
        line.add(if is_prrte { &["--display", "bind"][..] } else { &["--report-bindings"] });
    }
    line.add(plan.timeout.iter().flat_map(|seconds| ["--timeout".into(), seconds.to_string()]));
    Ok(line)
}

/// The options that pass on oshrun's variables. They hold no values, since one may be a secret.
fn exports(plan: &Plan) -> Vec<String> {
    let patterns = if plan.job.genvall { &["*"][..] } else { &PASSED_ON };
    let names = patterns.iter().flat_map(|pattern| matching(pattern.as_ref()));
    let names = BTreeSet::from_iter(names.chain(plan.exported.iter().cloned()));
    names.iter().flat_map(|name| ["-x".into(), name.to_string_lossy().into()]).collect()
}

/// Adds the programs and their hosts. Returns whether the launcher must rank PEs by node.
fn place(plan: &Plan, layout: &Layout, is_prrte: bool, line: &mut Line) -> bool {
    let exports = exports(plan);
    let mut add = |part: &Part, pes: usize, hosts: Option<String>| {
        // Open MPI 4 gives each program only its own variables.
        let mut options = Vec::from_iter(exports.iter().map(String::as_str));
        let pes = pes.to_string();
        options.extend(hosts.iter().flat_map(|hosts| ["--host", hosts]).chain(["-n", &pes]));
        let command = pe::command(plan, part, RANKS);
        // They search the whole line for some of their options, such as --mca.
        let has_options = part.command.iter().any(|word| word.as_encoded_bytes().starts_with(b"-"));
        line.add_program(&options, if has_options { pe::in_one_word(&command) } else { command });
    };
    let Layout::Hosts(ranks) = layout else {
        plan.parts.iter().for_each(|part| add(part, part.ranks.len(), None));
        return plan.rule.alternates;
    };

    let (mut totals, mut places) = (Vec::new(), HashMap::new());
    for (name, pes) in runs(ranks) {
        let place = *places.entry(name).or_insert(totals.len());
        totals.extend((place == totals.len()).then_some((name, 0)));
        totals[place].1 += pes;
    }
    let counts = Vec::from_iter(totals.iter().map(|(_, pes)| *pes));
    let is_in_blocks = runs(ranks) == totals;
    let alternates = !is_in_blocks && by_turns(&counts).map(|place| totals[place].0).eq(ranks);
    // Open MPI 4 moves its own machine to the front of a list.
    let keeps_order = is_prrte || !totals[1..].iter().any(|(name, _)| is_here(name));
    if let [only] = &plan.parts[..]
        && keeps_order
        && (is_in_blocks || alternates)
    {
        add(only, plan.pes, Some(host_list(&totals)));
        return alternates;
    }
    // Any other order is spelled out, with the program again for each run of PEs.
    for part in &plan.parts {
        for (name, pes) in runs(&ranks[part.ranks.clone()]) {
            add(part, pes, Some(host_list(&[totals[places[name]]])));
        }
    }
    false
}

fn map_and_bind(
    plan: &Plan,
    layout: &Layout,
    is_prrte: bool,
    by_node: bool,
    line: &mut Line,
) -> Result<(), Refusal> {
    let (rule, binding) = (plan.rule, plan.binding);
    let name =
        |level: Level| if is_prrte && level == Level::Package { "package" } else { level.name() };
    let mut map = match (binding.level, binding.each, layout) {
        (level, Some(each), _) => format!("ppr:{each}:{}", name(level)),
        (level, None, Layout::Slurm { nodes, .. }) if rule.per_host.is_some() => {
            let each = rule.per_host.unwrap_or(1);
            if level != Level::Machine {
                return Err(format!("both limit a node's PEs and map them by {}", level.name()));
            } else if nodes.is_some_and(|nodes| plan.pes > each * nodes) {
                return Err(format!("go round the nodes with {each} PEs at a time"));
            }
            format!("ppr:{each}:node")
        }
        (Level::Machine, None, Layout::Slurm { .. }) => "node".into(),
        (Level::Machine, None, _) => "slot".into(),
        (level, None, _) => name(level).into(),
    };
    let target = binding.target();
    let threads = target == Level::Thread;
    let width = format!("PE={}", binding.width);
    let spans = rule.spreads && binding.level != Level::Machine;
    let qualifiers = [
        (binding.width > 1, width.as_str()),
        (threads && is_prrte, "HWTCPUS"),
        (spans && matches!(layout, Layout::Slurm { .. }), "SPAN"),
        (policy::oversubscribes(plan.job), "OVERSUBSCRIBE"),
    ];
    for (index, (_, word)) in qualifiers.iter().filter(|(is_on, _)| *is_on).enumerate() {
        map += if is_prrte || index == 0 { ":" } else { "," };
        map += word;
    }
    line.add(["--map-by", &map]);
    line.add((threads && !is_prrte).then_some("--use-hwthread-cpus"));

    let rank = match (binding.alternates, is_prrte) {
        _ if by_node => "node",
        _ if binding.level == Level::Machine => "slot",
        // To PRRTE, this is the order in which the PEs were mapped.
        (true, true) => "slot",
        (true, false) => name(binding.level),
        (false, true) => "fill",
        (false, false) => "core",
    };
    line.add(["--rank-by", rank]);

    // Their default for a small job is one core, which leaves a PE's threads no room.
    let mut bind = String::from(if target == Level::Machine { "none" } else { name(target) });
    if target != Level::Machine && (binding.may_overload || binding.is_optional()) {
        bind += ":overload-allowed";
    }
    line.add(["--bind-to", &bind]);
    Ok(())
}
