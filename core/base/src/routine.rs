//! The name of the routine that the program called, which is carried along for messages.

use std::ffi::CStr;
use std::fmt;

use crate::thin_cstr::ThinCStr;

/// A routine's name. It is one pointer, so passing it costs the hot path nothing, and C can pass
/// `__func__` for it.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Routine(ThinCStr<'static>);

impl From<&'static CStr> for Routine {
    #[inline(always)]
    fn from(name: &'static CStr) -> Self {
        Self(ThinCStr::new(name))
    }
}

impl Routine {
    pub fn text(self) -> &'static CStr {
        self.0.get()
    }

    /// Where the name is, which identifies it without reading it.
    #[inline]
    pub fn address(self) -> usize {
        self.0.address()
    }
}

impl fmt::Display for Routine {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text().to_string_lossy())
    }
}
