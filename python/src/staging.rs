//! Symmetric memory in which a collective takes arrays that the library cannot use where they are.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::block::Block;
use crate::call::{Call, finalizes};
use crate::sys::{self, Handle};

/// Room for a small collective's two arrays.
const SLOT_BYTES: usize = 1024;
pub const SCRATCH_BYTES: usize = u64::BITS as usize * SLOT_BYTES;
/// Creating a space takes far longer than a collective on it, so a team keeps its largest, unless
/// that is larger than this.
const MOST_KEPT: usize = 256 << 20;
const LEAST_SPACE: usize = 1 << 20;

/// The slots for small collectives, which init allocates. No other PE touches them.
pub static SCRATCH: Mutex<Option<Arc<Block>>> = Mutex::new(None);
/// A bit for each slot in use. Relaxed: the GIL orders its changes.
static TAKEN: AtomicU64 = AtomicU64::new(0);

/// Gives `work` the address of a slot.
pub fn with_slot(call: Call, work: impl FnOnce(usize) -> PyResult<()>) -> PyResult<()> {
    let scratch = SCRATCH.lock().as_ref().map(|block| block.address);
    let scratch =
        scratch.ok_or_else(|| call.invalid("only C has called init; call symheap.init() too"))?;
    let slot = TAKEN.load(Relaxed).trailing_ones();
    let bit = 1u64.checked_shl(slot);
    let bit = bit.ok_or_else(|| call.error("64 threads are in collectives, which is the limit"))?;
    TAKEN.fetch_or(bit, Relaxed);
    let outcome = work(scratch + slot as usize * SLOT_BYTES);
    TAKEN.fetch_and(!bit, Relaxed);
    outcome
}

#[derive(Clone, Copy)]
struct Space {
    handle: Handle,
    address: usize,
    bytes: usize,
    /// A finalize destroys it.
    finalizes_before: u64,
}

impl Space {
    fn create(call: Call, team: Handle, bytes: usize) -> PyResult<Self> {
        call.run(|| {
            let mut handle = 0;
            sys::shmemx_space_create(team, bytes, sys::SPACE_HOST, &mut handle);
            let address = sys::shmemx_space_malloc(handle, bytes);
            Self { handle, address, bytes, finalizes_before: finalizes() }
        })
    }

    fn destroy(self, call: Call) -> PyResult<()> {
        // SAFETY: only a collective uses its memory, and none is running.
        call.run(|| unsafe { sys::shmemx_space_destroy(self.handle) })
    }
}

/// A team's space for larger collectives. Only the thread that has the team's turn uses it.
#[derive(Default)]
pub struct Staging(Mutex<Option<Space>>);

impl Staging {
    fn take(&self) -> Option<Space> {
        let kept = self.0.lock().take();
        kept.filter(|space| space.finalizes_before == finalizes())
    }

    /// Gives `work` the address of that many bytes. It is collective, and the members must have
    /// synchronized since the last time.
    pub fn lend(
        &self,
        call: Call,
        team: Handle,
        bytes: usize,
        work: impl FnOnce(usize) -> PyResult<()>,
    ) -> PyResult<()> {
        if bytes > MOST_KEPT {
            let space = Space::create(call, team, bytes)?;
            work(space.address)?;
            return space.destroy(call);
        }
        let space = match self.take() {
            Some(kept) if kept.bytes >= bytes => kept,
            outgrown => {
                outgrown.map_or(Ok(()), |space| space.destroy(call))?;
                Space::create(call, team, bytes.next_power_of_two().max(LEAST_SPACE))?
            }
        };
        *self.0.lock() = Some(space);
        work(space.address)
    }

    pub fn release(&self, call: Call) -> PyResult<()> {
        self.take().map_or(Ok(()), |space| space.destroy(call))
    }
}
