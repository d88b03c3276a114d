//! The name of the call that the user made, carried along for messages.

use std::ffi::{CStr, c_char};
use std::fmt;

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
    pub fn text(self) -> &'static CStr {
        // SAFETY: it came from a `&'static CStr`, or from C as `__func__`.
        unsafe { CStr::from_ptr(self.0) }
    }
}

impl fmt::Display for Routine {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text().to_string_lossy())
    }
}

