//! The lanes' numbers, and what each is for.

use std::ops::Range;

use crate::ring::{PRIVATE_RINGS, SHARED_RINGS};

/// Names a lane, by any number below `MAX_LANES`. Several contexts may share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaneId(pub u16);

impl LaneId {
    /// The default context's lane, which the shared rings feed too.
    pub const DEFAULT: Self = Self(0);
    /// The lane of the host's collectives, so that a program's quiet does not wait for them.
    pub const COLLECTIVES: Self = Self(1);
    /// The lanes that the private rings feed, one each.
    pub const PRIVATE: Range<usize> = 2..2 + PRIVATE_RINGS;
    /// The engine's own lane for memory that cannot be registered. Those above it are for contexts.
    pub const STAGING: Self = Self(Self::PRIVATE.end as u16);

    /// Whether its messages get an acknowledgement of their own only on request.
    #[inline]
    pub(super) fn is_lazy(self) -> bool {
        self == Self::COLLECTIVES
    }

    pub(crate) fn of_ring(ring: usize) -> Self {
        let private = ring.checked_sub(SHARED_RINGS);
        private.map_or(Self::DEFAULT, |index| Self((Self::PRIVATE.start + index) as u16))
    }

    /// The rings that kernels use for this lane's contexts.
    #[inline]
    pub fn rings(self) -> Range<usize> {
        match usize::from(self.0).wrapping_sub(Self::PRIVATE.start) {
            index @ ..PRIVATE_RINGS => SHARED_RINGS + index..SHARED_RINGS + index + 1,
            _ => 0..SHARED_RINGS,
        }
    }
}
