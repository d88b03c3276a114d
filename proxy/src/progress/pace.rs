//! How long a host thread's loop may keep the proxy asleep.
//!
//! Nothing tells the library that a loop has ended, so the proxy takes over only when its alarm
//! rings. Each delay here grows with the time that the loop has run. So once the loop has ended,
//! the engine lies undriven for no longer than the loop itself ran, or than the shortest delay.
//!
//! [`Pace`] times the doorbell's lease for a loop of calls that wait, and [`Burst`] the delay
//! before the proxy posts for a loop of calls that do not.

use std::mem;
use std::time::{Duration, Instant};

use super::policy::SHORTEST_TIMER;

/// The clock is read once in this many calls. Each reading is a *sample*.
pub const CALLS_PER_SAMPLE: u32 = 4;
/// A loop is tight if it spends at most this long between calls, where arrivals would have to wait.
const LONGEST_GAP: Duration = Duration::from_micros(40);
/// The same limit if the program may be waiting for the proxy in those gaps.
const LONGEST_SERVED_GAP: Duration = Duration::from_micros(5);
/// Calls that take longer than this gain nothing from a lease.
const SLOWEST_CALL: Duration = Duration::from_millis(1);
/// Under a lease the gaps are not measured, so a loop that slows down by this factor loses it.
const SLOWING: u32 = 3;
/// A lease is renewed for the loop's age divided by this, up to `LONGEST_DELAY`.
const LEASE_SHARE: u32 = 2;
/// Setting the alarm takes a few microseconds, which a shorter lease would not repay.
const SHORTEST_LEASE: Duration = Duration::from_micros(60);
const LONGEST_DELAY: Duration = Duration::from_millis(2);
/// A lease has saved more than it can cost once it has lasted for this many samples.
const SAMPLES_THAT_PAY: u32 = 4;
/// The limit of `Pace::patience`.
const MOST_PATIENCE: u32 = 32;
/// A burst has an operation at least this often.
const BURST_PERIOD: Duration = Duration::from_micros(2);

/// What has happened since the last sample.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    /// An arrival has woken the proxy.
    pub was_served: bool,
    /// A call has waited for another PE, as a barrier does.
    pub has_awaited_peer: bool,
}

/// Finds tight loops of calls that use the engine.
#[derive(Default)]
pub struct Pace {
    calls: Option<Loop>,
    /// The time between calls since the last sample.
    gaps: Duration,
    /// A loop gets its first lease once it has run for this many times the lease's length. The
    /// number starts at 0, and doubles when a loop stops soon after that, since the program may
    /// then be waiting for the proxy.
    patience: u32,
}

#[derive(Clone, Copy)]
struct Loop {
    began: Instant,
    sampled: Instant,
    /// The most that the next sample may come after the last.
    slowest: Duration,
    /// When the latest lease ends. It may be that of the loop before.
    leased_until: Instant,
    /// The samples since this loop's first lease, if it has had one.
    leased_samples: Option<u32>,
}

impl Pace {
    pub fn note_gap(&mut self, gap: Duration) {
        self.gaps += gap;
    }

    /// Takes a sample, after `CALLS_PER_SAMPLE` more calls. Returns a new lease, if one is due.
    pub fn lease(&mut self, now: Instant, sample: Sample) -> Option<Duration> {
        // A program that waits for its peers in the library seldom polls plain memory too. What the
        // proxy served then came from an early peer, and could have waited for the next call.
        let may_need_proxy = sample.was_served && !sample.has_awaited_peer;
        let longest_gap = if may_need_proxy { LONGEST_SERVED_GAP } else { LONGEST_GAP };
        let is_tight = mem::take(&mut self.gaps) <= longest_gap * CALLS_PER_SAMPLE;
        let goes_on = |calls: &&mut Loop| is_tight && now - calls.sampled <= calls.slowest;
        let Some(calls) = self.calls.as_mut().filter(goes_on) else {
            // The old loop's lease hides the new loop's gaps, so until it ends the old pace is the
            // only proof of tightness.
            let (slowest, leased_until) = match self.calls {
                Some(old) if old.leased_until > now => (old.slowest, old.leased_until),
                _ => (SLOWEST_CALL * CALLS_PER_SAMPLE, now),
            };
            self.end_loop();
            self.calls = Some(Loop {
                began: now,
                sampled: now,
                slowest,
                leased_until,
                leased_samples: None,
            });
            return None;
        };
        let (age, interval) = (now - calls.began, now - mem::replace(&mut calls.sampled, now));
        // A lease must outlast the next sample, with room to spare.
        let shortest = interval * 2 + SHORTEST_LEASE;
        let length = shortest.max((age / LEASE_SHARE).min(LONGEST_DELAY));
        match &mut calls.leased_samples {
            None if age < shortest * self.patience => return None,
            None => {
                calls.slowest = (interval * SLOWING).max(LONGEST_GAP * CALLS_PER_SAMPLE);
                (calls.leased_until, calls.leased_samples) = (now + shortest, Some(0));
                return Some(shortest);
            }
            Some(samples) => {
                *samples = samples.saturating_add(1);
                if calls.leased_until >= now + interval * 3 / 2 + SHORTEST_LEASE / 2 {
                    return None;
                }
                calls.leased_until = now + length;
            }
        }
        Some(length)
    }

    pub fn end_loop(&mut self) {
        if let Some(samples) = self.calls.take().and_then(|calls| calls.leased_samples) {
            let has_paid = samples >= SAMPLES_THAT_PAY;
            self.patience = if has_paid { 0 } else { (self.patience * 2).clamp(2, MOST_PATIENCE) };
        }
    }
}

/// Finds bursts of operations, which are packed into messages and do not drive the engine.
#[derive(Default)]
pub struct Burst(Option<Started>);

#[derive(Clone, Copy)]
struct Started {
    began: Instant,
    /// When a delay was last asked for, and the count of operations then.
    asked: (Instant, u64),
    delay: Duration,
}

impl Burst {
    /// How long the proxy should leave what has just been queued, so that more can join it.
    /// `operations` counts all that there have been.
    pub fn delay(&mut self, now: Instant, operations: u64) -> Duration {
        let goes_on = |&Started { asked: (then, before), delay, .. }: &Started| {
            let added = operations.saturating_sub(before).try_into().unwrap_or(u32::MAX);
            now - then <= (delay * 2 + LONGEST_GAP).min(BURST_PERIOD * added)
        };
        let began = self.0.filter(goes_on).map_or(now, |burst| burst.began);
        let delay = (now - began).clamp(SHORTEST_TIMER, LONGEST_DELAY);
        self.0 = Some(Started { began, asked: (now, operations), delay });
        delay
    }
}
