//! `symheap info`: what a job would find on this machine.

mod check;
mod exercise;
mod text;

use std::collections::BTreeSet;

use serde::Serialize;
use symheap_core::process::{self, Launcher};
use symheap_core::{network, settings};
use symheap_device::probe;

use self::check::Check;
pub use self::exercise::Exercise;
use crate::args::Info;
use crate::{Error, print};

/// What was found, or why nothing was.
#[derive(Serialize)]
#[serde(untagged)]
enum Found<T> {
    Yes(T),
    No { error: String },
}

impl<T, E: ToString> From<Result<T, E>> for Found<T> {
    fn from(result: Result<T, E>) -> Self {
        result.map_or_else(|error| Self::No { error: error.to_string() }, Self::Yes)
    }
}

#[derive(Serialize)]
struct Driver {
    version: String,
    gpus: Vec<String>,
}

fn driver(inventory: Result<probe::Inventory, String>) -> Found<Driver> {
    inventory.map(|probe::Inventory { version, gpus }| Driver { version, gpus }).into()
}

#[derive(Serialize)]
struct Report {
    version: &'static str,
    launcher: String,
    libfabric: Found<network::Survey>,
    cuda: Found<Driver>,
    level_zero: Found<Driver>,
    settings: Vec<settings::Setting>,
    /// Other libraries' variables that are set.
    ignored: BTreeSet<String>,
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    checks: Option<Vec<Check>>,
}

impl Report {
    fn gather() -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION"),
            launcher: Launcher::find().to_string(),
            libfabric: network::survey().into(),
            cuda: driver(probe::cuda()),
            level_zero: driver(probe::level_zero()),
            settings: settings::present(),
            ignored: settings::ignored(),
            warnings: settings::misspellings(),
            checks: None,
        }
    }

    fn bad_settings(&self) -> impl Iterator<Item = &String> {
        self.settings.iter().filter_map(|setting| setting.error.as_ref())
    }
}

/// The status is 1 if a setting is bad or a check has failed.
pub fn run(&Info { check, json, exercise }: &Info) -> Result<u8, Error> {
    if let Some(exercise) = exercise {
        return print(exercise::run(exercise).unwrap_or_default().as_bytes());
    }
    // Under a launcher this process is one PE of the job to check, and PE 0 reports.
    let own_job = match check && process::own_place().1 > 1 {
        true => match exercise::run(Exercise::Host) {
            Some(detail) => Some(Check::of_own_job(detail)),
            None => return Ok(0),
        },
        false => None,
    };
    let mut report = Report::gather();
    if check && report.bad_settings().next().is_none() {
        report.checks = Some(match own_job {
            Some(check) => vec![check],
            None => check::run_all(&report)?,
        });
    }
    let output = match json {
        true => serde_json::to_string_pretty(&report).expect("plain data") + "\n",
        false if check => text::overview(&report) + &text::verdicts(&report),
        false => text::overview(&report) + &text::settings() + &text::verdicts(&report),
    };
    print(output.as_bytes())?;
    let has_failed = report.checks.iter().flatten().any(Check::has_failed);
    Ok(u8::from(has_failed || report.bad_settings().next().is_some()))
}
