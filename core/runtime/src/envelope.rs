//! The *envelope* at the start of each send between members, which says what call it belongs to.
//! The call is named by its exchange's number, and by the parts of its `collective::Signature`.

use bytemuck::{Pod, Zeroable, bytes_of_mut};
use symheap_proxy::Received;

/// The most words of arguments in a signature.
pub const ARGUMENTS: usize = 5;

/// What a send is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// It brings data, or says that the puts before it have.
    Data,
    /// Its sender's `dest` may be written.
    Ready,
    /// Its sender has waited long for the receiver. Members that disagree may each wait for the
    /// other, so this gives them a signature to compare.
    Probe,
}

const PURPOSE_BITS: u32 = 2;

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Envelope {
    /// From the low end: the signature's tag, the purpose, and the exchange's number.
    head: u64,
    pub arguments: [u64; ARGUMENTS],
}

// The data that follows is aligned for any element.
const _: () = assert!(size_of::<Envelope>().is_multiple_of(16));

impl Envelope {
    #[inline]
    pub fn new(number: u64, purpose: Purpose, tag: u16, arguments: [u64; ARGUMENTS]) -> Self {
        let head = (number << PURPOSE_BITS | purpose as u64) << u16::BITS | u64::from(tag);
        Self { head, arguments }
    }

    /// A send that is too short for one reads as a mismatch, which names its sender.
    #[inline]
    pub fn of(received: &Received) -> Self {
        let mut envelope = Self::default();
        if let Some(start) = received.bytes().get(..size_of::<Self>()) {
            bytes_of_mut(&mut envelope).copy_from_slice(start);
        }
        envelope
    }

    #[inline]
    pub fn number(&self) -> u64 {
        self.head >> (u16::BITS + PURPOSE_BITS)
    }

    #[inline]
    pub fn is_for(&self, purpose: Purpose) -> bool {
        (self.head >> u16::BITS) % (1 << PURPOSE_BITS) == purpose as u64
    }

    #[inline]
    pub fn tag(&self) -> u16 {
        self.head as u16
    }
}
