//! Errands: what a kernel asks of the host that is not communication, such as to print.
//!
//! Their meaning belongs to the header that sends them, which also supplies the runner.

use parking_lot::Mutex;

use super::Entry;
use crate::fault::Fault;

/// Takes the entry's payload and its slot's bounce buffer. No ring moves until it returns.
pub type Runner = extern "C" fn(payload: *const u64, bounce: *const u8);

static RUNNER: Mutex<Option<Runner>> = Mutex::new(None);

pub fn run_with(runner: Runner) {
    *RUNNER.lock() = Some(runner);
}

#[cold]
pub(super) fn run(entry: &Entry, bounce: *const u8) -> Result<(), Fault> {
    let runner = RUNNER.lock().ok_or(Fault::BadEntry(*entry))?;
    runner(entry.payload.as_ptr(), bounce);
    Ok(())
}
