//! The memory that kernels and the proxy share. The device headers' `layout.hpp` is generated
//! from this file.
//!
//! Every word here is written by one side only, because a GPU cannot in general do an atomic
//! read-modify-write on host memory. All zeros is the initial state.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::sync::{self, AtomicU64, UnsafeCell};
use crate::descriptor::{Descriptor, from_byte};

/// The rings that contexts share. Blocks spread over them, so that one busy block delays few
/// others.
pub const SHARED_RINGS: usize = 8;
/// The rings after those, each of which belongs to one private context.
pub const PRIVATE_RINGS: usize = 16;
/// Rings on one platform.
pub const RING_COUNT: usize = SHARED_RINGS + PRIVATE_RINGS;
/// Slots in one ring.
#[cfg(not(loom))]
pub const RING_SLOTS: usize = 512;
/// cbindgen:ignore
#[cfg(loom)]
pub const RING_SLOTS: usize = 2;
/// Ticket `t` has byte `t % MARK_COUNT` of the marks.
pub const MARK_COUNT: usize = 2 * RING_SLOTS;
#[cfg(not(loom))]
pub const MARKS_PER_WORD: usize = 8;
/// cbindgen:ignore
#[cfg(loom)]
pub const MARKS_PER_WORD: usize = 1;
pub const MARK_WORDS: usize = MARK_COUNT / MARKS_PER_WORD;
/// A flag beside the PE: the entry is long, and has a second half. In a short one, the fields of
/// the second half count as zeros.
pub const IS_LONG: u32 = 0x8000_0000;
/// Every entry whose tag is a multiple of this is long. So a stale second half is overwritten
/// before its tag comes round again.
pub const LONG_LAPS: u8 = 128;
/// Words of payload in a slot.
pub const PAYLOAD_WORDS: usize = 4;
/// Bytes in a slot's bounce buffer, where a kernel puts data that is too long for the payload.
pub const BOUNCE_BYTES: usize = 512;
/// A cell is where the proxy delivers a kernel's get or fetch. The shared rings' cells come first.
pub const SHARED_CELLS: usize = 128;
/// The cells of each private ring.
pub const PRIVATE_CELLS: usize = 16;
/// Cells on one platform.
pub const CELL_COUNT: usize = SHARED_CELLS + PRIVATE_RINGS * PRIVATE_CELLS;
/// Bytes in one cell.
pub const CELL_BYTES: usize = 4096;

/// Words in the arguments of a kernel's collective.
pub const ARGUMENT_WORDS: usize = 4;

/// Where the kernel's side of a transfer is. The proxy cannot read a kernel's own memory.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Local {
    /// A put's bytes are the payload. Also for entries that have no local side.
    Inline = 0,
    /// A put's bytes are in the slot's bounce buffer.
    Bounce = 1,
    /// Either direction: space `local_index` of this PE, at offset `payload[0]`. The high
    /// half of `payload[3]` holds the high 32 bits of the length.
    Space = 2,
    /// A get or a fetching atomic delivers to cell `local_index`, which the kernel holds.
    Cell = 3,
}
from_byte!(Local: Inline, Bounce, Space, Cell);

/// One request from a kernel. An atomic's operand is `payload[0]`, its comparand `payload[1]`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub descriptor: Descriptor,
    pub pe: u32,
    /// A `Local`.
    pub local: u16,
    pub local_index: u16,
    pub payload: [u64; PAYLOAD_WORDS],
}

/// Half of a slot. Each word has its lap's tag in the low byte.
#[repr(C)]
#[derive(Debug)]
pub struct Half {
    pub words: [AtomicU64; 4],
}

/// One cache line, written by kernels. Ticket `t` uses slot `t % RING_SLOTS`. The first half has
/// the entry's descriptor, PE and first word of payload, and the second has the rest.
#[repr(C)]
#[derive(Debug)]
pub struct Slot {
    pub halves: [Half; 2],
}

/// The report of the first kernel that is given bad input.
#[repr(C)]
#[derive(Debug)]
pub struct Report {
    /// 1 once the rest is written. It is stored last, with release.
    pub stamp: AtomicU64,
    pub entry: UnsafeCell<Entry>,
    /// If members disagree in a collective: this PE's arguments, and the other member's.
    pub arguments: UnsafeCell<[[u64; ARGUMENT_WORDS]; 2]>,
}

