//! The 16 bytes that describe an operation, in a ring's entry, in a message or in a mailbox.
//!
//! The device headers' `layout.hpp` is generated from this file.

use bytemuck::{Pod, Zeroable};

/// Names a space on every PE. The low byte is its index and the high byte its generation, so
/// that a late descriptor for a destroyed space cannot land in the next one at that index.
pub type SpaceId = u16;

/// Gives a byte-sized enum the checked conversion that untrusted descriptors need.
macro_rules! from_byte {
    ($name:ident: $($variant:ident),+) => {
        impl $name {
            pub fn from_byte(byte: u8) -> Option<Self> {
                [$(Self::$variant),+].into_iter().find(|known| *known as u8 == byte)
            }
        }
    };
}
pub(crate) use from_byte;

/// What a descriptor asks for.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Put = 1,
    Get = 2,
    /// An atomic whose old value nobody wants. A signal is one of these.
    Atomic = 3,
    FetchAtomic = 4,
    /// Rings only: orders what follows after what came before.
    Fence = 5,
    /// Wire only: a part of a two-sided transfer. `space` is its channel, and `offset` says how
    /// many of its bytes follow.
    Send = 6,
    /// Wire only: asks for the key of the segment at `offset`, to use RMA on it.
    Locate = 7,
    /// Wire only: the answer to the request whose number is in `offset`.
    Reply = 8,
    /// Rings only: a kernel asks for what only the host can do. See `ring::host_call`.
    HostCall = 9,
    /// Rings only: a get into a space, and then a signal on this PE. The signal applies `amo` with
    /// the operand `payload[1]`, at offset `payload[2]` of the space in the low half of
    /// `payload[3]`.
    GetSignal = 10,
}
from_byte!(Op: Put, Get, Atomic, FetchAtomic, Fence, Send, Locate, Reply, HostCall, GetSignal);

/// An atomic memory operation on a word of 4 or 8 bytes.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amo {
    Load = 0,
    Swap = 1,
    CompareSwap = 2,
    Add = 3,
    And = 4,
    Or = 5,
    Xor = 6,
}
from_byte!(Amo: Load, Swap, CompareSwap, Add, And, Or, Xor);

/// An operation and the symmetric bytes that it acts on. Every bit pattern is a valid value,
/// because descriptors come from kernels and from the network; readers check the fields.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Descriptor {
    /// An `Op`.
    pub op: u8,
    /// An `Amo`, for the two atomic operations.
    pub amo: u8,
    pub space: SpaceId,
    /// Bytes to move, or the width of an atomic's word.
    pub len: u32,
    pub offset: u64,
}

const _: () = assert!(size_of::<Descriptor>() == 16);

/// A symmetric address: the same object on every PE, wherever each has mapped it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub space: SpaceId,
    pub offset: u64,
}

impl Place {
    #[inline]
    #[must_use]
    pub fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as u64, ..self }
    }
}

impl Descriptor {
    #[inline]
    pub fn new(op: Op, place: Place, len: usize) -> Self {
        debug_assert!(u32::try_from(len).is_ok());
        Self { op: op as u8, amo: 0, space: place.space, len: len as u32, offset: place.offset }
    }

    #[inline]
    pub fn place(&self) -> Place {
        Place { space: self.space, offset: self.offset }
    }
}
