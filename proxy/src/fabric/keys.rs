//! The keys to a peer's segment, and how an `Op::Locate` brings them.
//!
//! Its reply is a word with the registered length and whether writes may be offloaded, and then a
//! `Region` for each rail.

use std::collections::HashMap;

use bytemuck::{bytes_of, pod_read_unaligned};

use crate::buffer::{Dest, Side};
use crate::descriptor::Place;
use crate::provider::Region;
use crate::segment::SEGMENT_BYTES;

const WORD: usize = size_of::<u64>();
const OFFLOADS: [Option<Side>; 3] = [None, Some(Side::Host), Some(Side::Gpu)];

/// In the `amo` of an `Op::Locate`: it is only for small puts, so the target may decline.
pub const OPTIONAL: u8 = 1;

/// By PE and segment. An entry is `None` while its owner is being asked.
pub type KnownKeys = HashMap<(u32, Place), Option<Keys>>;

pub struct Keys {
    /// The segment's side, if it shows writes in order with no help from its PE's threads.
    pub offload: Option<Side>,
    /// The bytes of the segment that RMA reaches. A space may since have grown beyond them.
    pub len: usize,
    /// By rail.
    pub regions: Vec<Region>,
}

impl Keys {
    pub fn bytes(rails: usize) -> usize {
        WORD + rails * size_of::<Region>()
    }

    /// The answer to an optional question, for a segment that is not worth pinning.
    pub fn declined(rails: usize) -> Self {
        Self { offload: Some(Side::Host), len: 0, regions: vec![Region::default(); rails] }
    }

    pub fn is_declined(&self) -> bool {
        self.len == 0 && self.offload.is_some()
    }

    /// How many bytes RMA reaches from a place in the segment.
    pub fn room(&self, place: Place) -> usize {
        self.len.saturating_sub((place.offset % SEGMENT_BYTES) as usize)
    }

    /// How a rail names a place in the segment.
    pub fn remote(&self, rail: usize, place: Place) -> Region {
        let Region { key, address } = self.regions[rail];
        Region { key, address: address.wrapping_add(place.offset % SEGMENT_BYTES) }
    }

    /// `reply` has the size that `bytes` gives.
    pub fn write(&self, reply: Dest) {
        let offload = OFFLOADS.iter().position(|side| *side == self.offload).unwrap_or(0);
        reply.slice(0, WORD).write(bytes_of(&[self.len as u32, offload as u32]));
        reply.skip(WORD).write(bytemuck::cast_slice(&self.regions));
    }

    pub fn read(reply: &[u8]) -> Self {
        let (word, regions) = reply.split_at(WORD);
        let [len, offload] = pod_read_unaligned::<[u32; 2]>(word).map(|half| half as usize);
        Self {
            offload: *OFFLOADS.get(offload).unwrap_or(&None),
            len,
            regions: regions.chunks_exact(size_of::<Region>()).map(pod_read_unaligned).collect(),
        }
    }
}
