//! The name of the call that the user made, carried along for messages.

mod api;

use std::ffi::{CStr, c_char};
use std::fmt;

pub use self::api::{Api, ApiSet, in_programs_names};

/// A pointer to a static C string, so that passing one costs the hot path nothing.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Routine(*const c_char);

// SAFETY: the string is static and never written.
unsafe impl Send for Routine {}
// SAFETY: as above.
unsafe impl Sync for Routine {}

impl From<&'static CStr> for Routine {
    #[inline(always)]
    fn from(name: &'static CStr) -> Self {
        Self(name.as_ptr())
    }
}

impl Routine {
    fn text(self) -> &'static CStr {
        // SAFETY: it came from a `&'static CStr`, or from C as `__func__`.
        unsafe { CStr::from_ptr(self.0) }
    }

    /// The set of names that it is from.
    pub fn api(self) -> Api {
        Api::of(self.text().to_bytes()).unwrap_or(Api::Symheap)
    }
}

impl fmt::Display for Routine {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text().to_string_lossy())
    }
}

/// The one form of every error message. The remedy is given in the routine's own set of names.
pub fn report(pe: u32, routine: impl fmt::Display, error: impl fmt::Display) -> String {
    let routine = routine.to_string();
    format!("symheap: PE {pe}: {routine}: {}", api::in_names_of(&routine, error.to_string()))
}