/// One ring. The padding gives each side's words cache lines of their own.
#[repr(C)]
#[derive(Debug)]
pub struct Ring {
    /// Written by the proxy: tickets below this are issued in order, and their slots are free.
    pub consumed: AtomicU64,
    /// Written by the proxy: tickets below this have taken effect, and their results are delivered.
    pub completed: AtomicU64,
    /// Written by the proxy, for the hang monitor: the operations so far, less those that fetch one
    /// word and so may be polls.
    pub changes: AtomicU64,
    pub proxy_padding: [u64; 13],
    /// Written by kernels: it is set to 1 before the ring's first entry.
    pub in_use: AtomicU64,
    pub kernel_padding: [u64; 15],
    /// Written by kernels: `t / MARK_COUNT + 1` once ticket `t` is published, for a host's quiet.
    pub marks: [AtomicU64; MARK_WORDS],
    pub slots: [Slot; RING_SLOTS],
    pub bounce: [UnsafeCell<[u8; BOUNCE_BYTES]>; RING_SLOTS],
}

/// All that one platform's kernels share with the proxy. Allocate it zeroed and page-aligned.
#[repr(C)]
#[derive(Debug)]
pub struct Rings {
    pub rings: [Ring; RING_COUNT],
    /// Written by the proxy, and read by the kernel that holds the cell once its ticket completes.
    pub cells: [UnsafeCell<[u8; CELL_BYTES]>; CELL_COUNT],
    pub fault: Report,
    pub fault_padding: [u64; 16],
    /// Written by kernels on host threads, before they yield in a wait for a ring's `completed`:
    /// the position that they wait for, times `RING_COUNT`, plus the ring. It is only a hint.
    pub awaited: AtomicU64,
}

#[cfg(not(loom))]
const _: () = assert!(size_of::<Slot>() == 64 && size_of::<Ring>().is_multiple_of(128));

impl Ring {
    /// Whether every ticket below `ticket` has taken effect.
    #[inline]
    pub fn has_completed(&self, ticket: u64) -> bool {
        // Acquire pairs with the release in `Consumer::complete`.
        self.completed.load(Acquire) >= ticket
    }
}

impl Rings {
    /// The address of a cell's `CELL_BYTES`, if there is such a cell.
    #[inline]
    pub(crate) fn cell(&self, index: usize) -> Option<*mut u8> {
        Some(sync::contents(self.cells.get(index)?).cast_mut().cast())
    }

    /// A kernel's report of bad input, if there is one.
    #[inline]
    fn report(&self) -> Option<(Entry, [[u64; ARGUMENT_WORDS]; 2])> {
        let Report { stamp, entry, arguments } = &self.fault;
        // Acquire pairs with the release in the headers' `report`.
        let is_published = stamp.load(Acquire) != 0;
        // SAFETY: a report is written only once, before its stamp.
        is_published.then(|| unsafe { (*sync::contents(entry), *sync::contents(arguments)) })
    }

    /// The entry with which a kernel has reported bad input, if one has.
    #[inline]
    pub fn fault(&self) -> Option<Entry> {
        self.report().map(|(entry, _)| entry)
    }

    /// The arguments that go with the fault.
    pub fn fault_arguments(&self) -> Option<[[u64; ARGUMENT_WORDS]; 2]> {
        self.report().map(|(_, arguments)| arguments)
    }

    /// A count that grows with each operation that cannot be a poll.
    pub fn changes(&self) -> u64 {
        self.rings.iter().map(|ring| ring.changes.load(Relaxed)).sum()
    }

    /// How many entries the rings have completed between them.
    pub(crate) fn completed(&self) -> u64 {
        self.rings.iter().map(|ring| ring.completed.load(Relaxed)).sum()
    }
}

// SAFETY: the tags and the two counters hand each `UnsafeCell` from one side to the other.
unsafe impl Sync for Ring {}
// SAFETY: as for `Ring`; a cell belongs to the proxy from its entry's publishing until it
// completes.
unsafe impl Sync for Rings {}
