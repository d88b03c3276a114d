//! `shmem_malloc` and its kin, on the host heap and the GPU heap, and the queries of whether a PE
//! or an address is accessible, such as `shmem_ptr`.

use std::ffi::{c_int, c_long};
use std::ptr::{NonNull, null_mut};

use symheap_base::{Error, Result, Routine, Site};
use symheap_process as process;
use symheap_proxy::Side;
use symheap_runtime::Pe;

use crate::current::{current, warn_once, with_pe};
use crate::handles::{Handle, INVALID};
use crate::teams;

/// `SHMEMX_MALLOC_DEVICE`, and the hints that change nothing: the specification's, and Sandia's.
const ON_DEVICE: c_long = 1 << 16;
const IDLE_HINTS: c_long = 0b111;

/// Turns an allocation that has failed on every PE into null, and has PE 0 say why: the heap is
/// exhausted, a memory limit is reached, or there is no GPU. Any other error is passed on.
fn or_null(pe: &Pe, routine: Routine, block: Result<NonNull<u8>>) -> Result<*mut u8> {
    match block {
        Err(
            error @ (Error::OutOfMemory { .. } | Error::OverAligned { .. } | Error::Refused { .. }),
        ) => warn_once(pe, routine, pe.transport.me(), error).map(|()| null_mut()),
        other => other.map(NonNull::as_ptr),
    }
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_allocate(
    routine: Routine,
    caller: usize,
    count: usize,
    size: usize,
    alignment: usize,
    zeroed: bool,
) -> *mut u8 {
    with_pe(routine, |pe| match count as u128 * size as u128 {
        0 => Ok(null_mut()),
        bytes => or_null(
            pe,
            routine,
            pe.heaps.allocate(
                (pe.call(routine), Site::of_caller(caller)),
                Side::Host,
                bytes,
                alignment,
                zeroed,
            ),
        ),
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_allocate_with_hints(
    routine: Routine,
    caller: usize,
    size: usize,
    hints: c_long,
) -> *mut u8 {
    // Some programs pass `~HINT`, which sets every unknown bit, ours among them. So ours counts
    // only if no other unknown bit is set.
    if hints & !IDLE_HINTS != ON_DEVICE {
        return symheap_allocate(routine, caller, 1, size, 1, false);
    }
    allocate_for_kernels(routine, caller, size as u128, 1, false)
}

/// Allocates on the heap that kernels use, which is the GPU heap if there is one. If no platform is
/// attached yet, this attaches CUDA first.
pub fn allocate_for_kernels(
    routine: Routine,
    caller: usize,
    bytes: u128,
    alignment: usize,
    zeroed: bool,
) -> *mut u8 {
    with_pe(routine, |pe| {
        if bytes == 0 {
            return Ok(null_mut());
        }
        let block = symheap_device::kernels_heap(pe, routine).and_then(|side| {
            pe.heaps.allocate(
                (pe.call(routine), Site::of_caller(caller)),
                side,
                bytes,
                alignment,
                zeroed,
            )
        });
        or_null(pe, routine, block)
    })
}

/// Resizes a block. It allocates if `block` is null, and frees if `size` is 0.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn symheap_reallocate(
    routine: Routine,
    caller: usize,
    block: *mut u8,
    size: usize,
) -> *mut u8 {
    match (block as usize, size) {
        (0, _) => symheap_allocate(routine, caller, 1, size, 1, false),
        // A destructor that frees after a global exit has nobody left to wait for.
        (_, 0) if process::is_exiting() => null_mut(),
        (block, 0) => {
            with_pe(routine, |pe| {
                // SAFETY: the specification has the caller finish with the block first.
                unsafe { pe.heaps.free(pe.call(routine), block) }.map(|()| null_mut())
            })
        }
        (block, _) => with_pe(routine, |pe| {
            // SAFETY: as above.
            let moved = unsafe {
                pe.heaps.reallocate((pe.call(routine), Site::of_caller(caller)), block, size)
            };
            or_null(pe, routine, moved)
        }),
    }
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_is_same_program(target: u32) -> bool {
    current().is_none_or(|pe| pe.transport.spaces().is_same_program(target))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_is_symmetric(
    routine: Routine,
    address: *const u8,
    target: u32,
) -> bool {
    with_pe(routine, |pe| {
        Ok(pe
            .transport
            .spaces()
            .find_source(address as usize, 1)
            .and_then(|at| at.require_member(target))
            .is_ok())
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_pointer(
    routine: Routine,
    team: Handle,
    address: *const u8,
    rank: c_int,
) -> *mut u8 {
    with_pe(routine, |pe| {
        if team == INVALID {
            return Ok(null_mut());
        }
        let target = teams::team(pe, team)?.member(rank).ok();
        let object = pe.transport.spaces().find_source(address as usize, 0).ok();
        Ok(object
            .zip(target)
            .and_then(|(object, target)| object.mapped(target))
            .map_or(null_mut(), |at| at.address()))
    })
}
