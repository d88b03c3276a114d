//! Estimates whether the proxy has a core to itself.
//!
//! The CPU time of the PE's other threads shows how many cores they use. How long the proxy's
//! yields take while it polls shows whether anything at all wants its core. If so, it counts as
//! *preempted*.

use std::time::{Duration, Instant};

/// Linux adds up a running thread's time only at each tick, so a sample must span a few.
const SAMPLE: Duration = Duration::from_millis(10);
/// A yield that comes back sooner than this ran nothing else.
const EMPTY_YIELD: Duration = Duration::from_micros(2);
/// The same while the proxy takes turns with a kernel, which may only look at one word and yield
/// back. A mistake then costs only some yields.
const SHORTEST_KERNEL_TURN: Duration = Duration::from_micros(1);
/// A yield that takes this long ran a thread that computes.
const TIME_SLICE: Duration = Duration::from_micros(500);
/// The proxy also counts as preempted if short yields add up to a third of this span.
const SPAN: Duration = Duration::from_millis(2);
/// A preempted proxy blocks for a time, the *hold*, before it tries polling again. The hold doubles
/// whenever it is preempted again at once, since each try can cost a time slice.
const FIRST_HOLD: Duration = Duration::from_millis(2);
const LONGEST_HOLD: Duration = Duration::from_secs(1);

pub struct Load {
    pub busy_cores: f32,
    /// When the other threads' CPU time was last read, and what it was.
    sample: (Instant, Duration),
    /// When the span began, and how much of it yields have taken.
    span: (Instant, Duration),
    /// The time spent polling since the proxy was last preempted.
    polled: Duration,
    hold: Duration,
    held_until: Instant,
}

impl Load {
    pub fn new(now: Instant, cpu_time: Duration) -> Self {
        Self {
            busy_cores: 1.0,
            sample: (now, cpu_time),
            span: (now, Duration::ZERO),
            polled: Duration::MAX,
            hold: FIRST_HOLD,
            held_until: now,
        }
    }

    /// Updates `busy_cores` if that is due. `cpu_time` gives the other threads' total.
    pub fn sample(&mut self, now: Instant, cpu_time: impl FnOnce() -> Duration) {
        let (then, before) = self.sample;
        if now - then >= SAMPLE {
            self.sample = (now, cpu_time());
            self.busy_cores = self.sample.1.saturating_sub(before).div_duration_f32(now - then);
        }
    }

    pub fn is_preempted(&self, now: Instant) -> bool {
        now < self.held_until
    }

    /// Notes that the proxy polled for a time and then yielded, and was `away` until `now`. Returns
    /// whether it was alone on its core. While it `takes_turns` with a kernel, short yields
    /// are expected and are not held against the core.
    pub fn note_yield(
        &mut self,
        now: Instant,
        [polled, away]: [Duration; 2],
        takes_turns: bool,
    ) -> bool {
        let is_alone = away < if takes_turns { SHORTEST_KERNEL_TURN } else { EMPTY_YIELD };
        if now - self.span.0 > SPAN {
            self.span = (now, Duration::ZERO);
        }
        if !is_alone && !takes_turns {
            self.span.1 += away;
        }
        if away >= TIME_SLICE || self.span.1 > SPAN / 3 {
            let is_again = self.polled < FIRST_HOLD;
            self.hold = if is_again { (self.hold * 2).min(LONGEST_HOLD) } else { FIRST_HOLD };
            self.held_until = now + self.hold;
            (self.polled, self.span) = (Duration::ZERO, (now, Duration::ZERO));
        } else {
            self.polled = self.polled.saturating_add(polled + away);
        }
        is_alone
    }
}
