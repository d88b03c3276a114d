//! The layout of what the host shares with the reducer's kernel. The headers' `layout.hpp` is
//! generated from this file.

use std::sync::atomic::AtomicU64;

/// The most members whose arrays one kernel combines.
pub const FOLD_MEMBERS: usize = 1024;
/// How much of each array a block combines at a time.
pub const FOLD_TILE_BYTES: usize = 8192;
/// The most blocks in a launch. With this many, `FoldScratch` fits in two of a GPU's 2 MiB pages.
pub const FOLD_BLOCKS: usize = 250;
/// The threads in each block.
pub const FOLD_THREADS: u32 = 256;
/// A block's room for one running total. The total is offset to line up with the arrays.
pub const FOLD_TOTAL_BYTES: usize = FOLD_TILE_BYTES + 128;

/// Which result each member gets.
#[repr(u8)]
#[derive(Clone, Copy)]
pub enum FoldKind {
    Reduction,
    InclusiveScan,
    ExclusiveScan,
}

/// The addresses of one member's arrays. A member that gets no result has a `dest` of 0.
#[repr(C)]
pub struct FoldMember {
    pub source: AtomicU64,
    pub dest: AtomicU64,
}

/// How the host and the kernel agree whether a launch acts. It is in host memory, and starts as
/// zeros. Launches are numbered by tickets, from 1.
#[repr(C)]
pub struct FoldControl {
    /// Written by the GPU: the latest launch that has begun to run.
    pub arrived: AtomicU64,
    /// Written by the GPU, with release: the latest launch whose results are all stored.
    pub finished: AtomicU64,
    gpu_padding: [u64; 14],
    /// Written by the host, with release: twice the latest ticket that it has answered, plus 1 if
    /// that launch may act.
    pub answer: AtomicU64,
    host_padding: [u64; 15],
    /// Written by the host, in rank order.
    pub members: [FoldMember; FOLD_MEMBERS],
}

/// The kernel's working memory. It is on the GPU, and starts as zeros.
#[repr(C)]
pub struct FoldScratch {
    /// How many tiles blocks have taken, indexed by the ticket's parity. A launch clears the next
    /// one's.
    taken: [u64; 2],
    /// How many they have finished, indexed in the same way.
    finished: [u64; 2],
    padding: [u64; 12],
    /// Two running totals for each block.
    totals: [[[u8; FOLD_TOTAL_BYTES]; 2]; FOLD_BLOCKS],
}

/// The kernel's argument.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::NoUninit)]
pub struct FoldLaunch {
    /// The address of the `FoldControl`.
    pub control: u64,
    /// The address of the `FoldScratch`.
    pub scratch: u64,
    pub ticket: u64,
    /// The length of each array.
    pub bytes: u64,
    pub members: u32,
    /// A `FoldKind`.
    pub kind: u8,
    /// The fields of an `Arithmetic`.
    pub reduction: u8,
    pub number: u8,
    pub width: u8,
}
