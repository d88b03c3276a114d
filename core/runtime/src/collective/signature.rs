//! What a PE says that it is doing in a collective, so that disagreement is caught.
//!
//! Signatures are compared bit for bit. Each has a *tag* of 16 bits, which travels in an exchange's
//! stamp or an active set's token, and some words of *arguments*. A barrier has none, and an
//! exchange that carries data has room for one. A call that must also compare addresses or strides
//! has `ARGUMENTS`.

use std::fmt;

use symheap_base::Error;
use symheap_memory::{Spaces, Symmetric};
use symheap_proxy::{MAX_PES, Side};

use super::operation::Operation;
use crate::envelope::{ARGUMENTS, Envelope};
use crate::strided::Strided;
use crate::triplet::Triplet;

/// The collectives, as mismatch reports name them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Barrier,
    Finalize,
    Allocate,
    Free,
    Reallocate,
    Split,
    Destroy,
    Broadcast,
    Collect,
    Fcollect,
    Alltoall,
    Reduce,
    Scan,
    GpuHeap,
    CreateSpace,
    DestroySpace,
}

const KINDS: [(Kind, &str); 1 << KIND_BITS] = [
    (Kind::Barrier, "a barrier or sync"),
    (Kind::Finalize, "shmem_finalize"),
    (Kind::Allocate, "an allocation"),
    (Kind::Free, "a free"),
    (Kind::Reallocate, "a realloc"),
    (Kind::Split, "a team split"),
    (Kind::Destroy, "shmem_team_destroy"),
    (Kind::Broadcast, "a broadcast"),
    (Kind::Collect, "a collect"),
    (Kind::Fcollect, "an fcollect"),
    (Kind::Alltoall, "an alltoall"),
    (Kind::Reduce, "a reduction"),
    (Kind::Scan, "a scan"),
    (Kind::GpuHeap, "a call on the GPU heap"),
    (Kind::CreateSpace, "the creation of a space"),
    (Kind::DestroySpace, "shmemx_space_destroy"),
];

/// From the low end, a tag is a kind, a detail, and these two flags.
const KIND_BITS: u32 = 4;
const DETAIL_BITS: u32 = 10;
const HAS_FIRST: u16 = 1 << (KIND_BITS + DETAIL_BITS);
const HAS_ALL: u16 = HAS_FIRST << 1;

/// The first argument is a size, unless the kind has a constructor of its own.
const DEST: usize = 1;
const SOURCE: usize = 2;
/// An alltoall's source is local, so its element's width takes that place.
const WIDTH: usize = SOURCE;
const STRIDES: usize = 3;
/// A broadcast's root is in the high half of the first word, and the size's high half is here.
const HIGH_SIZE: usize = 3;

/// In the detail of a heap's call, above the alignment's logarithm.
const ON_GPU: usize = 1 << 6;
/// In the detail of a scan, above the operation's code.
const EXCLUSIVE: usize = 1 << Operation::CODE_BITS;
/// The detail of an exchange that a binding makes ahead of a call of that kind.
const AHEAD: usize = (1 << DETAIL_BITS) - 1;
/// The details of a split.
const IN_ROWS: usize = 1;
const REFUSED: usize = 2;
/// The bits for each of a triplet's three numbers, the sign included.
const FIELD_BITS: u32 = u64::BITS / 3;
/// An array is its space's id, above its offset.
const OFFSET_BITS: u32 = 48;

const _: () = assert!(MAX_PES < 1 << (FIELD_BITS - 1) && EXCLUSIVE < 1 << DETAIL_BITS);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature {
    pub(super) tag: u16,
    /// Those past `count` are zeros.
    pub(super) arguments: [u64; ARGUMENTS],
}

fn array(at: Symmetric) -> u64 {
    u64::from(at.place().space) << OFFSET_BITS | at.place().offset
}

impl Signature {
    pub(super) const BARRIER: Self = Self::new(Kind::Barrier, 0);

    #[inline]
    pub const fn new(kind: Kind, size: usize) -> Self {
        let tag = kind as u16 | if size == 0 { 0 } else { HAS_FIRST };
        Self { tag, arguments: [size as u64, 0, 0, 0, 0] }
    }

    #[inline]
    const fn with(self, detail: usize) -> Self {
        debug_assert!(detail < 1 << DETAIL_BITS);
        Self { tag: self.tag | (detail as u16) << KIND_BITS, ..self }
    }

    /// Only for exchanges with no payload, whose place these arguments take.
    #[inline]
    fn with_argument(mut self, index: usize, value: u64) -> Self {
        self.tag |= HAS_ALL;
        self.arguments[index] = value;
        self
    }

