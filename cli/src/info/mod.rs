//! `symheap info`: what a job would find on this machine.
//!
//! `report` gathers the facts, and `text` formats them. With `--check`, `check` starts a small job
//! for each route, whose PEs run `exercise`.

mod check;
mod exercise;
mod report;
mod text;

use symheap_process as process;

use self::report::{Check, Report};
use crate::args::{Exercise, Info};
use crate::error::Error;
use crate::stdout::print;

/// The exit status is 1 if a setting is bad or a check has failed.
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
        false if check => text::overview(&report) + &text::problems_and_checks(&report),
        false => text::overview(&report) + &text::settings() + &text::problems_and_checks(&report),
    };
    print(output.as_bytes())?;
    let has_failed = report.checks.iter().flatten().any(Check::has_failed);
    Ok(u8::from(has_failed || report.bad_settings().next().is_some()))
}
