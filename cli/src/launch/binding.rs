//! Decides which CPUs each PE is bound to, from the command line, the settings and oshrun's own
//! affinity.
//!
//! Linux is slow to part two PEs that wait for each other on one core, and until it does each round
//! trip costs two whole spins. A job divides all of oshrun's CPUs, and not just the first few, so
//! that PEs have room for their threads and small jobs do not pile up on the same cores.

use std::io::Write;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use symheap_job::settings::{BindTo, parse_cores};
use symheap_job::{allowed_cores, core_list};

use super::plan::{Part, Plan};
use super::shares::{Share, divide};
use super::topology;
use crate::error::Error;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// Each PE's CPUs, by rank. `None` if the PEs keep oshrun's affinity.
pub struct Bindings(Option<Vec<Share>>);

/// How many threads the user has told OpenMP to run in each PE, at the outermost level.
fn openmp_threads(part: &Part) -> Option<usize> {
    part.variable("OMP_NUM_THREADS")?.to_str()?.split(',').next()?.trim().parse().ok()
}

/// The PEs' shares, or why they can have none.
fn shares(plan: &Plan) -> Result<Vec<Share>, String> {
    let (pes, request) = (plan.pes, plan.binding);
    // A sandbox may forbid binding. Setting the affinity that we have already finds that out.
    sched_getaffinity(THIS_THREAD)
        .and_then(|own| sched_setaffinity(THIS_THREAD, &own))
        .map_err(|errno| format!("the system refuses to bind a process ({})", errno.desc()))?;
    let proxies = |part: &Part| parse_cores(part.variable("SYMHEAP_PROXY_CORES")?.to_str()?);
    let (allowed, proxies) =
        (allowed_cores(), plan.parts.iter().find_map(proxies).unwrap_or_default());
    let free = Vec::from_iter(allowed.iter().copied().filter(|cpu| !proxies.contains(cpu)));
    let threads = plan.parts.iter().filter_map(openmp_threads).max();
    let threads = threads.filter(|threads| request.to == BindTo::Share && *threads > 1);
    divide(&topology::cpus("/sys".as_ref(), &free), pes, request, threads.unwrap_or(1)).ok_or_else(
        || {
            let less = if free == allowed { "" } else { ", less SYMHEAP_PROXY_CORES," };
            let each =
                threads.map_or(String::new(), |count| format!(" with OMP_NUM_THREADS={count}"));
            let (cpus, plural) = (core_list(&allowed), if pes == 1 { "" } else { "s" });
            format!("CPUs {cpus}{less} have too few cores for {pes} PE{plural}{each}")
        },
    )
}

impl Bindings {
    /// Also prints them, if the job asks for that.
    pub fn of(plan: &Plan) -> Result<Self, Error> {
        let request = plan.binding;
        let shares = match request.to {
            BindTo::None => Err("binding is turned off".into()),
            _ if request.is_optional() => shares(plan),
            to => Ok(shares(plan).map_err(|why| {
                let what = if request.width > 1 { format!("{} {to}s", request.width) } else { format!("a {to}") };
                Error::usage(format!(
                    "oshrun: cannot bind each PE to {what}: {why}; use --oversubscribe or --bind-to none"
                ))
            })?),
        };
        if plan.job.binding.report_bindings {
            report(&shares);
        }
        Ok(Self(shares.ok()))
    }

    /// What a PE's process calls to bind itself.
    pub fn binder(&self, rank: usize) -> impl Fn() -> nix::Result<()> + use<> {
        let share = self.0.as_ref().map(|shares| shares[rank].clone());
        move || {
            let Some(share) = &share else { return Ok(()) };
            let mut set = CpuSet::new();
            share.iter().try_for_each(|cpu| set.set(*cpu))?;
            sched_setaffinity(THIS_THREAD, &set)
        }
    }
}

fn report(shares: &Result<Vec<Share>, String>) {
    let line = |(rank, share): (usize, &Share)| {
        let plural = if share.len() == 1 { "" } else { "s" };
        format!("symheap: PE {rank} is bound to CPU{plural} {}\n", core_list(share))
    };
    let text = match shares {
        Ok(shares) => shares.iter().enumerate().map(line).collect(),
        Err(why) => format!("symheap: no PE is bound: {why}\n"),
    };
    // A closed stderr is no reason to refuse the job.
    let _ = std::io::stderr().write_all(text.as_bytes());
}
