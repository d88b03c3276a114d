//! How the engine finds symmetric memory. `Spaces`, in `core/memory/`, implements [`Memory`].

use crate::buffer::Mapped;
use crate::descriptor::{Place, SpaceId};

pub trait Memory: Send + Sync {
    /// Whether `pe` is this PE or a neighbour, whose spaces are mapped here.
    fn is_near(&self, pe: u32) -> bool;

    /// The `len` bytes at `place` on a near PE, if they lie within a live space.
    fn find(&self, pe: u32, place: Place, len: usize) -> Option<Mapped>;

    /// The bytes of a space that `find` accepts on this PE, or 0 if it is not live.
    fn size(&self, space: SpaceId) -> usize;

    /// Whether the space is live here, and `pe` has a copy of it.
    fn is_member(&self, pe: u32, space: SpaceId) -> bool;

    /// This PE's mapping of a space from `place` to its end, allocated or not. The engine registers
    /// it for RMA, which lasts until `Engine::withdraw`, `Engine::forget` or the engine's drop.
    fn mapping(&self, place: Place) -> Option<Mapped>;

    /// Where an address lies in this PE's `mapping` of a space. Without an answer, a transfer's
    /// local memory does not share its segment's registration.
    fn place_of(&self, _address: usize) -> Option<Place> {
        None
    }
}
