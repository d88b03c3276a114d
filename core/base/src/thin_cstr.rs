//! A borrowed C string that is one pointer wide, so that it can be passed to and from C.

use std::ffi::{CStr, c_char};
use std::marker::PhantomData;

/// A `&CStr` with the layout of a `const char *`. A foreign function that is declared to return or
/// pass one promises that it points to a C string which lives, unchanged, for `'a`.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct ThinCStr<'a>(*const c_char, PhantomData<&'a CStr>);

// SAFETY: it stands for a `&CStr`, which is `Send`.
unsafe impl Send for ThinCStr<'_> {}
// SAFETY: it stands for a `&CStr`, which is `Sync`.
unsafe impl Sync for ThinCStr<'_> {}

impl<'a> ThinCStr<'a> {
    #[inline(always)]
    pub fn new(text: &'a CStr) -> Self {
        Self(text.as_ptr(), PhantomData)
    }

    #[inline]
    pub fn address(self) -> usize {
        self.0.addr()
    }

    pub fn get(self) -> &'a CStr {
        // SAFETY: the pointer came from a `&'a CStr`, or from C with the same promise.
        unsafe { CStr::from_ptr(self.0) }
    }
}
