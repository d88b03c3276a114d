//! A report in words and tables, which the summary and the page lay out. All of it is plain text.

use super::analysis::{HotSpot, Pe, Report, Row, Straggler, Wait, share};
use crate::data::descending;

pub struct Table {
    pub title: String,
    pub headings: &'static [&'static str],
    /// How many of the first columns hold numbers.
    pub numbers: usize,
    pub rows: Vec<Vec<String>>,
}

/// Three digits, and the unit that suits them.
fn scaled(amount: u64, step: f64, units: &[&str]) -> String {
    let (mut value, mut unit) = (amount as f64, 0);
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals =
        if unit == 0 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$} {}", units[unit])
}

pub fn time(nanoseconds: u64) -> String {
    scaled(nanoseconds, 1000.0, &["ns", "us", "ms", "s"])
}

pub fn size(bytes: u64) -> String {
    scaled(bytes, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB"])
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

pub fn title(Report { program, n_pes, elapsed_ns, .. }: &Report) -> String {
    let plural = if *n_pes == 1 { "" } else { "s" };
    format!("{program} on {n_pes} PE{plural}, for {}", time(*elapsed_ns))
}

/// What matters most, each under a label.
pub fn findings(report: &Report) -> Vec<(&'static str, String)> {
    let sum = |field: fn(&Pe) -> u64| report.pes.iter().map(field).sum::<u64>();
    let of_all = |field| share(sum(field), sum(|pe| pe.elapsed_ns));
    let (in_calls, waiting) = (of_all(|pe| pe.in_calls_ns), of_all(|pe| pe.waiting_ns));
    // Threads that are in calls at once each add their time, so it is no share of their PE's.
    let time_taken = if report.pes.iter().any(|pe| pe.in_calls_ns > pe.elapsed_ns) {
        format!(
            "On average {in_calls:.1} threads of a PE in symheap's calls, and {waiting:.1} waiting"
        )
    } else {
        format!("{} in symheap's calls, and {} waiting", percent(in_calls), percent(waiting))
    };
    let mut findings = vec![
        ("Time", time_taken),
        ("Imbalance", format!("{} of the busiest PE's busy time", percent(report.imbalance))),
    ];
    if let Some(Straggler { pe, busy_ns, others_busy_ns }) = report.straggler {
        let [busy, others] = [busy_ns, others_busy_ns].map(time);
        let text = format!("PE {pe} was busy for {busy}, and the others for {others} on average");
        findings.push(("Straggler", text));
    }
    if let Some(HotSpot { pe, measure, share, site }) = &report.hot_spot {
        let site = site.as_ref().map_or(String::new(), |site| format!(", chiefly from {site}"));
        let text = format!("PE {pe} is the target of {} of the {measure}{site}", percent(*share));
        findings.push(("Hot spot", text));
    }
    if let [first, ..] = *report.missing_pes {
        let count = report.missing_pes.len();
        findings
            .push(("Missing", format!("{count} of the PEs sent nothing; the first is PE {first}")));
    }
    findings
}

fn cost(row: &Row) -> Vec<String> {
    let numbers = [time(row.time_ns), time(row.waiting_ns), row.calls.to_string(), size(row.bytes)];
    numbers.into_iter().chain([row.routine.clone()]).chain(row.site.clone()).collect()
}

fn waits(pe: &Pe) -> String {
    let wait = |wait: &Wait| {
        let whom = wait.pe.map_or(wait.on.into(), |pe| format!("PE {pe}"));
        format!("{whom} {}", percent(share(wait.time_ns, pe.waiting_ns)))
    };
    let long = pe.waits.iter().filter(|wait| share(wait.time_ns, pe.waiting_ns) >= 0.01);
    Vec::from_iter(long.take(3).map(wait)).join(", ")
}

/// The first `most` of `count` rows.
fn table(
    (title, headings, numbers): (&str, &'static [&'static str], usize),
    (most, count): (usize, usize),
    row: &dyn Fn(usize) -> Vec<String>,
) -> Table {
    let title = if count > most { format!("{title} ({most} of {count})") } else { title.into() };
    Table { title, headings, numbers, rows: (0..count.min(most)).map(row).collect() }
}

/// The tables that have rows, with at most `most` in each.
pub fn tables(report: &Report, most: usize) -> Vec<Table> {
    let Report { routines, sites, kernels, pes, pairs, .. } = report;
    let mut pes = descending(Vec::from_iter(pes), |pe| pe.busy_ns);
    let count = pes.len();
    if count > most {
        pes.drain(most / 2..count - most.div_ceil(2));
    }
    let pe = |index: usize| {
        let Pe { pe, busy_ns, waiting_ns, awaited_ns, issued, received, .. } = *pes[index];
        let times = [busy_ns, waiting_ns, awaited_ns].map(time);
        let rest = [size(issued.bytes), size(received.bytes), waits(pes[index])];
        [pe.to_string()].into_iter().chain(times).chain(rest).collect()
    };
    let by_operations = descending(Vec::from_iter(pairs), |pair| pair.operations);
    let pair = |pair: &super::analysis::Pair, site: &String| {
        let (from, to) = (pair.from.to_string(), pair.to.to_string());
        vec![from, to, pair.operations.to_string(), size(pair.bytes), site.clone()]
    };
    const COSTS: &[&str] = &["time", "waiting", "calls", "bytes", "routine", "site"];
    const PES: &[&str] = &["PE", "busy", "waiting", "awaited", "issued", "received", "waited for"];
    const PAIRS: &[&str] = &["from", "to", "operations", "bytes", "chiefly from"];
    // Only the busiest pairs were gathered, so their number means nothing.
    let few = (most, pairs.len().min(most.div_ceil(2)).min(32));
    let tables = [
        table(("Routines", &COSTS[..5], 4), (most, routines.len()), &|at| cost(&routines[at])),
        table(("Call sites", COSTS, 4), (most, sites.len()), &|at| cost(&sites[at])),
        table(("Kernels' operations by ring", &COSTS[2..5], 2), (most, kernels.len()), &|at| {
            cost(&kernels[at]).split_off(2)
        }),
        table(("PEs, from the busiest to the least busy", PES, 6), (most, count), &pe),
        table(("Pairs with the most operations", PAIRS, 4), few, &|at| {
            pair(by_operations[at], &by_operations[at].site_of_operations)
        }),
        table(("Pairs with the most bytes", PAIRS, 4), few, &|at| {
            pair(&pairs[at], &pairs[at].site_of_bytes)
        }),
    ];
    tables.into_iter().filter(|table| !table.rows.is_empty()).collect()
}
