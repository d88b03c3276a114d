//! What `symheap info` reports, and how it is gathered. Serialised, it is the output of `--json`.

use std::collections::BTreeSet;

use serde::Serialize;
use symheap_device::probe;
use symheap_job::{Launcher, network, settings};

/// A library or driver that was found, or the reason why it was not.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Found<T> {
    Yes(T),
    No { error: String },
}

impl<T, E: ToString> From<Result<T, E>> for Found<T> {
    fn from(result: Result<T, E>) -> Self {
        result.map_or_else(|error| Self::No { error: error.to_string() }, Self::Yes)
    }
}

#[derive(Serialize)]
pub struct Driver {
    pub version: String,
    pub gpus: Vec<String>,
}

fn driver(inventory: Result<probe::Inventory, String>) -> Found<Driver> {
    inventory.map(|probe::Inventory { version, gpus }| Driver { version, gpus }).into()
}

#[derive(Serialize)]
pub struct Report {
    pub version: &'static str,
    pub launcher: String,
    pub libfabric: Found<network::Inventory>,
    pub cuda: Found<Driver>,
    pub level_zero: Found<Driver>,
    pub settings: Vec<settings::Setting>,
    /// NVSHMEM's and Intel SHMEM's variables that are set, and that symheap does not read.
    pub ignored: BTreeSet<String>,
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checks: Option<Vec<Check>>,
    /// Where the report has been written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
}

impl Report {
    pub fn gather() -> Self {
        let libfabric = network::inventory();
        let mut warnings = settings::misspellings();
        warnings.extend(libfabric.iter().filter_map(|found| found.warning.clone()));
        Self {
            version: env!("CARGO_PKG_VERSION"),
            launcher: Launcher::find().to_string(),
            libfabric: libfabric.into(),
            cuda: driver(probe::cuda()),
            level_zero: driver(probe::level_zero()),
            settings: settings::present(),
            ignored: settings::ignored(),
            warnings,
            checks: None,
            file: None,
        }
    }

    pub fn bad_settings(&self) -> impl Iterator<Item = &String> {
        self.settings.iter().filter_map(|setting| setting.error.as_ref())
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Passed,
    /// It works, but well below what the hardware can do.
    Slow,
    Skipped,
    Failed,
}

/// The result of checking one route.
#[derive(Serialize)]
pub struct Check {
    pub route: String,
    pub outcome: Outcome,
    /// The job's result, its error messages, or the reason why it was skipped.
    pub detail: String,
    pub remedy: Option<&'static str>,
}

impl Check {
    pub fn new(route: &str, outcome: Outcome, detail: String) -> Self {
        Self { route: route.into(), outcome, detail, remedy: None }
    }

    /// Adds the remedy, unless the check has passed.
    pub fn with_remedy(self, remedy: &'static str) -> Self {
        Self { remedy: (self.outcome != Outcome::Passed).then_some(remedy), ..self }
    }

    pub fn skipped(route: &str, why: &str) -> Self {
        Self::new(route, Outcome::Skipped, why.into())
    }

    pub fn has_failed(&self) -> bool {
        self.outcome == Outcome::Failed
    }
}
