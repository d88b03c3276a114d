//! What the library asks of Python while a call waits: its source line, and its signals.

use pyo3::prelude::*;

use crate::call::{Error, finalizes};
use crate::sys;

/// A report names the program's line, and not one of the packages that it called through.
const PACKAGES: [&str; 3] = ["symheap", "torch", "triton"];

pub fn install() {
    sys::symheap_binding_set_language(&sys::Language { locate, is_interrupted });
}

/// It runs no Python code, in which a signal's exception could be raised and lost.
fn callers_line(py: Python) -> PyResult<String> {
    let sys = py.import("sys")?;
    if let Ok(frame) = sys.call_method0("_getframe")
        && let (line, true) = first_line(frame)?
    {
        return Ok(line);
    }
    // This thread was started by C++ or by one of the packages, to work for the main one.
    let main = py.import("threading")?.getattr("_main_thread")?.getattr("_ident")?;
    Ok(first_line(sys.call_method0("_current_frames")?.get_item(main)?)?.0)
}

/// The program's innermost line, with true. If it has none, the outermost line, with false.
fn first_line(mut frame: Bound<PyAny>) -> PyResult<(String, bool)> {
    loop {
        let module = frame.getattr("f_globals")?.call_method1("get", ("__name__",))?.to_string();
        let outer = frame.getattr("f_back")?;
        let is_programs = !PACKAGES.contains(&module.split('.').next().unwrap_or_default());
        if outer.is_none() || is_programs {
            let file = frame.getattr("f_code")?.getattr("co_filename")?;
            return Ok((format!("{file}:{}", frame.getattr("f_lineno")?), is_programs));
        }
        frame = outer;
    }
}

/// # Safety
/// `text` has `size` bytes, which are zeros.
unsafe extern "C" fn locate(text: *mut u8, size: usize) {
    if let Some(Ok(line)) = Python::try_attach(callers_line) {
        // SAFETY: by the contract. The last zero stays.
        unsafe { text.copy_from(line.as_ptr(), line.len().min(size - 1)) };
    }
}

/// Leaves the exception set, for the call to raise.
extern "C" fn is_interrupted() -> bool {
    let check = |py: Python| {
        let before = finalizes();
        py.check_signals()?;
        let lost =
            || Error::new_err("a signal handler has called symheap.finalize during this wait");
        (finalizes() == before).then_some(()).ok_or_else(lost)
    };
    // SAFETY: these only return numbers.
    let is_main = unsafe { libc::gettid() == libc::getpid() };
    is_main
        && Python::try_attach(|py| check(py).map_err(|error| error.restore(py)).is_err())
            == Some(true)
}
