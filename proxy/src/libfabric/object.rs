//! Ownership of libfabric's objects, and calls through their tables.

use std::ptr::{self, NonNull};

use symheap_libfabric_sys::{FI_ENABLE, fid};

use super::library::check;
use crate::provider::Result;

/// `call!(object, table.function(arguments))` is what libfabric's inline C functions do: it finds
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

    /// Binds `other` to this object. Their owner must close this one first.
    pub fn bind<U>(&self, call: &'static str, other: &Object<U>, flags: u32) -> Result<()> {
        // SAFETY: both objects are open.
        check(call, unsafe { call!(self.fid(), ops.bind(other.fid().as_ptr(), flags.into())) })
    }

    /// Enables an endpoint or a registration, once it is bound.
    pub fn enable(&self, call: &'static str) -> Result<()> {
        // SAFETY: the object is open, and the command takes no argument.
        check(call, unsafe { call!(self.fid(), ops.control(FI_ENABLE as i32, ptr::null_mut())) })
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: the object is open, and its owner drops those that depend on it first.
        unsafe { call!(self.fid(), ops.close()) };
    }
}
