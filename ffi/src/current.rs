//! How an entry point finds this process's PE, and what it does with an error.

use symheap_base::{Error, Result, Routine, binding};
use symheap_process as process;
use symheap_runtime::Pe;

/// The PE, for the length of one of the program's calls.
#[inline(always)]
pub fn current<'a>() -> Option<&'a Pe> {
    // SAFETY: only entry points call this, and the specification forbids those during the last
    // finalize.
    unsafe { process::current() }
}

/// Runs a call on this process's PE. If there is none, or the call fails, the job ends, unless
/// the call is bound.
#[inline(always)]
pub fn with_pe<T>(routine: impl Into<Routine>, call: impl FnOnce(&Pe) -> Result<T>) -> T {
    let routine = routine.into();
    let Some(pe) = current() else { process::fail(routine, process::absence()) };
    match call(pe) {
        Ok(value) => value,
        Err(error) => process::refuse(routine, error),
    }
}

/// For an error that all members of a collective get, and that C reports by a return value. The
/// first member says why. A bound call gets the error instead.
pub fn warn_once(pe: &Pe, routine: Routine, rank: u32, error: Error) -> Result<()> {
    if binding::routine().is_some() {
        return Err(error);
    }
    if rank == 0 {
        pe.call(routine).warn(error);
    }
    Ok(())
}
