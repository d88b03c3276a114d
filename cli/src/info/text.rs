//! Formats the report of `symheap info` for a terminal.

use std::fmt::Write;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use symheap_job::network::{Device, Inventory, Provider, is_providers_variable};

use super::report::{Check, Driver, Found, Outcome, Report};

fn device(Device { name, addresses, numa_node, gbit_per_second }: &Device) -> String {
    let addresses = addresses.iter().map(ToString::to_string);
    let facts = addresses.chain(gbit_per_second.map(|speed| format!("{speed} Gbit/s")));
    let facts = Vec::from_iter(facts.chain(numa_node.map(|node| format!("NUMA node {node}"))));
    if facts.is_empty() { name.clone() } else { format!("{name} ({})", facts.join(", ")) }
}

fn libfabric(inventory: &Inventory) -> String {
    let Inventory { version, path, bundled, providers, unusable, chosen, shares, .. } = inventory;
    let chosen = chosen.as_deref().unwrap_or("no provider: none fits");
    let mut text = format!("{version}; a job on several machines would use {chosen}");
    let whose = if *bundled { "bundled with symheap" } else { "the site's" };
    let _ = write!(text, "\n    {whose}: {path}");
    for Provider { name, automatic, devices, .. } in providers {
        let devices = Vec::from_iter(devices.iter().map(device)).join(", ");
        let note = if *automatic { "" } else { "; only if SYMHEAP_PROVIDER names it" };
        let _ = write!(text, "\n    {name:<15} on {devices}{note}");
    }
    for (name, why) in unusable {
        let _ = write!(text, "\n    {name:<15} {why}");
    }
    for share in shares {
        let pes =
            share.iter().enumerate().map(|(pe, nics)| format!("PE {pe} on {}", nics.join("+")));
        let (count, pes) = (share.len(), Vec::from_iter(pes).join(", "));
        let _ = write!(text, "\n    NICs, if a machine has {count} of the PEs: {pes}");
    }
    text
}

fn driver(Driver { version, gpus }: &Driver) -> String {
    let lines = gpus.iter().enumerate().map(|(index, gpu)| format!("\n    GPU {index}: {gpu}"));
    format!("a driver for {version}{}", String::from_iter(lines))
}

fn found<T>(found: &Found<T>, describe: fn(&T) -> String) -> String {
    match found {
        Found::Yes(what) => describe(what),
        Found::No { error } => format!("not available: {error}"),
    }
}

pub fn overview(report: &Report) -> String {
    format!(
        "symheap {}\n\nLauncher: {}\nlibfabric: {}\nCUDA: {}\nLevel Zero: {}\n",
        report.version,
        report.launcher,
        found(&report.libfabric, libfabric),
        found(&report.cuda, driver),
        found(&report.level_zero, driver),
    )
}

pub fn settings() -> String {
    format!("\n{}", symheap_job::settings::describe())
}

/// What a bug report needs beside the overview. It loads nothing, and shows no secret.
pub fn circumstances() -> String {
    let system = nix::sys::utsname::uname().map(|system| {
        [system.sysname(), system.release(), system.machine()]
            .join(" ".as_ref())
            .display()
            .to_string()
    });
    let locked = match getrlimit(Resource::RLIMIT_MEMLOCK) {
        Ok((RLIM_INFINITY, _)) | Err(_) => "unlimited".into(),
        Ok((bytes, _)) => format!("{} KiB", bytes >> 10),
    };
    let mut text = format!("System: {}; ulimit -l is {locked}\n", system.unwrap_or_default());
    let ours = symheap_job::settings::present().into_iter();
    let ours = ours.filter_map(|setting| Some((setting.names[0].into(), setting.value?)));
    let all = std::env::vars_os().map(|(name, value)| {
        (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned())
    });
    for (name, value) in ours.chain(all.filter(|(name, _)| is_providers_variable(name))) {
        let _ = writeln!(text, "{name} = {value:?}");
    }
    text + "\n"
}

pub fn check(Check { route, outcome, detail, remedy }: &Check) -> String {
    let outcome = match outcome {
        Outcome::Passed => "passed",
        Outcome::Slow => "slow",
        Outcome::Skipped => "skipped",
        Outcome::Failed => "FAILED",
    };
    let remedy = remedy.iter().map(|remedy| format!("To mend it: {remedy}"));
    let lines = Vec::from_iter(detail.lines().map(String::from).chain(remedy));
    format!("{outcome:<8}{route}: {}", lines.join("\n            "))
}

/// The warnings, the bad settings and the checks. They are printed last, so that they stay on
/// screen.
pub fn problems_and_checks(report: &Report) -> String {
    let warnings = report.warnings.iter().map(|warning| format!("warning: {warning}"));
    let errors = report.bad_settings().map(|error| format!("error: {error}"));
    let lines = warnings.chain(errors).chain(report.checks.iter().flatten().map(check));
    let lines = lines.chain(report.file.iter().map(|file| format!("This report is in {file}")));
    let text = String::from_iter(lines.map(|line| line + "\n"));
    if text.is_empty() { text } else { format!("\n{text}") }
}
