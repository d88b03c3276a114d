//! What a PE says that it is doing in a collective, so that disagreement is caught.

use std::fmt;

use symheap_proxy::Side;

use super::Operation;
use super::split::Triplet;

/// The collectives, as mismatch reports name them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Barrier,
    Finalize,
    Allocate,
    Free,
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

const KINDS: [Kind; 15] = {
    use Kind::*;
    [
        Barrier,
        Finalize,
        Allocate,
        Free,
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
    ]
};

const KIND_BITS: u32 = 4;
const DETAIL_BITS: u32 = 18;
/// For each of a split's stride and size, which share the place of a size.
const FIELD_BITS: u32 = (u64::BITS - KIND_BITS - DETAIL_BITS) / 2;
/// In the detail of a heap's call, above the alignment's logarithm.
const ON_GPU: u64 = 1 << 8;

/// A kind, a detail such as the root, and the low bits of a size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature(pub(super) u64);

impl Signature {
    #[inline]
    pub const fn new(kind: Kind, size: usize) -> Self {
        Self((size as u64) << (KIND_BITS + DETAIL_BITS) | kind as u64)
    }

    #[inline]
    #[must_use]
    pub const fn with(self, detail: usize) -> Self {
        Self(self.0 | (detail as u64 % (1 << DETAIL_BITS)) << KIND_BITS)
    }

    pub fn of_heap(kind: Kind, size: usize, alignment: usize, side: Side) -> Self {
        let on_gpu = if side == Side::Gpu { ON_GPU } else { 0 };
        Self::new(kind, size).with(alignment.ilog2() as usize | on_gpu as usize)
    }

    /// A 2-D split has no size, and its width as the detail.
    pub(super) fn of_split(Triplet { start, stride, size }: Triplet) -> Self {
        Self::new(Kind::Split, (stride as usize) << FIELD_BITS | size as usize).with(start as usize)
    }

    /// The part that fits in a stamp.
    #[inline]
    pub(super) fn hash(self) -> u16 {
        (self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as u16
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (size, detail) =
            (self.0 >> (KIND_BITS + DETAIL_BITS), (self.0 >> KIND_BITS) % (1 << DETAIL_BITS));
        let (alignment, heap) =
            (detail % ON_GPU, if detail & ON_GPU != 0 { " on the GPU" } else { "" });
        match KINDS.get(self.0 as usize % (1 << KIND_BITS)) {
            Some(Kind::Barrier) => write!(out, "a barrier or sync"),
            Some(Kind::Finalize) => write!(out, "shmem_finalize"),
            Some(Kind::Allocate) if alignment == 0 => {
                write!(out, "an allocation of {size} bytes{heap}")
            }
            Some(Kind::Allocate) => {
                write!(out, "an allocation of {size} bytes aligned to 2^{alignment}{heap}")
            }
            Some(Kind::Free) => {
                write!(out, "a free or realloc of the block at offset {size:#x}{heap}")
            }
            Some(Kind::GpuHeap) if size == 0 => {
                write!(out, "its first attach or allocation on a GPU")
            }
            Some(Kind::GpuHeap) if size == 1 => {
                write!(out, "an init or a barrier of NVSHMEM's, with no GPU bound yet")
            }
            Some(Kind::GpuHeap) => {
                write!(out, "an allocation that grows the GPU heap to {size} bytes")
            }
            Some(Kind::CreateSpace) => write!(out, "the creation of a space of {size} bytes{heap}"),
            Some(Kind::DestroySpace) => write!(out, "shmemx_space_destroy"),
            Some(Kind::Split) if size == 0 => write!(out, "a 2-D team split with xrange {detail}"),
            Some(Kind::Split) => {
                let (stride, size) =
                    (self.0 as i64 >> (u64::BITS - FIELD_BITS), size % (1 << FIELD_BITS));
                write!(out, "a team split with start {detail}, stride {stride} and size {size}")
            }
            Some(Kind::Destroy) => write!(out, "shmem_team_destroy"),
            Some(Kind::Broadcast) => write!(out, "a broadcast of {size} bytes from root {detail}"),
            Some(Kind::Collect) => write!(out, "a collect"),
            Some(Kind::Fcollect) => write!(out, "an fcollect of {size} bytes"),
            Some(Kind::Alltoall) => write!(out, "an alltoall of {size} bytes"),
            Some(Kind::Reduce) => {
                write!(out, "a reduction of {size} bytes ({})", Operation::describe(detail))
            }
            Some(Kind::Scan) => {
                let prefix = if detail >> 12 == 0 { "inclusive" } else { "exclusive" };
                write!(out, "an {prefix} scan of {size} bytes ({})", Operation::describe(detail))
            }
            None => write!(out, "an unknown collective"),
        }
    }
}
