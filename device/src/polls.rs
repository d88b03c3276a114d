//! Finds, for the hang monitor, the kernels that do nothing but poll in a loop of their own. It
//! reads the samples that the headers' `polls.hpp` logs.
//!
//! A word is reported as one that a kernel waits for once its value has stayed the same for a
//! while, it is still being polled, and the platform's kernels have done nothing else in that time.

use std::collections::{BTreeMap, BTreeSet};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

use symheap_base::{Need, Polled, Word};
use symheap_runtime::KernelWait;

use crate::names;
use crate::state::{POLL_COUNT, Poll, PollLog};

/// A word that has not been polled for this long, or for `PAUSES` times its longest pause, is no
/// longer awaited. It is first reported after the same delay, so that its wait never seems longer
/// than the polling was.
const PATIENCE: Duration = Duration::from_secs(1);
const PAUSES: u32 = 3;
/// How long a word stays the same before the kernels are asked whether they do anything else.
const SUSPICIOUS: Duration = Duration::from_millis(150);
/// Kernels that fetch from more addresses than this are reading data, not polling.
const MOST_FETCHED: usize = 32;
/// The most words that are tracked, and that are reported.
const MOST_WORDS: usize = 4096;
const MOST_REPORTED: usize = 32;

/// The host's copy of a `Poll`, which describes the fields.
#[derive(Clone, Copy)]
struct Sample {
    routine: u8,
    compare: u8,
    width: u8,
    is_signed: u8,
    pe: u32,
    address: u64,
    value: u64,
    count: u64,
    seen: u64,
}

impl Sample {
    /// A kernel may be overwriting the poll. `Polls::take` throws away any copy that may be torn.
    fn read(poll: &Poll) -> Self {
        Self {
            routine: poll.routine.load(Relaxed),
            compare: poll.compare.load(Relaxed),
            width: poll.width.load(Relaxed),
            is_signed: poll.is_signed.load(Relaxed),
            pe: poll.pe.load(Relaxed),
            address: poll.address.load(Relaxed),
            value: poll.value.load(Relaxed),
            count: poll.count.load(Relaxed),
            seen: poll.seen.load(Relaxed),
        }
    }
}

/// One word's polls since the kernels last made progress.
struct Streak {
    id: u32,
    poll: Sample,
    first: Instant,
    last: Instant,
    /// The longest recent gap between its samples. It decays with each shorter one.
    longest_pause: Duration,
    is_reported: bool,
}

impl Streak {
    fn patience(&self) -> Duration {
        PATIENCE.max(PAUSES * self.longest_pause)
    }

    fn extend(&mut self, now: Instant) {
        let pause = now - std::mem::replace(&mut self.last, now);
        if pause > self.patience() {
            (self.first, self.is_reported) = (now, false);
        }
        if !pause.is_zero() {
            self.longest_pause = pause.max(self.longest_pause * 7 / 8);
        }
    }

    fn need(&self, me: u32) -> Need {
        let Sample { compare, width, is_signed, pe, address, value, count, seen, .. } = self.poll;
        let address = address as usize;
        if compare == 0 {
            // The type is not known, and -1 is a commoner flag than a huge count.
            let spare = 64 - 8 * u32::from(width.clamp(1, 8));
            let (pe, seen) = ((pe != me).then_some(pe), Some((seen << spare) as i64 >> spare));
            return Need::Change(Polled { pe, address, seen, ..Polled::default() });
        }
        Need::Word(Word {
            address,
            width,
            is_signed: is_signed != 0,
            compare: compare.into(),
            wanted: value,
            others: (count as usize).saturating_sub(1),
            ..Word::default()
        })
    }
}

/// What has been learnt since the kernels last made progress.
#[derive(Default)]
struct Stall {
    /// The polled words, by PE and address.
    streaks: BTreeMap<(u32, u64), Streak>,
    fetched: BTreeSet<u64>,
    /// How many questions kernels have answered. The first answer only sets `ONLY_POLLED`, so it
    /// takes a second to show that they do no other work.
    answers: u32,
}

