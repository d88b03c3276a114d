//! Gets that signal, and triggered operations.

use std::ffi::c_int;

use symheap_base::{Error, Result, Routine};
use symheap_proxy::Atomic;
use symheap_proxy::descriptor::Amo;
use symheap_runtime::trigger::When;
use symheap_runtime::{Input, Output, Signal, Target};

use crate::current::with_pe;

/// Runs an operation on the default context, and returns 0. At the limit of triggers it returns 1,
/// and the job goes on.
fn start(routine: Routine, target: c_int, operation: impl FnOnce(Target) -> Result<()>) -> c_int {
    with_pe(routine, |pe| {
        match operation(pe.contexts.default().target(pe.call(routine), target)?) {
            Err(error @ Error::TooManyTriggers { .. }) => {
                pe.call(routine).warn(error);
                Ok(1)
            }
            other => other.map(|()| 0),
        }
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_get_signal(
    routine: Routine,
    dest: Output,
    source: usize,
    pe: c_int,
    signal: Signal,
) {
    start(routine, pe, |target| target.get_signal(dest, source, signal));
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_put_signal_when(
    routine: Routine,
    when: When,
    dest: usize,
    source: Input,
    pe: c_int,
    signal: Signal,
) -> c_int {
    start(routine, pe, |target| when.put_signal(target, dest, source, signal))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_get_signal_when(
    routine: Routine,
    when: When,
    dest: Output,
    source: usize,
    pe: c_int,
    signal: Signal,
) -> c_int {
    start(routine, pe, |target| when.get_signal(target, dest, source, signal))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_atomic_when(
    routine: Routine,
    when: When,
    word: usize,
    amo: Amo,
    operand: u64,
    pe: c_int,
) -> c_int {
    start(routine, pe, |target| when.atomic(target, word, Atomic::new(amo, operand)))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_cancel_when(routine: Routine, when: When) -> usize {
    with_pe(routine, |pe| when.cancel(pe.call(routine))) as usize
}
