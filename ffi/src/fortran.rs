//! The Fortran routines that differ from C's: the heap's, which count words and return error codes,
//! and the locks', whose variable has only 32 bits.

use std::ffi::c_int;

use symheap_base::{Error, Result, Routine, Site};
use symheap_process as process;
use symheap_proxy::Side;
use symheap_runtime::{Lock, Pe};

use crate::current::with_pe;

/// The specification's error codes.
const BAD_LENGTH: c_int = -1;
const NO_MEMORY: c_int = -2;
const OUTSIDE_THE_HEAP: c_int = -3;
const ALREADY_FREE: c_int = -4;
const INSIDE_A_BLOCK: c_int = -5;

fn bytes(words: c_int) -> Result<usize> {
    usize::try_from(words).ok().filter(|words| *words > 0).map(|words| 4 * words).ok_or_else(|| {
        Error::Argument(format!("the length is {words}; pass a positive count of 32-bit words"))
    })
}

/// Runs a call on the heap, and returns its status. An error that has a code ends the job only if
/// the program `aborts`.
fn status(routine: Routine, aborts: bool, call: impl FnOnce(&Pe) -> Result<c_int>) -> c_int {
    with_pe(routine, |pe| {
        call(pe).or_else(|error| match error {
            _ if aborts => Err(error),
            Error::Argument(_) => Ok(BAD_LENGTH),
            Error::OutOfMemory { .. } | Error::Refused { .. } => Ok(NO_MEMORY),
            Error::NotABlock { address } if pe.blocks.holds(address) => Ok(INSIDE_A_BLOCK),
            Error::NotABlock { address } => {
                let is_within = pe.heaps.host_range(pe.transport.spaces()).contains(&address);
                Ok(if is_within { ALREADY_FREE } else { OUTSIDE_THE_HEAP })
            }
            _ => Err(error),
        })
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_allocate_words(
    routine: Routine,
    caller: usize,
    block: &mut *mut u8,
    words: c_int,
    aborts: bool,
) -> c_int {
    status(routine, aborts, |pe| {
        let (call, size) = ((pe.call(routine), Site::Code(caller)), bytes(words)? as u128);
        *block = pe.heaps.allocate(call, Side::Host, size, 1, false)?.as_ptr();
        Ok(0)
    })
}

/// The status is 1 if the block has moved.
#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_resize_words(
    routine: Routine,
    caller: usize,
    block: &mut *mut u8,
    words: c_int,
    aborts: bool,
) -> c_int {
    status(routine, aborts, |pe| {
        let (call, old, size) = ((pe.call(routine), Site::Code(caller)), *block, bytes(words)?);
        // SAFETY: the specification has the caller finish with the block first.
        *block = unsafe { pe.heaps.reallocate(call, old.addr(), size) }?.as_ptr();
        Ok((*block != old).into())
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_free_words(routine: Routine, block: usize, aborts: bool) -> c_int {
    // An exit handler that frees after a global exit has nobody left to wait for.
    if process::is_exiting() {
        return 0;
    }
    // SAFETY: the specification has the caller finish with the block first.
    status(routine, aborts, |pe| unsafe { pe.heaps.free(pe.call(routine), block) }.map(|()| 0))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_set_packed_lock(routine: Routine, lock: usize) {
    with_pe(routine, |pe| Lock::packed_at(pe.call(routine), lock)?.acquire());
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_try_packed_lock(routine: Routine, lock: usize) -> bool {
    with_pe(routine, |pe| Ok(Lock::packed_at(pe.call(routine), lock)?.try_acquire()))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_clear_packed_lock(routine: Routine, lock: usize) {
    with_pe(routine, |pe| Lock::packed_at(pe.call(routine), lock)?.release());
}
