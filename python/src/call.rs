//! One call from Python: how it enters the library, and how it fails.

use std::ffi::{CStr, c_int, c_void};
use std::fmt::Display;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::exceptions::PyTypeError;
use pyo3::import_exception;
use pyo3::prelude::*;

use crate::sys;

import_exception!(symheap._errors, Error);
import_exception!(symheap._errors, InvalidArgument);
import_exception!(symheap._errors, Mismatch);
import_exception!(symheap._errors, OutOfMemory);

/// The library's remedies are for C. These are Python's.
const REMEDIES: [(&str, &str); 4] = [
    (
        "use memory from shmem_malloc that is not yet freed, or a global or static variable of the \
         executable (not const, to be written)",
        "use an array from symheap.empty, zeros or full, or a view of one",
    ),
    ("call shmem_init", "call symheap.init()"),
    ("shmem_finalize", "symheap.finalize"),
    ("SHMEM_CMP_EQ", "ComparisonType.CMP_EQ"),
];

/// This process's place in the job, which never changes once it has one.
pub struct Place {
    pub me: c_int,
    /// Whether each PE is on this node.
    pub is_near: Vec<bool>,
    pub is_one_node: bool,
}

pub static PLACE: OnceLock<Place> = OnceLock::new();

/// Relaxed: the GIL orders its changes.
pub static FINALIZES: AtomicU64 = AtomicU64::new(0);

/// How many times the library has been finalized.
#[pyfunction]
pub fn finalizes() -> u64 {
    FINALIZES.load(Relaxed)
}

pub fn is_near(pe: c_int) -> bool {
    PLACE.get().is_some_and(|place| place.is_near.get(pe as usize) == Some(&true))
}

#[derive(Clone, Copy)]
pub struct Call<'py> {
    pub py: Python<'py>,
    pub routine: &'static CStr,
}

impl<'py> Call<'py> {
    pub fn new(py: Python<'py>, routine: &'static CStr) -> Self {
        Self { py, routine }
    }

    /// Runs calls of the library that may wait, without the GIL.
    #[inline]
    pub fn run<T: Send>(self, body: impl FnOnce() -> T + Send) -> PyResult<T> {
        let routine = self.routine;
        self.py.detach(|| bound(routine, body)).map_err(|status| self.failure(status))
    }

    /// Runs calls that wait for nothing. It keeps the GIL, since a thread that computes would not
    /// give that back for 5 ms.
    #[inline]
    pub fn run_brief<T>(self, body: impl FnOnce() -> T) -> PyResult<T> {
        bound(self.routine, body).map_err(|status| self.failure(status))
    }

    #[inline]
    pub fn run_as<T: Send>(self, is_brief: bool, body: impl FnOnce() -> T + Send) -> PyResult<T> {
        if is_brief { self.run_brief(body) } else { self.run(body) }
    }

    /// The exception for a `SYMHEAP_BINDING_` status.
    #[cold]
    fn failure(self, status: c_int) -> PyErr {
        // SAFETY: it is a string, which lasts until this thread's next failure.
        let message = unsafe { CStr::from_ptr(sys::symheap_binding_error()) }.to_string_lossy();
        let message = message.trim_start_matches("symheap: ").to_owned();
        let message = REMEDIES.iter().fold(message, |text, (c, ours)| text.replace(c, ours));
        match status {
            1 => InvalidArgument::new_err(message),
            2 => OutOfMemory::new_err(message),
            3 => Mismatch::new_err(message),
            4 => Error::new_err(message),
            _ => PyErr::fetch(self.py),
        }
    }

    fn message(self, error: impl Display) -> String {
        let pe = PLACE.get().map_or(String::new(), |place| format!("PE {}: ", place.me));
        format!("{pe}{}: {error}", self.routine.to_string_lossy())
    }

    #[cold]
    pub fn invalid(self, error: impl Display) -> PyErr {
        InvalidArgument::new_err(self.message(error))
    }

    #[cold]
    pub fn wrong_type(self, error: impl Display) -> PyErr {
        PyTypeError::new_err(self.message(error))
    }

    #[cold]
    pub fn error(self, error: impl Display) -> PyErr {
        Error::new_err(self.message(error))
    }
}

/// Runs `body` through `symheap_binding_call`. The error is that function's status.
#[inline]
fn bound<T, F: FnOnce() -> T>(routine: &'static CStr, body: F) -> Result<T, c_int> {
    unsafe extern "C-unwind" fn enter<T, F: FnOnce() -> T>(state: *mut c_void) {
        // SAFETY: it is the pair below.
        let (body, result) = unsafe { &mut *state.cast::<(Option<F>, Option<T>)>() };
        *result = body.take().map(|body| body());
    }
    let mut state = (Some(body), None::<T>);
    // SAFETY: the name is static, and `enter` gets the state that it expects.
    let status = unsafe {
        sys::symheap_binding_call(routine.as_ptr(), enter::<T, F>, (&raw mut state).cast())
    };
    state.1.ok_or(status)
}
