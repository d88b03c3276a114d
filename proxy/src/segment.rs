//! Spaces are registered for RMA in *segments*, each when it is first needed, because RDMA
//! providers pin what is registered.

use crate::descriptor::Place;

pub const SEGMENT_BYTES: u64 = 32 << 20;

/// The start of the segment that holds a place.
pub fn segment_of(place: Place) -> Place {
    Place { offset: place.offset - place.offset % SEGMENT_BYTES, ..place }
}

/// The bytes from a place to the end of its segment.
pub fn rest_of_segment(place: Place) -> usize {
    (SEGMENT_BYTES - place.offset % SEGMENT_BYTES) as usize
}
