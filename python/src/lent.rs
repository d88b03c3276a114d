//! Keeps the local buffers of non-blocking transfers alive until a quiet has completed them.

use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::call::Call;
use crate::operand::{Operand, Owner};
use crate::sys::On;

/// A program that never quiets would otherwise keep every buffer.
const MOST_BYTES: usize = 64 << 20;
/// What a buffer counts as besides its elements.
const OVERHEAD: usize = 4 << 10;

/// The buffers, and their bytes.
static LENT: Mutex<(Vec<Owner>, usize)> = Mutex::new((Vec::new(), 0));

/// Call it ahead of a non-blocking transfer, so that one large buffer still overlaps other work.
pub fn make_room(call: Call) -> PyResult<()> {
    let is_full = LENT.lock().1 >= MOST_BYTES;
    if is_full { quiet(call) } else { Ok(()) }
}

/// `object` is the array that the buffer came from.
pub fn keep(buffer: Operand, object: &Bound<PyAny>) -> PyResult<()> {
    // A tensor lets go of its storage when its `data` is assigned.
    let storage = match buffer.owner {
        Owner::Object(_) => {
            object.getattr_opt("untyped_storage")?.map(|get| get.call0()).transpose()?
        }
        _ => None,
    };
    let (owners, bytes) = &mut *LENT.lock();
    *bytes += buffer.bytes() + OVERHEAD;
    owners.push(buffer.owner);
    owners.extend(storage.map(|storage| Owner::Object(storage.unbind())));
    Ok(())
}

/// Runs `body`, which includes a quiet, and then lets go of what was lent before it.
pub fn completing(call: Call, is_brief: bool, body: impl FnOnce() + Send) -> PyResult<()> {
    let lent = std::mem::take(&mut *LENT.lock());
    call.run_as(is_brief, body).inspect_err(|_| std::mem::forget(lent))
}

pub fn quiet(call: Call) -> PyResult<()> {
    // SAFETY: it has no local buffer.
    completing(call, false, || unsafe { On(None).quiet() })
}
