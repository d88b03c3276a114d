//! The entry point that attaches the GPU of a SYCL queue that runs on Level Zero.
//! `symheap/device/level_zero.hpp` declares it.

use std::ptr::NonNull;

use symheap_base::Routine;
use symheap_device::{LevelZeroQueue, State};

use crate::device::attach_as;

/// # Safety
/// `queue` is valid if `abi` is the library's. Otherwise it is not read.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn symheap_device_attach_level_zero(
    abi: u32,
    queue: *const LevelZeroQueue,
    routine: Routine,
) -> NonNull<State> {
    // SAFETY: the versions match by now, so the headers have passed a `LevelZeroQueue`.
    attach_as(abi, routine, |pe| symheap_device::attach_level_zero(pe, routine, unsafe { *queue }))
}
