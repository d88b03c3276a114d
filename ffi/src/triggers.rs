//! Gets that signal, and triggered operations.

use std::ffi::c_int;

use symheap_core::{Amo, Atomic, Error, Result, Routine, Signal, Toward, When};

use crate::{warn, with_pe};

/// Returns 0 once armed. At the limit the job goes on.
fn arm(routine: Routine, target: c_int, arm: impl FnOnce(Toward) -> Result<()>) -> c_int {
    with_pe(routine, |pe| match arm(pe.toward(routine, pe.default_context(), target)?) {
        Err(error @ Error::TooManyTriggers { .. }) => {
            warn(pe, routine, &error);
            Ok(1)
        }
        other => other.map(|()| 0),
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn symheap_get_signal(
    routine: Routine,
    dest: *mut u8,
    source: usize,
    len: usize,
    pe: c_int,
    signal: Signal,
) {
    // SAFETY: the caller keeps `dest` valid until the signal.
    arm(routine, pe, |toward| unsafe { toward.get_signal(dest, source, len, signal) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn symheap_put_signal_when(
    routine: Routine,
    when: When,
    dest: usize,
    source: *const u8,
    len: usize,
    pe: c_int,
    signal: Signal,
) -> c_int {
    // SAFETY: the caller keeps `source` valid until the put has completed.
    arm(routine, pe, |toward| unsafe { toward.put_signal_when(when, (dest, source, len), signal) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn symheap_get_signal_when(
    routine: Routine,
    when: When,
    dest: *mut u8,
    source: usize,
    len: usize,
    pe: c_int,
    signal: Signal,
) -> c_int {
    // SAFETY: the caller keeps `dest` valid until the signal.
    arm(routine, pe, |toward| unsafe { toward.get_signal_when(when, (dest, source, len), signal) })
}

#[unsafe(no_mangle)]
extern "C" fn symheap_atomic_when(
    routine: Routine,
    when: When,
    word: usize,
    amo: Amo,
    operand: u64,
    pe: c_int,
) -> c_int {
    // SAFETY: the caller gives the word to be written.
    arm(routine, pe, |toward| unsafe { toward.atomic_when(when, word, Atomic::new(amo, operand)) })
}

#[unsafe(no_mangle)]
extern "C" fn symheap_cancel_when(routine: Routine, when: When) -> usize {
    with_pe(routine, |pe| pe.cancel_when(routine, when)) as usize
}
