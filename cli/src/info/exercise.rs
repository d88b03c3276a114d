//! The program that the PEs of `symheap info --check` run. Each transfers data to and from every
//! PE, and verifies it.

use symheap_base::{Error, Result, Routine, Site};
use symheap_device::probe::put_through_ring;
use symheap_job::Bootstrap;
use symheap_process::{self as process, Options};
use symheap_proxy::descriptor::Amo;
use symheap_proxy::{Atomic, Side};
use symheap_runtime::Pe;
use symheap_runtime::collective::barrier_all;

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
    let (call, context) = (pe.call(routine), pe.contexts.default());
    let (peer, me) = (context.target(call, target as i32)?, pe.transport.me() as usize);
    for (what, len) in [("a small put and get", 8), ("a large put and get", BLOCK_BYTES)] {
        let sent = Vec::from_iter((0..len).map(|at| ((at + len + me) % 251) as u8));
        let mut back = vec![0; len];
        peer.put_bytes(block, &sent)?;
        context.quiet(call);
        peer.get_bytes(&mut back, block)?;
        ensure(back == sent, what, target)?;
    }
    let old = peer.fetch(block + BLOCK_BYTES, 8, Atomic::new(Amo::Add, 1))?;
    ensure(old == u64::from(round), "an atomic", target)
}

fn try_ring(pe: &Pe, routine: Routine, block: usize, target: u32) -> Result<()> {
    let peer = pe.contexts.default().target(pe.call(routine), target as i32)?;
    let (sent, mut back) = (!u64::from(pe.transport.me()), [0; 8]);
    // SAFETY: this program has no kernels.
    unsafe { put_through_ring(pe, block, sent, target) }?;
    peer.get_bytes(&mut back, block)?;
    ensure(back == sent.to_ne_bytes(), "a put through a ring", target)
}

fn work(routine: Routine, exercise: Exercise) -> Result<Option<String>> {
    let options = Options { statics: false, multithreaded: false, implicit_finalize: false };
    let pe = process::init(routine, options, Bootstrap::Launcher)?;
    let side = match exercise {
        Exercise::Cuda => symheap_device::attach_cuda(&pe, routine).map(|_| Side::Gpu)?,
        _ => Side::Host,
    };
    let site = Site::Source(std::panic::Location::caller());
    let block = pe
        .heaps
        .allocate((pe.call(routine), site), side, BLOCK_BYTES as u128 + 8, 8, true)?
        .addr()
        .get();
    // The first call of `stats` turns on the counting of direct operations.
    pe.stats()?;
    let (me, npes) = (pe.transport.me(), pe.transport.npes());
    // In each round every PE is the target of exactly one PE.
    for round in 0..npes {
        let target = (me + round) % npes;
        match exercise {
            Exercise::Ring => try_ring(&pe, routine, block, target)?,
            _ => try_host_calls(&pe, routine, block, target, round)?,
        }
        barrier_all(pe.call(routine), pe.teams.world())?;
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
