//! The description of a request. The Python package's crate includes this file too, so that the
//! two sides have one layout.

use std::ffi::c_char;

#[repr(u8)]
pub enum Kind {
    /// A reduction in place, or a broadcast if it combines nothing.
    Spread,
    Exchange,
    Send,
    Receive,
}

/// Some memory of the host, and the rank that it is for.
#[repr(C)]
pub struct Part {
    pub rank: i64,
    pub address: *mut u8,
    pub len: usize,
}

/// A negative number stands for none. `Reduction` is an enum of one byte.
#[repr(C)]
pub struct Start<Reduction> {
    pub name: *const c_char,
    pub detail: *const c_char,
    pub bytes: i64,
    pub root: i64,
    /// The sends and then the receives of an exchange. Any other kind has one part.
    pub parts: *const Part,
    pub counts: [usize; 2],
    pub tag: u32,
    pub kind: Kind,
    /// As in an `Element`, with 0 for a call that combines nothing.
    pub class: u8,
    pub width: u8,
    pub reduction: Reduction,
}
