//! The entry points behind the C API. They convert and forward, nothing more.
//!
//! `symheap-generate` writes each exported C function as one call to an entry point here, which
//! `entry.h` declares. That thin layer is C because Rust cannot pass a `long double`, define a
//! variadic function or export a weak alias. Entry points trust their pointers as far as the
//! specification tells callers to make them valid; `extern "C"` stops a panic from unwinding
//! into the program.

mod collectives;
mod cuda;
mod device;
mod handles;
mod level_zero;
mod memory;
mod nvshmem;
mod rma;
mod setup;
mod spaces;
mod streams;
mod teams;
mod triggers;
mod vendor;
mod waits;

use symheap_core::{Error, Pe, Result, Routine, process};

/// Runs a call on this process's PE. If there is none, or the call fails, the job ends.
#[inline(always)]
fn with_pe<T>(routine: impl Into<Routine>, call: impl FnOnce(&Pe) -> Result<T>) -> T {
    let routine = routine.into();
    // SAFETY: the specification forbids calls during the last finalize.
    let Some(pe) = (unsafe { process::current() }) else {
        process::fail(routine, process::absence())
    };
    match call(pe) {
        Ok(value) => value,
        Err(error) => process::fail(routine, error),
    }
}

/// Says why a call is about to return its failure value. The job goes on.
fn warn(pe: &Pe, routine: Routine, error: &Error) {
    symheap_core::say(format_args!("{}", symheap_core::report(pe.me(), routine, error)));
}
