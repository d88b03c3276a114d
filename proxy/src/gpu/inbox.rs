//! The inbox, in host memory, through which the CPU asks its GPU for atomics. The device headers'
//! copy is generated from it.
//!
//! An atomic on GPU memory must be atomic against the kernels' own, so the GPU carries it out:
//! a short service kernel does, or a waiting kernel if the program's grid leaves no room for one.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicU64;

/// The most orders that are published and not yet applied.
pub const INBOX_ORDERS: usize = 256;

/// One atomic. A word of 4 bytes uses the low halves of the values.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct AtomicOrder {
    /// Where the word is, as the GPU sees it.
    pub address: u64,
    pub operand: u64,
    pub comparand: u64,
    /// An `Amo`.
    pub amo: u32,
    /// 4 or 8.
    pub width: u32,
}

/// Order `n` and its result are at index `n % INBOX_ORDERS`. All zeros is the initial state.
#[repr(C)]
pub struct Inbox {
    /// By the host, with release: the orders below this are whole.
    pub published: AtomicU64,
    pub host_padding: [u64; 15],
    /// By the GPU, with release: the orders below this have taken effect, and have their results.
    pub applied: AtomicU64,
    pub gpu_padding: [u64; 15],
    pub orders: [UnsafeCell<AtomicOrder>; INBOX_ORDERS],
    /// The words' old values.
    pub results: [UnsafeCell<u64>; INBOX_ORDERS],
}
