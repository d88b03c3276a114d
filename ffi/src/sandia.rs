//! Those of Sandia OpenSHMEM's extensions that are more than a standard routine: a heap in the
//! program's own memory, and the performance counters.

use std::ffi::c_int;

use parking_lot::Mutex;
use symheap_base::{Error, Routine};
use symheap_memory::Offered;
use symheap_process as process;
use symheap_proxy::Counters;

use crate::current::{current, with_pe};
use crate::handles::Handle;
use crate::teams::context;

/// The calls of `shmemx_heap_create` that came before init, each with its base and size.
static EARLY_HEAPS: Mutex<Vec<(Routine, usize, usize)>> = Mutex::new(Vec::new());

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_heap_create(
    routine: Routine,
    base: usize,
    size: usize,
    device: c_int,
) {
    if device != -1 {
        let error = format!(
            "the memory of device {device} cannot become a heap; pass -1 and host memory, or get \
             GPU memory from shmemx_space_create with SHMEMX_SPACE_DEVICE"
        );
        process::fail(routine, error);
    }
    EARLY_HEAPS.lock().push((routine, base, size));
    if current().is_some() {
        create_early_heaps();
    }
}

/// Collective, once there is a PE. Each heap lasts until finalize.
pub fn create_early_heaps() {
    let heaps = std::mem::take(&mut *EARLY_HEAPS.lock());
    for (routine, base, size) in heaps {
        with_pe(routine, |pe| {
            if pe.transport.spaces().id_at(base).is_some() {
                let error = format!("{base:#x} is symmetric already; use it as it is");
                return Err(Error::Argument(error));
            }
            // SAFETY: the program has given the memory to the library.
            let offered = unsafe { Offered::new(base, size) }?;
            pe.created.adopt(pe.call(routine), pe.teams.world(), offered)
        });
    }
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_counters(routine: Routine, handle: Handle) -> Counters {
    with_pe(routine, |pe| pe.counters(context(pe, handle)?))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_served(routine: Routine) -> u64 {
    with_pe(routine, |pe| Ok(pe.transport.engine().counts().served))
}
