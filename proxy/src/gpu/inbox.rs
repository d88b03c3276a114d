//! The inbox, in pinned host memory, through which the CPU asks its GPU for copies and atomics. The
//! device headers' `layout.hpp` is generated from this file.
//!
//! The host publishes a *batch* of orders, and the next once the GPU has applied all of that one.
//! Any thread on the GPU may claim the next order: one of a kernel that waits in the library, or
//! one of the service kernel. So no order depends on a launch, which a waiting kernel can block.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU32, AtomicU64};

/// The most orders in a batch.
pub const INBOX_ORDERS: usize = 512;
/// The most bytes of an order that a waiting thread takes at once. It leaves a longer order
/// to the service kernel, for as long as that kernel may still start.
pub const WAITER_BYTES: usize = 128;

#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OrderKind {
    /// Copies `len` bytes from the address `operand` to `dest`.
    Copy = 0,
    /// Stores `operand` in each unit of `dest`. For units of 16 bytes, `operand` is 0.
    Fill = 1,
    /// Applies `amo` to the word at `dest`, and leaves the old value in `results`.
    Atomic = 2,
}

/// One copy, fill or atomic for the GPU to carry out. Addresses are as the GPU sees them.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct InboxOrder {
    pub dest: u64,
    /// An atomic on 4 bytes uses the low halves of `operand` and `comparand`.
    pub operand: u64,
    pub comparand: u64,
    /// The order starts once this many are done. Orders with the same `after` run side by side.
    pub after: u32,
    pub len: u32,
    pub kind: OrderKind,
    /// An `Amo`.
    pub amo: u8,
    /// The bytes in a unit, which is one access: 1 to 16. The addresses and `len` are multiples of
    /// it.
    pub width: u8,
    pub padding: [u8; 29],
}

/// Order `n` and its result are at index `n % INBOX_ORDERS`. All zeros is the initial state.
/// Numbers have 32 bits and wrap round, which saves every waiting kernel registers.
#[repr(C)]
#[derive(Debug)]
pub struct Inbox {
    /// Written by the host, with release: the orders below this are ready for the GPU.
    pub published: AtomicU32,
    pub host_padding: [u32; 31],
    /// Written by the GPU, with release: the orders below this have taken effect, with their
    /// results.
    pub applied: AtomicU32,
    /// Written by the GPU: 1 if a waiting kernel finished the last batch, 0 if the service kernel
    /// did.
    pub by_waiter: AtomicU32,
    pub gpu_padding: [u32; 30],
    pub orders: [UnsafeCell<InboxOrder>; INBOX_ORDERS],
    /// Written by the GPU: the old value of each atomic order's word.
    pub results: [AtomicU64; INBOX_ORDERS],
}

const _: () = assert!(size_of::<InboxOrder>() == 64);

// SAFETY: `published` and `applied` hand each `UnsafeCell` from one side to the other.
unsafe impl Sync for Inbox {}
