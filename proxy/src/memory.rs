//! What the engine asks of a PE's spaces.

use std::ptr::NonNull;

use crate::descriptor::Place;
use crate::request::Request;

/// Names work that a space has accepted and will finish later, as a GPU's copies do.
#[derive(Clone, Copy, Debug)]
pub struct Mark(pub u64);

pub trait Memory: Send + Sync {
    /// Whether `pe` is this PE or a neighbour, whose spaces `apply` can reach.
    fn is_near(&self, pe: u32) -> bool;

    /// Whether the range lies within a live space.
    fn contains(&self, place: Place, len: usize) -> bool;

    /// This PE's mapping of a space from `place` on, allocated or not, if the CPU can touch it.
    fn mapping(&self, place: Place) -> Option<NonNull<[u8]>>;

    /// Carries out a request on a near PE. A put's source is read before this returns; all else
    /// may happen later, in which case the mark says when.
    ///
    /// # Safety
    /// `pe` is near, `contains` accepts the range, an atomic is aligned, and the action's
    /// pointer stays valid until the request has finished.
    unsafe fn apply(&self, pe: u32, request: &Request) -> Option<Mark>;

    fn has_finished(&self, mark: Mark) -> bool;
}

/// The one request that a ring or a stream may have unfinished. What follows waits for it, so
/// signals and acknowledgements cannot overtake their data.
#[derive(Default)]
pub(crate) struct Unfinished(pub Option<Mark>);

impl Unfinished {
    #[inline]
    pub fn blocks(&mut self, memory: &dyn Memory) -> bool {
        self.0.take_if(|mark| memory.has_finished(*mark));
        self.0.is_some()
    }
}
