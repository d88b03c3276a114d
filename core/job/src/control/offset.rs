//! Estimates how far the parent's clock is from this PE's, for a trace.
//!
//! The parent reads its clock between a ping and its reply, so the quickest round trip of a burst
//! gives the offset to within half of that trip. Later bursts give the drift. Times are passed in.

use symheap_base::clock::Conversion;

/// The pings in a burst.
const BURST: u32 = 16;
/// The nanoseconds between bursts.
const INTERVAL: u64 = 2_000_000_000;

#[derive(Default)]
pub struct Offset {
    /// The best samples of the first burst, of the latest whole one, and of the one under way.
    first: Option<Conversion>,
    latest: Option<Conversion>,
    current: Option<Conversion>,
    replies: u32,
    /// When the next ping is due.
    due: u64,
    /// Whether any reply has shown that the two clocks are not one.
    differs: bool,
}

impl Offset {
    /// Whether to send a ping now. No other is due until that one's reply.
    pub fn take_ping(&mut self, now: u64) -> bool {
        let is_due = now >= self.due;
        if is_due {
            self.due = u64::MAX;
        }
        is_due
    }

    /// Takes in the parent's time, which it read between this PE's `sent` and `received`.
    pub fn note_reply(&mut self, sent: u64, theirs: u64, received: u64) {
        self.differs |= !(sent..=received).contains(&theirs);
        let (at, error) = (sent.midpoint(received), (received - sent) / 2);
        if self.current.is_none_or(|best| error < best.error) {
            let offset = theirs.wrapping_sub(at) as i64;
            self.current = Some(Conversion { at, offset, drift: 0.0, error });
        }
        self.replies += 1;
        self.due = received;
        if self.replies.is_multiple_of(BURST) {
            self.latest = self.current.take();
            self.first = self.first.or(self.latest);
            self.due = if self.differs { received + INTERVAL } else { u64::MAX };
        }
    }

    /// From this PE's clock to its parent's.
    pub fn conversion(&self) -> Conversion {
        match self.first.zip(self.latest) {
            _ if !self.differs => Conversion::default(),
            None => self.current.unwrap_or_default(),
            Some((first, last))
                if first.offset.abs_diff(last.offset) > first.error + last.error =>
            {
                let drift = (last.offset - first.offset) as f64 / (last.at - first.at) as f64;
                Conversion { drift, error: first.error.max(last.error), ..first }
            }
            // The samples' errors explain their difference, so it says nothing of a drift.
            Some((first, last)) => std::cmp::min_by_key(first, last, |sample| sample.error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 1 << 50;

    /// Pings a parent for ten seconds. One ping in five is quick, and the others are slow one way.
    fn estimate(parent: impl Fn(u64) -> u64) -> (Conversion, u32) {
        let mut offset = Offset::default();
        for now in (START..START + 10_000_000_000).step_by(10_000_000) {
            if offset.take_ping(now) {
                let arrival = now + if offset.replies % 5 == 3 { 10_000 } else { 3_000_000 };
                offset.note_reply(now, parent(arrival), arrival + 12_000);
            }
        }
        (offset.conversion(), offset.replies)
    }

    #[test]
    fn a_shared_clock_is_not_converted_and_is_measured_once() {
        assert_eq!(estimate(|time| time), (Conversion::default(), BURST));
    }

    #[test]
    fn an_offset_and_a_drift_are_found_despite_slow_replies() {
        for per_million in [0, 50] {
            let parent = |time| time - (1 << 45) + (time - START) * per_million / 1_000_000;
            let (conversion, _) = estimate(parent);
            assert_eq!(conversion.error, 11_000);
            for time in [START, START + 10_000_000_000] {
                assert!(conversion.apply(time).abs_diff(parent(time)) <= conversion.error);
            }
        }
    }
}