    /// For an algorithm that reaches the others' `dest` at this PE's offset.
    #[inline]
    pub(super) fn with_dest(self, dest: Symmetric) -> Self {
        self.with_argument(DEST, array(dest))
    }

    /// For an algorithm that reaches the others' `source` at this PE's offset.
    #[inline]
    pub(super) fn with_source(self, source: Symmetric) -> Self {
        self.with_argument(SOURCE, array(source))
    }

    pub(super) fn ahead_of(kind: Kind, size: usize) -> Self {
        Self::new(kind, size).with(AHEAD)
    }

    pub fn of_heap(kind: Kind, size: usize, alignment: usize, side: Side) -> Self {
        let on_gpu = if side == Side::Gpu { ON_GPU } else { 0 };
        Self::new(kind, size).with(alignment.ilog2() as usize | on_gpu)
    }

    #[inline]
    pub(super) fn of_reduction(len: usize, operation: Operation) -> Self {
        Self::new(Kind::Reduce, len).with(operation.code())
    }

    pub(super) fn of_scan(len: usize, operation: Operation, is_exclusive: bool) -> Self {
        Self::new(Kind::Scan, len).with(operation.code() | if is_exclusive { EXCLUSIVE } else { 0 })
    }

    #[inline]
    pub(super) fn of_broadcast(len: usize, root: u32) -> Self {
        let low = Self::new(Kind::Broadcast, (root as usize) << 32 | len as u32 as usize);
        if len >> 32 == 0 { low } else { low.with_argument(HIGH_SIZE, len as u64 >> 32) }
    }

    /// A collect's sizes may differ between members, so its one argument is the destination.
    pub(super) fn of_collect(dest: Option<Symmetric>) -> Self {
        Self::new(Kind::Collect, dest.map_or(0, array) as usize)
    }

    /// `len` is the bytes in a piece. Without gaps, the width of an element makes no difference.
    pub(super) fn of_alltoall(len: usize, shape: Strided) -> Self {
        let (plain, strides) =
            (Self::new(Kind::Alltoall, len), [shape.symmetric_stride, shape.local_stride]);
        if len == 0 || strides == [shape.block as isize; 2] {
            return plain;
        }
        plain
            .with_argument(WIDTH, shape.block as u64)
            .with_argument(STRIDES, strides[0] as u64)
            .with_argument(STRIDES + 1, strides[1] as u64)
    }

    /// The triplet fits its parent. With a size of 1 the stride makes no difference.
    pub fn of_split(Triplet { start, stride, size }: Triplet) -> Self {
        let stride = if size == 1 { 1 } else { stride };
        let fields = (stride as usize) << FIELD_BITS | size as usize;
        Self::new(Kind::Split, fields << FIELD_BITS | start as usize)
    }

    pub fn of_split_in_rows(width: i32) -> Self {
        Self::new(Kind::Split, width as usize).with(IN_ROWS)
    }

    pub fn of_refused_split() -> Self {
        Self::new(Kind::Split, 0).with(REFUSED)
    }

    /// How many words of arguments go with a tag.
    #[inline]
    pub(super) fn count(tag: u16) -> usize {
        if tag & HAS_ALL != 0 { ARGUMENTS } else { usize::from(tag & HAS_FIRST != 0) }
    }

    /// Whether another member with the same tag has the same arguments, which it gives by index.
    #[inline]
    pub(super) fn has_arguments(&self, argument: impl Fn(usize) -> u64) -> bool {
        let is_same = |index| argument(index) == self.arguments[index];
        self.tag < HAS_FIRST || is_same(0) && (self.tag < HAS_ALL || (1..ARGUMENTS).all(is_same))
    }

    /// Another member's signature, from its tag and its arguments by index.
    pub(super) fn received(tag: u16, argument: impl Fn(usize) -> u64) -> Self {
        let read = |index| if index < Self::count(tag) { argument(index) } else { 0 };
        Self { tag, arguments: std::array::from_fn(read) }
    }

    #[inline]
    pub(super) fn of_envelope(envelope: &Envelope) -> Self {
        Self { tag: envelope.tag(), arguments: envelope.arguments }
    }

