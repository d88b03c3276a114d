//! Ownership of libfabric's objects, and calls through their tables.

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use symheap_libfabric_sys::fid;

use super::library::check;
use crate::provider::Result;

/// `call!(object.table.function(arguments))` is what libfabric's inline C functions do: it finds
/// the function in the object's table and passes the object first. It needs an `unsafe` block.
macro_rules! call {
    ($object:expr, $table:ident.$function:ident($($argument:expr),* $(,)?)) => {{
        let object = $object.as_ptr();
        let function = (*(*object).$table).$function.expect(stringify!($function));
        $crate::stack::with_stack(|| function(object.cast(), $($argument),*))
    }};
}
pub(super) use call;

/// An open object, closed on drop. `T` starts with a `fid`, as all of libfabric's do.
pub struct Object<T>(NonNull<T>);

// SAFETY: `FI_THREAD_DOMAIN` allows any thread, one at a time, and `Object` is not `Sync`.
unsafe impl<T> Send for Object<T> {}

impl<T> Object<T> {
    /// Runs one of libfabric's constructors, which writes the object through its argument.
    pub fn open(call: &'static str, open: impl FnOnce(*mut *mut T) -> i32) -> Result<Self> {
        let mut object = ptr::null_mut();
        check(call, open(&raw mut object))?;
        Ok(Self(NonNull::new(object).expect(call)))
    }

    pub fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }

    pub fn fid(&self) -> NonNull<fid> {
        self.0.cast()
    }

    pub fn bind<U>(&self, call: &'static str, other: &Object<U>, flags: u32) -> Result<()> {
        // SAFETY: both objects are open.
        check(call, unsafe { call!(self.fid(), ops.bind(other.fid().as_ptr(), flags.into())) })
    }

    /// # Safety
    /// `argument` is what `command` takes.
    pub unsafe fn control(
        &self,
        call: &'static str,
        command: u32,
        argument: *mut c_void,
    ) -> Result<()> {
        // SAFETY: the object is open, and the caller vouches for the argument.
        check(call, unsafe { call!(self.fid(), ops.control(command as i32, argument)) })
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: the object is open, and its owner drops those that depend on it first.
        unsafe { call!(self.fid(), ops.close()) };
    }
}
