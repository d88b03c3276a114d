//! `symheap info`: what a job would find on this machine.
//!
//! `report` gathers the facts, and `text` formats them. With `--check`, `check` starts a small job
//! for each route, whose PEs run `exercise`. Under a launcher, `exercise` checks that job instead,
//! with `routes`, `passive` and `nics`. `transcript` keeps a copy in a file.

mod check;
mod checker;
mod exercise;
mod nics;
mod passive;
mod report;
mod routes;
mod text;
mod transcript;

use std::path::Path;

use symheap_process as process;

use self::report::{Check, Report};
use self::transcript::Transcript;
use crate::args::Info;
use crate::error::Error;
use crate::stdout::print;

/// The exit status is 1 if a setting is bad or a check has failed.
pub fn run(&Info { check, json, ref report, exercise }: &Info) -> Result<u8, Error> {
    if let Some(exercise) = exercise {
        return print(exercise::run(exercise).unwrap_or_default().as_bytes());
    }
    // Under a launcher this process is one PE of the job to check, and PE 0 reports.
    let (me, npes) = process::own_place();
    let is_pe = check && npes > 1;
    let path = report.as_deref().or(is_pe.then_some(Path::new(transcript::USUAL_NAME)));
    let path = path.filter(|_| me == 0);
    // A PE that left now would leave the others waiting, so the job goes on without the file.
    let (transcript, refusal) = match path.map(Transcript::create).transpose() {
        Err(error) if is_pe => (None, Some(error.message)),
        created => (created?, None),
    };
    let keep = |text: &str| transcript.iter().for_each(|transcript| transcript.add(text));
    keep(&text::circumstances());
    // This loads libfabric, so it must follow init, which first sets libfabric's variables.
    let gather = || {
        let report = Report::gather();
        keep(&(text::overview(&report) + &text::problems_and_checks(&report) + "\n"));
        report
    };
    let (mut gathered, mut checks) = (None, Vec::new());
    let mut found = |check: Check| {
        keep(&(text::check(&check) + "\n"));
        checks.push(check);
    };
    if is_pe {
        exercise::check_own_job(|| gathered = Some(gather()), &mut found);
    } else {
        let report = gathered.insert(gather());
        if check && report.bad_settings().next().is_none() {
            check::run_all(report)?.into_iter().for_each(found);
        }
    }
    let Some(mut report) = gathered else { return Ok(0) };
    report.checks = Some(checks).filter(|checks| !checks.is_empty());
    report.warnings.extend(refusal);
    report.file = path.filter(|_| transcript.is_some()).map(|path| path.display().to_string());
    keep("\nThe check has ended.\n");
    let output = match json {
        true => serde_json::to_string_pretty(&report).expect("plain data") + "\n",
        false if check => text::overview(&report) + &text::problems_and_checks(&report),
        false => text::overview(&report) + &text::settings() + &text::problems_and_checks(&report),
    };
    print(output.as_bytes())?;
    let has_failed = report.checks.iter().flatten().any(Check::has_failed);
    Ok(u8::from(has_failed || report.bad_settings().next().is_some()))
}
