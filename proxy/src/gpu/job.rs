//! The jobs that wait in the GPU's queue, and their numbers.

use crate::atomic::Atomic;
use crate::buffer::{Dest, Mapped, Source};

/// A job's place in the queue, from 1. The default names no job, and so has always finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobNumber(pub(super) u64);

/// A job, or what is left of one. The two sides of a copy have the same length.
#[derive(Clone, Copy)]
pub enum Job {
    /// A copy from the host to the GPU. The source is `None` if the bytes are in `Queue::saved`.
    Store {
        dest: Dest,
        source: Option<Source>,
    },
    /// A copy from the GPU to the host. A peek is one for a wait, and does not count as progress.
    Load {
        dest: Dest,
        source: Source,
        is_peek: bool,
    },
    /// A copy with both sides on a GPU.
    Within {
        dest: Dest,
        source: Source,
    },
    Zero {
        dest: Dest,
    },
    /// An atomic on an aligned word of the GPU. `old` is on the host.
    Atomic {
        word: Mapped,
        atomic: Atomic,
        old: Option<Dest>,
    },
}

impl Job {
    pub fn is_peek(self) -> bool {
        matches!(self, Self::Load { is_peek: true, .. })
    }
}

/// The bytes that a store takes from the host.
#[derive(Clone, Copy)]
pub enum HostBytes<'a> {
    /// The caller's own memory, which other threads may be using.
    Lent(Source),
    Slice(&'a [u8]),
}

impl HostBytes<'_> {
    /// Fills `into` with the bytes from `offset` on.
    #[inline(always)]
    pub fn read(self, offset: usize, into: &mut [u8]) {
        match self {
            Self::Lent(source) => source.slice(offset, into.len()).read(into),
            Self::Slice(bytes) => into.copy_from_slice(&bytes[offset..][..into.len()]),
        }
    }

    /// Fills `dest`, on the host, with the first bytes.
    pub fn copy_to(self, dest: Dest) {
        match self {
            Self::Lent(source) => dest.copy_from(source.slice(0, dest.len())),
            Self::Slice(bytes) => dest.write(&bytes[..dest.len()]),
        }
    }
}
