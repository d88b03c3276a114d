//! Finds the kernels that only poll, from the samples that `polls.hpp` logs.
//!
//! A word counts as awaited once it has been found the same for a while, it is still being polled,
//! and the platform's kernels have done nothing else in that time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

use symheap_core::{KernelWait, Need, Polled, Word};

use crate::fault;
use crate::state::{POLL_COUNT, Poll, PollLog};

/// A word that has not been polled for this long, or for `PAUSES` of its longest pause, is no longer
/// awaited. It is shown just as late, so that its wait never seems longer than the polling was.
const PATIENCE: Duration = Duration::from_secs(1);
const PAUSES: u32 = 3;
/// How long a word stays the same before the kernels are asked whether they do anything else.
const SUSPICIOUS: Duration = Duration::from_millis(150);
/// Kernels that fetch from more addresses than these are going through data.
const MOST_FETCHED: usize = 32;
const MOST_WORDS: usize = 4096;
const MOST_SHOWN: usize = 32;

/// One word's polls since the kernels last moved.
struct Streak {
    id: u32,
    poll: Poll,
    first: Instant,
    last: Instant,
    /// Of late: it shrinks with each shorter one.
    longest_pause: Duration,
    is_shown: bool,
}

impl Streak {
    fn patience(&self) -> Duration {
        PATIENCE.max(PAUSES * self.longest_pause)
    }

    fn extend(&mut self, now: Instant) {
        let pause = now - std::mem::replace(&mut self.last, now);
        if pause > self.patience() {
            (self.first, self.is_shown) = (now, false);
        }
        if !pause.is_zero() {
            self.longest_pause = pause.max(self.longest_pause * 7 / 8);
        }
    }

