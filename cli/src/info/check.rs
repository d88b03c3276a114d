//! `symheap info --check`: a job of two PEs for each route. The PEs are this program, so no
//! compiler is needed.

use std::process::{Command, Stdio};

use serde::Serialize;

use super::{Found, Report};
use crate::Error;

/// Ends a job that hangs, with the watchdog's report, unless the user has set a limit.
const TIMEOUT: &str = "20";

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Passed,
    Skipped,
    Failed,
}

#[derive(Serialize)]
pub struct Check {
    pub route: String,
    pub outcome: Outcome,
    /// What the job did, what it said as it failed, or why there was none.
    pub detail: String,
    pub remedy: Option<&'static str>,
}

impl Check {
    pub fn of_own_job(detail: String) -> Self {
        Self { route: "this job".into(), outcome: Outcome::Passed, detail, remedy: None }
    }

    fn skipped(route: &str, why: &str) -> Self {
        Self { route: route.into(), outcome: Outcome::Skipped, detail: why.into(), remedy: None }
    }

    pub fn has_failed(&self) -> bool {
        self.outcome == Outcome::Failed
    }
}

/// A route, and the job that takes it.
struct Trial<'a> {
    route: String,
    exercise: &'static str,
    /// With two PEs, 1 makes two nodes.
    pes_per_node: &'static str,
    provider: Option<&'a str>,
    remedy: &'static str,
}

impl Trial<'_> {
    fn run(self, report: &Report) -> Result<Check, Error> {
        let failure = |error| Error::new(format!("info: cannot start symheap again: {error}"));
        let program = std::env::current_exe().map_err(failure)?;
        let mut command = Command::new(&program);
        command.args(["run", "-n", "2"]).arg(&program).args(["info", "--exercise", self.exercise]);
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

/// The provider that is set, or else each that a job might take. With none of those, `None` lets a
/// job say why.
fn providers(report: &Report) -> Vec<Option<&str>> {
    let automatic = match (&report.libfabric, setting(report, "SYMHEAP_PROVIDER")) {
        (_, Some(wanted)) => vec![Some(wanted.trim())],
        (Found::Yes(survey), None) => {
            let providers = survey.providers.iter().filter(|provider| provider.allowed);
            providers.map(|provider| Some(&*provider.name)).collect()
        }
        (Found::No { .. }, None) => Vec::new(),
    };
    if automatic.is_empty() { vec![None] } else { automatic }
}

pub fn run_all(report: &Report) -> Result<Vec<Check>, Error> {
    let on_one_node = |route: &str, exercise, remedy| Trial {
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
            let trial = Trial { route, exercise: "host", pes_per_node: "1", provider, remedy };
            checks.push(trial.run(report)?);
        }
    }

    if let Found::No { .. } = report.cuda {
        checks.push(Check::skipped("CUDA heap", "CUDA is not available"));
    } else {
        let remedy = "check the GPUs with nvidia-smi; two processes must be able to use them";
        checks.push(on_one_node("CUDA heap", "cuda", remedy).run(report)?);
        if let Found::Yes(_) = report.libfabric {
            let remedy = "mend any failure above first, and then try SYMHEAP_GPU_STAGING=1";
            let trial = on_one_node("CUDA heap over the fabric", "cuda", remedy);
            // A job on one machine would take loopback by itself, and prove less.
            let provider = providers(report)[0];
            checks.push(Trial { pes_per_node: "1", provider, ..trial }.run(report)?);
        }
    }
    if let Found::Yes(_) = report.level_zero {
        checks.push(Check::skipped("Level Zero heap", "only a SYCL program can attach it"));
    }
    Ok(checks)
}
