//! The program's local buffers, as it passes them.
//!
//! An [`Input`] or an [`Output`] carries the caller's promise that its memory is valid, but it may
//! be null, and nobody knows yet whether it is on the host or on a GPU. Checking it gives the
//! `Source` or the `Dest` that the engine takes. An operation does that once it has checked its
//! symmetric address.
//!
//! The C layer passes these by value, so a C program's promise is the one that the specification
//! asks of it.

use symheap_base::{Error, Result};
use symheap_proxy::{Dest, Side, Source};

use crate::transport::Transport;

/// Memory that a call reads.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Input {
    address: *const u8,
    len: usize,
}

/// Memory that a call writes.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Output {
    address: *mut u8,
    len: usize,
}

impl Input {
    /// # Safety
    /// `address` is null, or valid for `len` bytes until each call that is given it has finished
    /// with it. For a non-blocking call that is at the next quiet, or at its signal.
    #[inline(always)]
    pub unsafe fn new(address: *const u8, len: usize) -> Self {
        Self { address, len }
    }

    #[inline(always)]
    pub fn address(self) -> usize {
        self.address as usize
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// Refuses a null pointer, which the message calls `what`, unless there are no bytes.
    #[inline(always)]
    pub(crate) fn check(self, transport: &Transport, what: &'static str) -> Result<Source> {
        match self.on(transport.side_of(self.address())) {
            Some(source) => Ok(source),
            None if self.len == 0 => Ok(Source::EMPTY),
            None => Err(Error::Null { what }),
        }
    }

    /// The memory unless it is null, for a caller that knows its side or will not use it otherwise.
    #[inline(always)]
    pub(crate) fn on(self, side: Side) -> Option<Source> {
        // SAFETY: `new` was promised the memory unless it is null, and the caller knows its side.
        let source = unsafe { Source::new(self.address, self.len, side) };
        if self.address.is_null() { None } else { Some(source) }
    }
}

impl Output {
    /// # Safety
    /// As for [`Input::new`], and the memory may be written meanwhile. What a blocking atomic is
    /// given for its old value is on the host.
    #[inline(always)]
    pub unsafe fn new(address: *mut u8, len: usize) -> Self {
        Self { address, len }
    }

    #[inline(always)]
    pub fn address(self) -> usize {
        self.address as usize
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// As [`Input::check`].
    #[inline(always)]
    pub(crate) fn check(self, transport: &Transport, what: &'static str) -> Result<Dest> {
        match self.on(transport.side_of(self.address())) {
            Some(dest) => Ok(dest),
            None if self.len == 0 => Ok(Dest::EMPTY),
            None => Err(Error::Null { what }),
        }
    }

    /// As [`Input::on`].
    #[inline(always)]
    pub(crate) fn on(self, side: Side) -> Option<Dest> {
        // SAFETY: `new` was promised writable memory unless it is null, and the caller knows its
        // side.
        let dest = unsafe { Dest::new(self.address, self.len, side) };
        if self.address.is_null() { None } else { Some(dest) }
    }
}

/// Memory of the library's that is already known to be good, such as a symmetric range.
impl From<Source> for Input {
    #[inline(always)]
    fn from(source: Source) -> Self {
        Self { address: source.address(), len: source.len() }
    }
}