    /// The name of a tag's kind, for when its arguments are not known.
    pub(super) fn noun(tag: u16) -> &'static str {
        KINDS[usize::from(tag) % KINDS.len()].1
    }

    pub(super) fn kind(self) -> Kind {
        KINDS[usize::from(self.tag) % KINDS.len()].0
    }

    fn arrays(self) -> [u64; 2] {
        let Self { arguments, .. } = self;
        if self.kind() == Kind::Collect {
            [arguments[0], 0]
        } else {
            [arguments[DEST], arguments[SOURCE]]
        }
    }

    #[cold]
    pub(super) fn mismatch(self, spaces: &Spaces, pe: u32, theirs: Self) -> Error {
        let [ours, theirs] = self.contrast(spaces, theirs);
        Error::Mismatch { ours, pe, theirs }
    }

    /// This call and another in words, which show how they differ.
    pub(super) fn contrast(self, spaces: &Spaces, theirs: Self) -> [String; 2] {
        contrast(spaces, [self, theirs].map(|side| (side.to_string(), side.arrays())))
    }
}

/// The error for this PE's call and that of `pe`: each in words, with its `dest` and `source`
/// as a signature has them. Those are named only if nothing else differs.
pub fn mismatch(spaces: &Spaces, pe: u32, sides: [(String, [u64; 2]); 2]) -> Error {
    let [ours, theirs] = contrast(spaces, sides);
    Error::Mismatch { ours, pe, theirs }
}

fn contrast(spaces: &Spaces, sides: [(String, [u64; 2]); 2]) -> [String; 2] {
    let [(our_call, our_arrays), (their_call, their_arrays)] = &sides;
    let differing = (0..2).find(|i| our_call == their_call && our_arrays[*i] != their_arrays[*i]);
    sides.map(|(call, arrays)| {
        let Some(differing) = differing else { return call };
        let (name, offset) =
            (["dest", "source"][differing], arrays[differing] % (1 << OFFSET_BITS));
        let space = spaces.name_of((arrays[differing] >> OFFSET_BITS) as u16);
        format!("{call} with its {name} at byte {offset} of {space}")
    })
}

impl fmt::Display for Signature {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (noun, size) = (Self::noun(self.tag), self.arguments[0]);
        let detail = usize::from(self.tag >> KIND_BITS) % (1 << DETAIL_BITS);
        let (alignment, heap) =
            (detail % ON_GPU, if detail & ON_GPU != 0 { " on the GPU" } else { "" });
        match self.kind() {
            _ if detail == AHEAD && size == 0 => out.write_str(noun),
            _ if detail == AHEAD => write!(out, "{noun} of {size} bytes"),
            Kind::Barrier | Kind::Finalize | Kind::Destroy | Kind::DestroySpace | Kind::Collect => {
                out.write_str(noun)
            }
            Kind::Allocate | Kind::CreateSpace if alignment == 0 => {
                write!(out, "{noun} of {size} bytes{heap}")
            }
            Kind::Allocate | Kind::CreateSpace => {
                write!(out, "{noun} of {size} bytes aligned to 2^{alignment}{heap}")
            }
            Kind::Free | Kind::Reallocate => {
                write!(out, "{noun} of the block at offset {size:#x}{heap}")
            }
            Kind::GpuHeap if size == 0 => write!(out, "its first attach or allocation on a GPU"),
            Kind::GpuHeap if size == 1 => {
                write!(out, "an init or a barrier that would bind a GPU")
            }
            Kind::GpuHeap => write!(out, "an allocation that grows the GPU heap to {size} bytes"),
            Kind::Split if detail == REFUSED => write!(out, "{noun} whose arguments make no team"),
            Kind::Split if detail == IN_ROWS => write!(out, "a 2-D team split with xrange {size}"),
            Kind::Split => {
                let (start, stride) = (size % (1 << FIELD_BITS), size as i64 >> (2 * FIELD_BITS));
                let size = (size >> FIELD_BITS) % (1 << FIELD_BITS);
                write!(out, "{noun} with start {start}, stride {stride} and size {size}")
            }
            Kind::Broadcast => {
                let len = self.arguments[HIGH_SIZE] << 32 | u64::from(size as u32);
                write!(out, "{noun} of {len} bytes from root {}", size >> 32)
            }
            Kind::Alltoall if self.arguments[WIDTH] != 0 => {
                let width = self.arguments[WIDTH];
                let [dst, sst] = [0, 1].map(|i| self.arguments[STRIDES + i] as i64 / width as i64);
                write!(out, "{noun} of {size} bytes ({width}-byte elements, dst {dst}, sst {sst})")
            }
            Kind::Alltoall | Kind::Fcollect => write!(out, "{noun} of {size} bytes"),
            Kind::Reduce => write!(out, "{noun} of {size} bytes ({})", Operation::describe(detail)),
            Kind::Scan => {
                let prefix = if detail & EXCLUSIVE == 0 { "inclusive" } else { "exclusive" };
                write!(out, "an {prefix} scan of {size} bytes ({})", Operation::describe(detail))
            }
        }
    }
}
