//! What `symheap info` asks of the back ends: the GPUs that they see, and a put through a ring.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use symheap_base::Result;
use symheap_proxy::descriptor::{Descriptor, Op};
use symheap_proxy::ring::{Entry, Local, publish};
use symheap_runtime::Pe;

pub use crate::inventory::Inventory;
use crate::system::attach_host_threads;
use crate::{cuda, level_zero};

/// Loads and starts the CUDA driver. An error says what is missing.
pub fn cuda() -> Result<Inventory, String> {
    cuda::inventory().map_err(|error| error.to_string())
}

/// Loads and starts Level Zero. An error says what is missing.
pub fn level_zero() -> Result<Inventory, String> {
    level_zero::inventory()
}

/// Puts a word as a kernel does, with no help from the calling thread, and waits until it is there.
///
/// # Safety
/// No kernel runs on host threads meanwhile.
pub unsafe fn put_through_ring(pe: &Pe, dest: usize, value: u64, target: u32) -> Result<()> {
    let descriptor = Descriptor::new(Op::Put, pe.transport.spaces().find(dest, 8)?.place(), 8);
    let mut entry =
        Entry { descriptor, pe: target, local: Local::Inline as u16, ..Entry::default() };
    entry.payload[0] = value;
    let state = attach_host_threads(pe)?;
    // SAFETY: this platform's state is in host memory, and the caller is its only producer.
    let (ring, tickets) = unsafe {
        let state = state.as_ref();
        (&(*state.rings).rings[0], &mut (*state.counters).producers[0].tickets)
    };
    // Every earlier ticket has completed, so the slot is free. No quiet need cover this one.
    publish(ring, *tickets, &entry, Relaxed);
    *tickets += 1;
    // Acquire pairs with the release in `Consumer::complete`. The hang monitor sees a ring that
    // stalls.
    while ring.completed.load(Acquire) < *tickets {
        std::thread::sleep(Duration::from_micros(100));
    }
    Ok(())
}