    fn need(&self, me: u32) -> Need {
        let Poll { compare, width, is_signed, pe, address, value, count, seen, .. } = self.poll;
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

/// What has been learnt since the kernels last moved.
#[derive(Default)]
struct Stillness {
    /// By PE and address.
    streaks: BTreeMap<(u32, u64), Streak>,
    fetched: BTreeSet<u64>,
    /// The answers so far. The first only sets the bits, and any other would have told of work.
    answers: u32,
}

#[derive(Default)]
pub struct Polls {
    still: Stillness,
    ids: u32,
    /// The samples that have been taken from the log, and the rings' count of changes.
    taken: u32,
    changes: u64,
    is_asking: bool,
}

impl Polls {
    /// The words that are awaited. `changes` grows with each ring entry that is not a poll.
    ///
    /// # Safety
    /// The log is live, and no other `Polls` reads it.
    pub unsafe fn look(&mut self, log: *const PollLog, changes: u64, me: u32) -> Vec<KernelWait> {
        // SAFETY: by the contract. Only these atomic fields are borrowed.
        let (polls, question, answer) =
            unsafe { (self.take(log), &(*log).question, &(*log).answer) };
        // Relaxed: each word says all that it has to.
        let (asked, answer) = (question.load(Relaxed), answer.load(Relaxed));
        let has_worked = (self.is_asking && answer & !1 == asked << 1).then_some(answer & 1 != 0);
        if self.update(&polls, changes, has_worked, Instant::now()) {
            question.store(asked.wrapping_add(1), Relaxed);
        }
        let shown = self.still.streaks.values().filter(|streak| streak.is_shown).take(MOST_SHOWN);
        Vec::from_iter(shown.map(|streak| KernelWait {
            key: (log as usize, streak.id),
            routine: fault::name(streak.poll.routine.into()),
            need: streak.need(me),
            is_poll: true,
        }))
    }

    /// The new samples, less any that kernels may have overwritten while they were read.
    ///
    /// # Safety
    /// The log is live.
    unsafe fn take(&mut self, log: *const PollLog) -> Vec<Poll> {
        // SAFETY: by the contract. Only this field is borrowed, and it is atomic.
        let written = unsafe { &(*log).written };
        // Acquire pairs with the release in the headers' `log_poll`.
        let end = written.load(Acquire);
        let new = end.wrapping_sub(std::mem::replace(&mut self.taken, end)).min(POLL_COUNT as u32);
        let read = |back| {
            let index = end.wrapping_sub(back) as usize % POLL_COUNT;
            // SAFETY: by the contract. Any bits are a valid value, and a torn one is thrown away.
            unsafe { (&raw const (*log).polls[index]).read_volatile() }
        };
        let mut polls = Vec::from_iter((1..=new).map(read));
        // Keeps the second look at the count after the samples.
        fence(Acquire);
        let since = written.load(Relaxed).wrapping_sub(end) as usize;
        polls.truncate((POLL_COUNT - 1).saturating_sub(since));
        polls.reverse();
        polls
    }

    /// `has_worked` is the kernels' answer, if it has just come. Returns whether to ask them again.
    fn update(
        &mut self,
        polls: &[Poll],
        changes: u64,
        has_worked: Option<bool>,
        now: Instant,
    ) -> bool {
        let mut has_moved = std::mem::replace(&mut self.changes, changes) != changes;
        if let Some(has_worked) = has_worked {
            has_moved |= has_worked && self.still.answers > 0;
            self.still.answers = self.still.answers.saturating_add(1);
            self.is_asking = false;
        }
        if has_moved || !polls.iter().all(|poll| self.note(poll, now)) {
            self.still = Stillness::default();
        }
        let mut is_suspicious = false;
        for streak in self.still.streaks.values_mut() {
            let (age, patience) = (streak.last - streak.first, streak.patience());
            let is_current = now - streak.last <= patience;
            is_suspicious |= is_current && age >= SUSPICIOUS;
            streak.is_shown =
                is_current && (streak.is_shown || age >= patience && self.still.answers > 1);
        }
        is_suspicious && !std::mem::replace(&mut self.is_asking, true)
    }

    /// Returns false if the poll shows that the kernels move.
    fn note(&mut self, poll: &Poll, now: Instant) -> bool {
        let Stillness { streaks, fetched, .. } = &mut self.still;
        if poll.compare == 0 && fetched.insert(poll.address) {
            if fetched.len() > MOST_FETCHED {
                return false;
            }
            // It may be the next of many, however slowly they come.
            streaks.clear();
        }
        let key = (poll.pe, poll.address);
        if let Some(streak) = streaks.get_mut(&key) {
            streak.extend(now);
            return streak.poll.seen == poll.seen;
        }
        if streaks.len() == MOST_WORDS {
            // A grid may test more words than this, and then those that are known stand for all.
            streaks.retain(|_, streak| now - streak.last <= streak.patience().max(30 * PATIENCE));
        }
        if streaks.len() < MOST_WORDS {
            self.ids = self.ids.wrapping_add(1);
            let (id, poll, longest_pause) = (self.ids, *poll, Duration::ZERO);
            streaks.insert(
                key,
                Streak { id, poll, first: now, last: now, longest_pause, is_shown: false },
            );
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: Duration = Duration::from_millis(200);

    fn fetch(address: u64, seen: u64) -> Poll {
        let (routine, compare, width, is_signed) = (0, 0, 8, 0);
        Poll { routine, compare, width, is_signed, pe: 0, address, value: seen, count: 1, seen }
    }

    fn test(address: u64) -> Poll {
        Poll { compare: symheap_core::Compare::Equal as u8, ..fetch(address, 0) }
    }

    /// The ticks at which something is shown. `kernels` gives each tick's samples, its entries by
    /// ring, and whether it has a direct put.
    fn shown(kernels: impl Fn(u64) -> (Vec<Poll>, u64, bool)) -> Vec<u64> {
        let (mut polls, start) = (Polls::default(), Instant::now());
        let (mut changes, mut has_worked) = (0, true);
        let is_shown = |tick: &u64| {
            let (samples, entries, has_put) = kernels(*tick);
            (changes, has_worked) = (changes + entries, has_worked || has_put);
            let answers = polls.is_asking && !samples.is_empty();
            let answer = answers.then(|| std::mem::take(&mut has_worked));
            polls.update(&samples, changes, answer, start + TICK * *tick as u32);
            polls.still.streaks.values().any(|streak| streak.is_shown)
        };
        (0..200).filter(is_shown).collect()
    }

    #[test]
    fn a_wait_is_shown_for_no_longer_than_the_polling_lasted() {
        let ticks = shown(|tick| (Vec::from_iter((tick <= 20).then(|| test(8))), 0, false));
        assert_eq!(ticks, Vec::from_iter(5..=25));
    }

    #[test]
    fn a_loop_that_sleeps_long_is_shown_without_a_break() {
        let ticks = shown(|tick| (Vec::from_iter((tick % 10 == 0).then(|| test(8))), 0, false));
        assert_eq!(ticks, Vec::from_iter(40..200));
    }

    #[test]
    fn a_poll_long_ago_neither_hides_a_loop_nor_prolongs_it() {
        let polls = |tick| tick == 0 || (100..=150).contains(&tick);
        let ticks = shown(|tick| (Vec::from_iter(polls(tick).then(|| test(8))), 0, false));
        assert!(ticks.contains(&130) && ticks.last() == Some(&155), "{ticks:?}");
    }

    #[test]
    fn a_grid_that_tests_more_words_than_are_kept_is_shown() {
        let words = |tick: u64| (0..POLL_COUNT as u64).map(move |i| (tick * 256 + i) % 5120);
        assert!(shown(|tick| (words(tick).map(test).collect(), 0, false)).contains(&199));
    }

    #[test]
    fn kernels_that_move_are_not_shown() {
        let none: [u64; 0] = [];
        assert_eq!(shown(|tick| (vec![test(8)], (tick % 4 == 0).into(), false)), none);
        assert_eq!(shown(|tick| (vec![test(8)], 0, tick % 4 == 0)), none);
        assert_eq!(shown(|tick| (vec![test(8), fetch(16, tick / 4)], 0, false)), none);
        assert_eq!(shown(|tick| (vec![test(8 * tick)], 0, false)), none);
        assert_eq!(shown(|tick| (vec![test(8), fetch(16 + tick / 4, 0)], 0, false)), none);
        let table = || (0..100).map(|index| fetch(8 * index, 0)).chain([test(8000)]).collect();
        assert_eq!(shown(|_| (table(), 0, false)), none);
    }
}
