//! Keeps the local buffers of non-blocking transfers alive until a quiet has completed them.

use std::sync::Mutex;

use pyo3::prelude::*;

use crate::call::Call;
use crate::operand::Owner;
use crate::sys::On;

/// A program that never quiets would otherwise keep every buffer.
const MOST: usize = 4096;

static LENT: Mutex<Vec<Owner>> = Mutex::new(Vec::new());

pub fn keep(call: Call, owner: Owner) -> PyResult<()> {
    let mut lent = LENT.lock().expect("nothing panics under it");
    lent.push(owner);
    if lent.len() < MOST {
        return Ok(());
    }
    drop(lent);
    // SAFETY: it has no local buffer.
    completing(call, false, || unsafe { On(None).quiet() })
}

/// Runs `body`, which includes a quiet, and then lets go of what was lent before it.
pub fn completing(call: Call, is_brief: bool, body: impl FnOnce() + Send) -> PyResult<()> {
    let lent = std::mem::take(&mut *LENT.lock().expect("nothing panics under it"));
    call.run_as(is_brief, body).inspect_err(|_| std::mem::forget(lent))
}