/// The reader of one platform's log.
#[derive(Default)]
pub struct Polls {
    stall: Stall,
    /// The latest `Streak::id`.
    ids: u32,
    /// How many samples have been taken from the log, and the rings' count of changes at that time.
    taken: u32,
    changes: u64,
    is_asking: bool,
}

impl Polls {
    /// Reads the log, and returns the words that kernels seem to wait for. `changes` grows with
    /// each ring entry that is not a poll.
    pub fn awaited(&mut self, log: &PollLog, changes: u64, me: u32) -> Vec<KernelWait> {
        let (polls, PollLog { question, answer, .. }) = (self.take(log), log);
        // Relaxed: the question and the answer guard no other data.
        let (asked, answer) = (question.load(Relaxed), answer.load(Relaxed));
        let has_worked = (self.is_asking && answer & !1 == asked << 1).then_some(answer & 1 != 0);
        if self.update(&polls, changes, has_worked, Instant::now()) {
            question.store(asked.wrapping_add(1), Relaxed);
        }
        let reported =
            self.stall.streaks.values().filter(|streak| streak.is_reported).take(MOST_REPORTED);
        Vec::from_iter(reported.map(|streak| KernelWait {
            key: (ptr::from_ref(log).addr(), streak.id),
            routine: names::of_number(streak.poll.routine.into()),
            need: streak.need(me),
            is_poll: true,
        }))
    }

    /// The new samples, less any that kernels may have overwritten while they were read.
    fn take(&mut self, log: &PollLog) -> Vec<Sample> {
        let written = &log.written;
        // Acquire pairs with the release in the headers' `log_poll`.
        let end = written.load(Acquire);
        let new = end.wrapping_sub(std::mem::replace(&mut self.taken, end)).min(POLL_COUNT as u32);
        let read = |back| Sample::read(&log.polls[end.wrapping_sub(back) as usize % POLL_COUNT]);
        let mut polls = Vec::from_iter((1..=new).map(read));
        // Keeps the second load of the count after those of the samples.
        fence(Acquire);
        let since = written.load(Relaxed).wrapping_sub(end) as usize;
        polls.truncate((POLL_COUNT - 1).saturating_sub(since));
        polls.reverse();
        polls
    }

    /// Takes in new samples. `has_worked` is the kernels' answer, if one has just come. Returns
    /// whether to ask them again.
    fn update(
        &mut self,
        polls: &[Sample],
        changes: u64,
        has_worked: Option<bool>,
        now: Instant,
    ) -> bool {
        let mut has_moved = std::mem::replace(&mut self.changes, changes) != changes;
        if let Some(has_worked) = has_worked {
            has_moved |= has_worked && self.stall.answers > 0;
            self.stall.answers = self.stall.answers.saturating_add(1);
            self.is_asking = false;
        }
        if has_moved || !polls.iter().all(|poll| self.note(poll, now)) {
            self.stall = Stall::default();
        }
        let mut is_suspicious = false;
        for streak in self.stall.streaks.values_mut() {
            let (age, patience) = (streak.last - streak.first, streak.patience());
            let is_current = now - streak.last <= patience;
            is_suspicious |= is_current && age >= SUSPICIOUS;
            streak.is_reported =
                is_current && (streak.is_reported || age >= patience && self.stall.answers > 1);
        }
        is_suspicious && !std::mem::replace(&mut self.is_asking, true)
    }

