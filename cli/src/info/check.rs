//! `symheap info --check`: runs a job of two PEs for each route (direct, ring and fabric), and for
//! CUDA's heap. The PEs are this program again, running `exercise`, so no compiler is needed.

use std::process::{Command, Stdio};

use super::report::{Check, Found, Outcome, Report};
use crate::error::Error;

/// The jobs' `SYMHEAP_TIMEOUT` unless the user has set one, so a hang ends with the watchdog's
/// report.
const TIMEOUT: &str = "20";

/// A route, and the job that takes it.
struct CheckJob<'a> {
    route: String,
    exercise: &'static str,
    /// "1" puts the two PEs on separate nodes, and "2" on the same one.
    pes_per_node: &'static str,
    provider: Option<&'a str>,
    remedy: &'static str,
}

impl CheckJob<'_> {
    fn run(self, report: &Report) -> Result<Check, Error> {
        let failure = |error| Error::new(format!("info: cannot start symheap again: {error}"));
        let program = std::env::current_exe().map_err(failure)?;
        let mut command = Command::new(&program);
        command.args(["run", "--host=localhost", "-n", "2"]).arg(&program);
        command.args(["info", "--exercise", self.exercise]);
        command.env("SYMHEAP_PES_PER_NODE", self.pes_per_node).stdin(Stdio::null());
        command.envs(self.provider.map(|provider| ("SYMHEAP_PROVIDER", provider)));
        if setting(report, "SYMHEAP_TIMEOUT").is_none() {
            command.env("SYMHEAP_TIMEOUT", TIMEOUT);
        }
        let job = command.output().map_err(failure)?;
        let [said, complaint] =
            [job.stdout, job.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        // SHMEM_INFO and the like print before the result does.
        let (outcome, detail, remedy) = match said.lines().last() {
            Some(result) if job.status.success() => (Outcome::Passed, result.into(), None),
            _ => {
                let detail = format!("the job ended with {}\n{}", job.status, complaint.trim_end());
                (Outcome::Failed, detail, Some(self.remedy))
            }
        };
        Ok(Check { route: self.route, outcome, detail, remedy })
    }
}

fn setting<'a>(report: &'a Report, name: &str) -> Option<&'a str> {
    report.settings.iter().find(|setting| setting.names[0] == name)?.value.as_deref()
}

fn fabric_remedy(provider: &str) -> &'static str {
    match provider.split(';').next() {
        Some("verbs") => {
            "check that ibv_devinfo shows an active port, that its IP interface has an address, \
             and that ulimit -l is unlimited"
        }
        Some("efa") => {
            "check that the security group allows all traffic to and from itself, and that \
             ulimit -l is unlimited"
        }
        Some("cxi") => {
            "run this inside a job step that has been given a VNI (SLINGSHOT_VNIS is then set)"
        }
        _ => {
            "do what the message says, or choose a SYMHEAP_PROVIDER and a SYMHEAP_INTERFACE from \
             the list above; FI_LOG_LEVEL=warn says more"
        }
    }
}

/// The providers to check: the one in `SYMHEAP_PROVIDER`, or else each that a job might choose. If
/// there is none, the list holds `None`, so that a job still runs and reports the reason.
fn providers(report: &Report) -> Vec<Option<&str>> {
    let automatic = match (&report.libfabric, setting(report, "SYMHEAP_PROVIDER")) {
        (_, Some(wanted)) => vec![Some(wanted.trim())],
        (Found::Yes(libfabric), None) => {
            let providers = libfabric.providers.iter().filter(|provider| provider.allowed);
            providers.map(|provider| Some(&*provider.name)).collect()
        }
        (Found::No { .. }, None) => Vec::new(),
    };
    if automatic.is_empty() { vec![None] } else { automatic }
}

pub fn run_all(report: &Report) -> Result<Vec<Check>, Error> {
    let on_one_node = |route: &str, exercise, remedy| CheckJob {
        route: route.into(),
        exercise,
        pes_per_node: "2",
        provider: None,
        remedy,
    };
    let limits =
        "check the limits on memory, files and threads (ulimit -a), and that /proc is there";
    let mut checks = vec![
        on_one_node("direct", "host", limits).run(report)?,
        on_one_node("ring", "ring", limits).run(report)?,
    ];

    if let Found::No { error } = &report.libfabric {
        checks.push(Check::skipped("fabric", error));
    } else {
        for provider in providers(report) {
            let route = provider.map_or("fabric".into(), |name| format!("fabric ({name})"));
            let remedy = fabric_remedy(&provider.unwrap_or_default().to_lowercase());
            let job = CheckJob { route, exercise: "host", pes_per_node: "1", provider, remedy };
            checks.push(job.run(report)?);
        }
    }

    if let Found::No { .. } = report.cuda {
        checks.push(Check::skipped("CUDA heap", "CUDA is not available"));
    } else {
        let remedy = "check the GPUs with nvidia-smi; two processes must be able to use them";
        checks.push(on_one_node("CUDA heap", "cuda", remedy).run(report)?);
        if let Found::Yes(_) = report.libfabric {
            let remedy = "mend any failure above first, and then try SYMHEAP_GPU_STAGING=1";
            let job = on_one_node("CUDA heap over the fabric", "cuda", remedy);
            // Unless a provider is named, a job on one machine uses loopback and tests no NIC.
            let provider = providers(report)[0];
            checks.push(CheckJob { pes_per_node: "1", provider, ..job }.run(report)?);
        }
    }
    if let Found::Yes(_) = report.level_zero {
        checks.push(Check::skipped("Level Zero heap", "only a SYCL program can attach it"));
    }
    Ok(checks)
}
