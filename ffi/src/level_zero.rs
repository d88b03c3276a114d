//! What the SYCL headers call for a Level Zero queue. `symheap/device/level_zero.hpp` declares it.

use std::ptr::NonNull;

use symheap_core::Routine;
use symheap_device::{LevelZeroQueue, State};

use crate::device::attach_as;

/// # Safety
/// As for `attach_level_zero`. The queue is read only if `abi` is the library's.
#[unsafe(no_mangle)]
unsafe extern "C" fn symheap_device_attach_level_zero(
    abi: u32,
    queue: *const LevelZeroQueue,
    routine: Routine,
) -> NonNull<State> {
    // SAFETY: passed on from the caller.
    attach_as(abi, routine, |pe| unsafe { symheap_device::attach_level_zero(pe, routine, *queue) })
}