    /// Returns false if the poll shows that the kernels make progress.
    fn note(&mut self, poll: &Sample, now: Instant) -> bool {
        let Stall { streaks, fetched, .. } = &mut self.stall;
        if poll.compare == 0 && fetched.insert(poll.address) {
            if fetched.len() > MOST_FETCHED {
                return false;
            }
            // A new address may be the next of many that a slow loop reads, so start again.
            streaks.clear();
        }
        let key = (poll.pe, poll.address);
        if let Some(streak) = streaks.get_mut(&key) {
            streak.extend(now);
            return streak.poll.seen == poll.seen;
        }
        if streaks.len() == MOST_WORDS {
            // A grid may test more words than are tracked, and then the tracked ones stand for all.
            streaks.retain(|_, streak| now - streak.last <= streak.patience().max(30 * PATIENCE));
        }
        if streaks.len() < MOST_WORDS {
            self.ids = self.ids.wrapping_add(1);
            let (id, poll, longest_pause) = (self.ids, *poll, Duration::ZERO);
            streaks.insert(
                key,
                Streak { id, poll, first: now, last: now, longest_pause, is_reported: false },
            );
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: Duration = Duration::from_millis(200);

    fn fetch(address: u64, seen: u64) -> Sample {
        let (routine, compare, width, is_signed) = (0, 0, 8, 0);
        Sample { routine, compare, width, is_signed, pe: 0, address, value: seen, count: 1, seen }
    }

    fn test(address: u64) -> Sample {
        Sample { compare: symheap_base::Compare::Equal as u8, ..fetch(address, 0) }
    }

    /// The ticks at which a wait is reported. `kernels` gives each tick's samples, its entries by
    /// ring, and whether it has a direct put.
    fn reported(kernels: impl Fn(u64) -> (Vec<Sample>, u64, bool)) -> Vec<u64> {
        let (mut polls, start) = (Polls::default(), Instant::now());
        let (mut changes, mut has_worked) = (0, true);
        let is_reported = |tick: &u64| {
            let (samples, entries, has_put) = kernels(*tick);
            (changes, has_worked) = (changes + entries, has_worked || has_put);
            let answers = polls.is_asking && !samples.is_empty();
            let answer = answers.then(|| std::mem::take(&mut has_worked));
            polls.update(&samples, changes, answer, start + TICK * *tick as u32);
            polls.stall.streaks.values().any(|streak| streak.is_reported)
        };
        (0..200).filter(is_reported).collect()
    }

    #[test]
    fn a_wait_is_reported_for_no_longer_than_the_polling_lasted() {
        let ticks = reported(|tick| (Vec::from_iter((tick <= 20).then(|| test(8))), 0, false));
        assert_eq!(ticks, Vec::from_iter(5..=25));
    }

    #[test]
    fn a_loop_that_sleeps_long_is_reported_without_a_break() {
        let ticks = reported(|tick| (Vec::from_iter((tick % 10 == 0).then(|| test(8))), 0, false));
        assert_eq!(ticks, Vec::from_iter(40..200));
    }

    #[test]
    fn a_poll_long_ago_neither_hides_a_loop_nor_prolongs_it() {
        let polls = |tick| tick == 0 || (100..=150).contains(&tick);
        let ticks = reported(|tick| (Vec::from_iter(polls(tick).then(|| test(8))), 0, false));
        assert!(ticks.contains(&130) && ticks.last() == Some(&155), "{ticks:?}");
    }

    #[test]
    fn a_grid_that_tests_more_words_than_are_kept_is_reported() {
        let words = |tick: u64| (0..POLL_COUNT as u64).map(move |i| (tick * 256 + i) % 5120);
        assert!(reported(|tick| (words(tick).map(test).collect(), 0, false)).contains(&199));
    }

    #[test]
    fn kernels_that_make_progress_are_not_reported() {
        let none: [u64; 0] = [];
        assert_eq!(reported(|tick| (vec![test(8)], (tick % 4 == 0).into(), false)), none);
        assert_eq!(reported(|tick| (vec![test(8)], 0, tick % 4 == 0)), none);
        assert_eq!(reported(|tick| (vec![test(8), fetch(16, tick / 4)], 0, false)), none);
        assert_eq!(reported(|tick| (vec![test(8 * tick)], 0, false)), none);
        assert_eq!(reported(|tick| (vec![test(8), fetch(16 + tick / 4, 0)], 0, false)), none);
        let table = || (0..100).map(|index| fetch(8 * index, 0)).chain([test(8000)]).collect();
        assert_eq!(reported(|_| (table(), 0, false)), none);
    }
}
