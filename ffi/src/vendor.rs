//! Entry points that the NVSHMEM and Intel SHMEM headers share. `symheap/device/vendor.hpp`
//! declares most of them.
//!
//! They differ from the specification's routines in three ways: init also makes the vendors'
//! predefined teams, an allocation comes from the heap that kernels use, and a team is named by an
//! integer.

use std::ffi::{c_int, c_void};

use symheap_base::{Routine, ThinCStr};
use symheap_device::host_call;
use symheap_process as process;
use symheap_runtime::collective::sync_nested_finalize;

use crate::current::with_pe;
use crate::handles::Handle;
use crate::{memory, setup, teams};

/// As `symheap_init`, and also makes the vendors' predefined teams.
#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_init(routine: Routine, level: c_int) -> c_int {
    with_vendor_teams(routine, setup::symheap_init(routine, level, false))
}

fn with_vendor_teams(routine: Routine, provided: c_int) -> c_int {
    if provided >= 0 {
        with_pe(routine, teams::register_vendors);
    }
    provided
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_get_uniqueid(routine: Routine, id: Option<&mut setup::Id>) {
    setup::symheap_get_id(routine, id);
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_init_with_uniqueid(
    routine: Routine,
    level: c_int,
    id: Option<&setup::Id>,
    pe: c_int,
    npes: c_int,
) -> c_int {
    with_vendor_teams(routine, setup::symheap_init_with_id(routine, level, id, pe, npes))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_init_with_allgather(
    routine: Routine,
    level: c_int,
    function: setup::AllGather,
    context: *mut c_void,
    pe: c_int,
    npes: c_int,
) -> c_int {
    let provided = setup::symheap_init_with_all_gather(routine, level, function, context, pe, npes);
    with_vendor_teams(routine, provided)
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_finalize(routine: Routine) {
    setup::symheap_finalize(routine);
}

/// Intel SHMEM's finalize waits for the queued calls even if it is not the last. The header calls
/// this before a nested one, so that the watchdog can cancel a queued wait that would never end.
#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_end_queues(routine: Routine) {
    if process::is_nested() {
        with_pe(routine, |pe| sync_nested_finalize(pe.call(routine), pe.teams.world()));
    }
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_allocate(
    routine: Routine,
    caller: usize,
    count: usize,
    size: usize,
    alignment: usize,
    zeroed: bool,
) -> *mut u8 {
    memory::allocate_for_kernels(routine, caller, count as u128 * size as u128, alignment, zeroed)
}

/// As `symheap_reallocate`, except that a null `block` gets memory from the kernels' heap.
#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_reallocate(
    routine: Routine,
    caller: usize,
    block: *mut u8,
    size: usize,
) -> *mut u8 {
    if block.is_null() {
        return memory::allocate_for_kernels(routine, caller, size as u128, 1, false);
    }
    memory::symheap_reallocate(routine, caller, block, size)
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_team(routine: Routine, number: c_int) -> Handle {
    with_pe(routine, |_| teams::by_number(number))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_set_host_call_handler(handler: host_call::Handler) {
    host_call::set_handler(handler);
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_device_not_offered(routine: Routine, reason: ThinCStr) -> ! {
    let reason = reason.get().to_string_lossy();
    process::fail(routine, format_args!("symheap does not offer this: {reason}"))
}
