//! The clock that profiles and traces read, and the conversion of one PE's times to another's.

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// Nanoseconds on this machine's monotonic clock. Unlike an `Instant`, they can be sent.
#[inline]
pub fn now() -> u64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC)
        .map_or(0, |time| time.tv_sec() as u64 * 1_000_000_000 + time.tv_nsec() as u64)
}

/// Turns times on one clock into times on another. The default is for the same clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conversion {
    /// A time on the first clock.
    pub at: u64,
    /// How far the second clock is ahead then.
    pub offset: i64,
    /// How much the offset grows in each nanosecond.
    pub drift: f64,
    /// The most by which the offset was wrong when it was measured.
    pub error: u64,
}

impl Conversion {
    pub fn apply(self, time: u64) -> u64 {
        let drifted = self.drift * time.wrapping_sub(self.at) as i64 as f64;
        time.saturating_add_signed(self.offset + drifted as i64)
    }

    /// This conversion, followed by the `next`.
    #[must_use]
    pub fn then(self, next: Self) -> Self {
        if self == Self::default() {
            return next;
        }
        Self {
            at: self.at,
            offset: next.apply(self.apply(self.at)).wrapping_sub(self.at) as i64,
            drift: self.drift + next.drift + self.drift * next.drift,
            error: self.error + next.error,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_conversions_in_a_row_equal_their_combination() {
        let first = Conversion { at: 9 << 40, offset: -(5 << 40), drift: 2e-5, error: 3 };
        let second = Conversion { at: 3 << 40, offset: 7 << 40, drift: -1e-4, error: 4 };
        for pair in [[first, second], [Conversion::default(), second]] {
            let both = pair[0].then(pair[1]);
            for time in [8 << 40, 10 << 40] {
                assert!(both.apply(time).abs_diff(pair[1].apply(pair[0].apply(time))) < 4);
            }
        }
        assert_eq!(first.then(second).error, 7);
    }
}
