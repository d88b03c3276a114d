//! The program that the PEs of `symheap info --check` run. Each transfers data to and from every
//! PE, and verifies it.

use std::ptr;

use symheap_core::process::{self, Options, Way};
use symheap_core::{Amo, Atomic, Error, Mode, Pe, Result, Routine, Side, Site};
use symheap_device::probe::put_through_ring;

use crate::args::Exercise;

/// The size of the large transfers: enough to use RMA, whereas a small put is packed in a message.
const BLOCK_BYTES: usize = 256 << 10;

fn ensure(holds: bool, what: &str, target: u32) -> Result<()> {
    let message =
        || format!("{what} with PE {target} gave wrong data; try another SYMHEAP_PROVIDER");
    if holds { Ok(()) } else { Err(Error::Network(message())) }
}

/// Tries puts, gets and an atomic on the target's `block`, which no other PE uses in this round.
/// The word after the block is incremented once a round.
fn try_host_calls(pe: &Pe, routine: Routine, block: usize, target: u32, round: u32) -> Result<()> {
    let peer = pe.toward(routine, pe.default_context(), target as i32)?;
    for (what, len) in [("a small put and get", 8), ("a large put and get", BLOCK_BYTES)] {
        let sent = Vec::from_iter((0..len).map(|at| ((at + len + pe.me() as usize) % 251) as u8));
        let mut back = vec![0; len];
        // SAFETY: both buffers have `len` bytes, and the calls block.
        unsafe {
            peer.put(block, sent.as_ptr(), len, Mode::Blocking)?;
            pe.quiet(routine, pe.default_context());
            peer.get(back.as_mut_ptr(), block, len, Mode::Blocking)?;
        }
        ensure(back == sent, what, target)?;
    }
    let (add, mut old) = (Atomic::new(Amo::Add, 1), u64::MAX);
    // SAFETY: `old` has 8 bytes, and the call blocks.
    unsafe {
        peer.atomic(block + BLOCK_BYTES, 8, add, ptr::from_mut(&mut old).cast(), Mode::Blocking)
    }?;
    ensure(old == u64::from(round), "an atomic", target)
}

fn try_ring(pe: &Pe, routine: Routine, block: usize, target: u32) -> Result<()> {
    let peer = pe.toward(routine, pe.default_context(), target as i32)?;
    let (sent, mut back) = (!u64::from(pe.me()), 0);
    // SAFETY: this program has no kernels, `back` has 8 bytes, and the call blocks.
    unsafe {
        put_through_ring(pe, block, sent, target)?;
        peer.get(ptr::from_mut(&mut back).cast(), block, 8, Mode::Blocking)?;
    }
    ensure(back == sent, "a put through a ring", target)
}

fn work(routine: Routine, exercise: Exercise) -> Result<Option<String>> {
    let options = Options { statics: false, multithreaded: false, implicit_finalize: false };
    let pe = process::init(routine, options, Way::Launcher)?;
    let side = match exercise {
        Exercise::Cuda => symheap_device::attach_cuda(&pe, routine).map(|_| Side::Gpu)?,
        _ => Side::Host,
    };
    let site = Site::Source(std::panic::Location::caller());
    let block = pe.allocate((routine, site), side, BLOCK_BYTES as u128 + 8, 8, true)?.addr().get();
    // The first call of `stats` turns on the counting of direct operations.
    pe.stats()?;
    let (me, npes) = (pe.me(), pe.npes());
    // In each round every PE is the target of exactly one PE.
    for round in 0..npes {
        let target = (me + round) % npes;
        match exercise {
            Exercise::Ring => try_ring(&pe, routine, block, target)?,
            _ => try_host_calls(&pe, routine, block, target, round)?,
        }
        pe.barrier_all(routine)?;
    }
    let result = format!("{npes} PEs reached each other; PE 0 counts {}", pe.stats()?);
    drop(pe);
    // SAFETY: `pe` was the only reference to the PE, and has been dropped.
    unsafe { process::finalize(routine) }?;
    Ok((me == 0).then_some(result))
}

/// Returns a one-line result on PE 0, and `None` on the other PEs. A failure ends the job.
pub fn run(exercise: Exercise) -> Option<String> {
    let routine = c"symheap info --check".into();
    work(routine, exercise).unwrap_or_else(|error| process::fail(routine, error))
}
