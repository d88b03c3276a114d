//! `symheap status`: what each PE of this user's running jobs is doing.
//!
//! Each PE's hang monitor supplies a snapshot, through PE 0 or directly. This module prints the
//! snapshots as a table or as JSON.

use std::fmt::Write;

use serde::Serialize;
use symheap_job::status::{Running, running_jobs};
use symheap_process::job_snapshot;
use symheap_watchdog::{Snapshot, activities, silence};

use crate::args::Status;
use crate::error::Error;
use crate::stdout::print;

#[derive(Serialize)]
struct Job {
    id: String,
    program: Option<String>,
    pes: Vec<Pe>,
}

#[derive(Serialize)]
struct Pe {
    pe: u32,
    pid: Option<u32>,
    /// `running`, `waiting`, `exited`, `silent`, or `remote` for a PE that cannot be asked from
    /// here.
    state: &'static str,
    /// The routine of the PE's oldest wait. `seconds` is how long that wait has lasted.
    call: Option<String>,
    seconds: Option<f64>,
    doing: Vec<String>,
}

fn snapshot(job: &Running) -> Job {
    let snapshots = job_snapshot(job);
    let pe0_answered = snapshots[0].is_some();
    let describe = |((pe, snapshot), doing): ((u32, &Option<_>), _)| {
        let pid = job.local.get(&pe).map(|pid| *pid as u32);
        let Some(Snapshot { pid, state: flags, waits, .. }) = snapshot else {
            let (state, why) = match pid.is_some() || pe0_answered {
                true => ("silent", silence()),
                false => ("remote", "on another machine; ask on PE 0's"),
            };
            return Pe { pe, pid, state, call: None, seconds: None, doing: vec![why.into()] };
        };
        let oldest = waits.iter().max_by_key(|wait| wait.age);
        let state = match oldest {
            _ if flags.has_left => "exited",
            Some(_) => "waiting",
            None => "running",
        };
        let seconds = oldest.map(|wait| (wait.age.as_secs_f64() * 10.0).round() / 10.0);
        Pe {
            pe,
            pid: Some(*pid),
            state,
            call: oldest.map(|wait| wait.routine.clone()),
            seconds,
            doing,
        }
    };
    let program =
        job.local.values().find_map(|pid| std::fs::read_link(format!("/proc/{pid}/exe")).ok());
    Job {
        id: job.id.clone(),
        program: program.map(|path| path.to_string_lossy().into()),
        pes: (0..).zip(&snapshots).zip(activities(&snapshots)).map(describe).collect(),
    }
}

/// Replaces control characters, so that a name from the user's program cannot command the terminal.
fn plain(text: &str) -> String {
    text.replace(char::is_control, "?")
}

fn table(Job { id, program, pes }: &Job) -> String {
    let mut text =
        format!("job {id}: {} ({} PEs)\n", plain(program.as_deref().unwrap_or("?")), pes.len());
    let mut row = |pe: &str, pid: &str, state: &str, time: &str, doing: &str| {
        let _ = writeln!(text, "{pe:>5} {pid:>8}  {state:<8}{time:>9}  {}", plain(doing));
    };
    row("PE", "PID", "STATE", "FOR", "DOING");
    for Pe { pe, pid, state, seconds, doing, .. } in pes {
        let pid = pid.map_or(String::new(), |pid| pid.to_string());
        let time = seconds.map_or(String::new(), |seconds| format!("{seconds:.1} s"));
        row(&pe.to_string(), &pid, state, &time, doing.first().map_or("", String::as_str));
        doing.iter().skip(1).for_each(|line| row("", "", "", "", line));
    }
    text
}

pub fn run(Status { job: wanted, json }: &Status) -> Result<u8, Error> {
    let mut jobs = running_jobs()
        .map_err(|error| Error::new(format!("cannot list the jobs in /proc/net/unix: {error}")))?;
    if let Some(wanted) = wanted.as_deref().map(str::trim) {
        let is_named = |job: &Running| {
            job.id.eq_ignore_ascii_case(wanted)
                || job.local.values().any(|pid| descends_from(*pid, wanted))
        };
        jobs.retain(is_named);
    }
    if jobs.is_empty() {
        let which = wanted.as_ref().map_or(String::new(), |wanted| format!(" {wanted:?}"));
        return Err(Error::new(format!(
            "you have no running job{which} on this machine; ask as the job's owner, where one of its PEs runs"
        )));
    }
    let jobs = Vec::from_iter(jobs.iter().map(snapshot));
    let text = match json {
        true => {
            serde_json::to_string_pretty(&serde_json::json!({ "jobs": jobs })).expect("plain data")
                + "\n"
        }
        false => Vec::from_iter(jobs.iter().map(table)).join("\n"),
    };
    print(text.as_bytes())
}

/// Whether `pid` is the process whose id is `ancestor`, or a descendant of it.
fn descends_from(pid: i32, ancestor: &str) -> bool {
    let parent = |pid: &String| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        Some(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().to_owned())
    };
    std::iter::successors(Some(pid.to_string()), parent)
        .take_while(|pid| pid != "0")
        .any(|pid| pid == ancestor)
}
