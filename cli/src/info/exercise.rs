//! The programs that the PEs of `symheap info --check` run. In both, each PE transfers data to and
//! from every PE, and verifies it.

use symheap_base::{Error, Result};
use symheap_device::probe::{self, put_through_ring};
use symheap_job::Bootstrap;
use symheap_process::{self as process, Options};
use symheap_proxy::descriptor::Amo;
use symheap_proxy::{Atomic, Side};

use super::checker::{Checker, ensure, pattern};
use super::report::{Check, Outcome};
use super::{nics, passive, routes};
use crate::args::Exercise;

/// The size of the large transfers: enough to use RMA, whereas a small put is packed in a message.
const BLOCK_BYTES: usize = 256 << 10;

/// Tries puts, gets and an atomic on the target's `block`, which no other PE uses in this round.
/// The word after the block is incremented once a round.
fn try_host_calls(checker: Checker, block: usize, target: u32, round: u32) -> Result<()> {
    let peer = checker.target(target)?;
    for (what, len) in [("a small put and get", 8), ("a large put and get", BLOCK_BYTES)] {
        let (sent, mut back) = (pattern(len, checker.me() as usize), vec![0; len]);
        peer.put_bytes(block, &sent)?;
        checker.quiet();
        peer.get_bytes(&mut back, block)?;
        ensure(back == sent, what, target)?;
    }
    let old = peer.fetch(block + BLOCK_BYTES, 8, Atomic::new(Amo::Add, 1))?;
    ensure(old == u64::from(round), "an atomic", target)
}

fn try_ring(checker: Checker, block: usize, target: u32) -> Result<()> {
    let (sent, mut back) = (!u64::from(checker.me()), [0; 8]);
    // SAFETY: this program has no kernels.
    unsafe { put_through_ring(checker.pe, block, sent, target) }?;
    checker.target(target)?.get_bytes(&mut back, block)?;
    ensure(back == sent.to_ne_bytes(), "a put through a ring", target)
}

fn reach_everyone(checker: Checker, exercise: Exercise) -> Result<String> {
    let Checker { pe, routine } = checker;
    let side = match exercise {
        Exercise::Cuda => symheap_device::attach_cuda(pe, routine).map(|_| Side::Gpu)?,
        _ => Side::Host,
    };
    let block = checker.allocate(side, BLOCK_BYTES + 8)?;
    // The first call of `stats` turns on the counting of direct operations.
    pe.stats()?;
    let npes = pe.transport.npes();
    // In each round every PE is the target of exactly one PE.
    for round in 0..npes {
        let target = (checker.me() + round) % npes;
        match exercise {
            Exercise::Ring => try_ring(checker, block, target)?,
            _ => try_host_calls(checker, block, target, round)?,
        }
        checker.barrier()?;
    }
    Ok(format!("{npes} PEs reached each other; PE 0 counts {}", pe.stats()?))
}

/// Runs `work` between an init and a finalize. A failure ends the job.
fn as_pe<T>(work: impl FnOnce(Checker) -> Result<T>) -> T {
    let routine = c"symheap info --check".into();
    let options = Options { statics: false, multithreaded: false, implicit_finalize: false };
    let run = || {
        let pe = process::init(routine, options, Bootstrap::Launcher)?;
        let result = work(Checker { pe: &pe, routine })?;
        drop(pe);
        // SAFETY: `pe` was the only reference to the PE, and has been dropped.
        unsafe { process::finalize(routine) }.map(|_| result)
    };
    run().unwrap_or_else(|error| process::fail(routine, error))
}

/// Is a PE of one of the small jobs that `check` starts. PE 0 gets a one-line result.
pub fn run(exercise: Exercise) -> Option<String> {
    as_pe(|checker| {
        let mut result = reach_everyone(checker, exercise)?;
        if let Some(far) = checker.far_pe().filter(|_| exercise == Exercise::Host)
            && let Some(check) = passive::check(checker, far)?
        {
            if check.has_failed() {
                return Err(Error::Network(check.detail));
            }
            result = format!("{result}; {}", check.detail);
        }
        Ok((checker.me() == 0).then_some(result))
    })
}

/// Says how GPU memory crosses the network, and tries that.
fn check_gpu(checker: Checker, far: u32, has_cuda: bool) -> Result<Option<Check>> {
    if !has_cuda {
        return Ok(Some(Check::skipped("GPU memory", "some PE has no CUDA GPU")));
    }
    symheap_device::attach_cuda(checker.pe, checker.routine)?;
    let Some(mut check) = routes::check(checker, far, Side::Gpu)? else { return Ok(None) };
    if let Some(Err(why)) = checker.pe.transport.engine().gpu_route() {
        check.detail += &format!("\nIt is staged through the host, since {}", why.reason);
        if !why.is_expected && !check.has_failed() {
            (check.outcome, check.remedy) = (Outcome::Slow, None);
        }
    }
    Ok(Some(check))
}

/// Is a PE of a launcher's job, and checks every path of that. PE 0 calls `started` once the job
/// has started, and gives each result to `found`.
pub fn check_own_job(started: impl FnOnce(), mut found: impl FnMut(Check)) {
    as_pe(|checker| {
        let is_first = checker.me() == 0;
        is_first.then(started);
        let mut found =
            |check: Option<Check>| check.into_iter().filter(|_| is_first).for_each(&mut found);
        let control = process::control().expect("the job has started");
        let nics = checker.far_pe().map(|_| nics::users(checker, &control)).transpose()?;
        let (users, nics) = nics.unzip();
        found(nics);
        let reached = reach_everyone(checker, Exercise::Host)?;
        found(Some(Check::new("this job", Outcome::Passed, reached)));
        let Some((far, users)) = checker.far_pe().zip(users) else {
            found(Some(Check::skipped("the network", "the job has one node")));
            return Ok(());
        };
        found(routes::check(checker, far, Side::Host)?);
        found(passive::check(checker, far)?);
        found(nics::check(checker, &control, &users)?);
        let has_gpu = probe::cuda().is_ok_and(|cuda| !cuda.gpus.is_empty());
        found(check_gpu(checker, far, control.least(has_gpu.into())? != 0)?);
        Ok(())
    });
}
