//! How long the proxy keeps a core that it shares with a kernel on a host thread.
//!
//! A kernel that waits for its entries can do nothing until they complete, so a yield to it only
//! delays the proxy's next pass. But the core may also be shared with the very PE that must answer.

use std::time::{Duration, Instant};

/// The proxy waits this long for an answer, which is a few round trips over TCP.
const LONGEST_TURN: Duration = Duration::from_micros(40);
/// After a wait in vain it makes no other for this long, so that such waits cost little in all.
const PAUSE: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Turns {
    paused_until: Option<Instant>,
}

impl Turns {
    /// Until when the proxy may keep the core while a kernel waits for it, if at all.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        self.paused_until.is_none_or(|end| now >= end).then(|| now + LONGEST_TURN)
    }

    /// Notes that a deadline has passed with no answer.
    pub fn note_miss(&mut self, now: Instant) {
        self.paused_until = Some(now + PAUSE);
    }
}
