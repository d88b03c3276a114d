//! The `wait_until` and `test` families: conditions on words of this PE's symmetric memory.

use std::cell::Cell;
use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;
use std::time::{Duration, Instant};

use symheap_base::{Compare, Need, Result, Word};
use symheap_memory::Symmetric;
use symheap_proxy::descriptor::Amo;
use symheap_proxy::{Atomic, Source};

use crate::blocks::Blocks;
use crate::call::Call;
use crate::local::{Probe, Words, own_atomic};
use crate::ordering::fire_due_triggers;
use crate::polls::Reading;
use crate::slow_path::Reason;
use crate::transport::Transport;

/// A comparison of each word of an array with a value.
pub struct Condition<'a> {
    /// From `Spaces::find_words`, or `None` if there are no words.
    pub words: Option<Symmetric<'a>>,
    pub count: usize,
    /// The bytes in a word: 2, 4 or 8.
    pub width: u8,
    pub is_signed: bool,
    pub compare: Compare,
    /// The bytes of one value for all the words, or of one for each.
    pub values: &'a [u8],
    /// Empty, or an entry for each word. One that is not 0 leaves its word out.
    pub mask: &'a [i32],
}

impl Condition<'_> {
    /// Waits for each word in turn, and returns the bits that the last one had.
    #[inline]
    pub fn wait_all(&self, call: Call) -> u64 {
        let (passed, mut seen) = (Cell::new(0), 0);
        let last = self.wait(call, &passed, |words| {
            for index in passed.get()..self.count {
                if self.is_included(index) {
                    let Some(bits) = self.check(words, index) else {
                        passed.set(index);
                        return None;
                    };
                    seen = bits;
                }
            }
            Some(seen)
        });
        last.unwrap_or(0)
    }

    pub fn test_all(&self, call: Call) -> bool {
        let all =
            |words: Words| self.included(0..self.count).all(|at| self.check(words, at).is_some());
        self.test(call, |words| all(words).then_some(())).is_some()
    }

    /// The index of a word that meets the condition. If it is to `wait`, that is `None` only when
    /// there are no words. Each search starts at another word, so that none is passed over for
    /// ever.
    pub fn any(&self, call: Call, wait: bool) -> Option<usize> {
        thread_local!(static SEED: Cell<u64> = const { Cell::new(0) });
        self.wait_or_test(call, wait, |words| {
            SEED.set(
                SEED.get().wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407),
            );
            let start = ((u128::from(SEED.get()) * self.count as u128) >> 64) as usize;
            self.first_met(words, start..self.count).or_else(|| self.first_met(words, 0..start))
        })
    }

    /// Counts the words that meet the condition. `found` gets each one's index, after how many came
    /// before it.
    pub fn some(&self, call: Call, wait: bool, mut found: impl FnMut(usize, usize)) -> usize {
        let count = self.wait_or_test(call, wait, |words| {
            let met = self.included(0..self.count).filter(|at| self.check(words, *at).is_some());
            let count = met.enumerate().map(|(position, index)| found(position, index)).count();
            (count > 0).then_some(count)
        });
        count.unwrap_or(0)
    }

    #[expect(clippy::manual_find, reason = "`find` calls its closure out of line, for each word")]
    fn first_met(&self, words: Words, indices: Range<usize>) -> Option<usize> {
        for index in indices {
            if self.is_included(index) && self.check(words, index).is_some() {
                return Some(index);
            }
        }
        None
    }

    #[inline(always)]
    fn is_included(&self, index: usize) -> bool {
        self.mask.get(index).is_none_or(|entry| *entry == 0)
    }

    /// The indices that the mask leaves in.
    #[inline(always)]
    fn included(&self, indices: impl Iterator<Item = usize>) -> impl Iterator<Item = usize> {
        indices.filter(|index| self.is_included(*index))
    }

    /// The bits that a word is compared with.
    #[inline(always)]
    fn value(&self, index: usize) -> u64 {
        #[inline(always)]
        fn nth<const WIDTH: usize>(values: &[u8], index: usize) -> [u8; WIDTH] {
            let (values, _) = values.as_chunks();
            *values.get(index).unwrap_or(&values[0])
        }
        match self.width {
            8 => u64::from_ne_bytes(nth(self.values, index)),
            4 => u32::from_ne_bytes(nth(self.values, index)).into(),
            _ => u16::from_ne_bytes(nth(self.values, index)).into(),
        }
    }

    /// A word's bits, if they meet the condition.
    #[inline(always)]
    fn check(&self, words: Words, index: usize) -> Option<u64> {
        let (word, value) = (words.load(index), self.value(index));
        // Flipping the sign bit puts signed numbers in unsigned order.
        let flip = u64::from(self.is_signed) << (8 * self.width - 1);
        self.compare.accepts((word ^ flip).cmp(&(value ^ flip))).then_some(word)
    }

    fn address(&self, index: usize) -> usize {
        self.words.map_or(0, Symmetric::address) + index * usize::from(self.width)
    }

    /// Describes a wait for the first word from `first` on that the mask leaves in.
    #[cold]
    fn need(&self, first: usize) -> Need {
        let index = self.included(first..self.count).next().unwrap_or(0);
        Need::Word(Word {
            address: self.address(index),
            width: self.width,
            is_signed: self.is_signed,
            compare: self.compare as i32,
            wanted: self.value(index),
            others: self.included(0..self.count).count() - 1,
            ..Word::default()
        })
    }

    /// What a test has read, for `polls`. It describes a test that holds too, since a loop may just
    /// as well go on for as long as one does.
    #[cold]
    fn reading(&self, words: Words) -> Option<Reading> {
        let indices = || self.included(0..self.count);
        let first = indices().next()?;
        let mut reading =
            Reading::of_word(None, self.address(first), self.width.into(), words.load(first));
        if let Some(unmet) = indices().find(|index| self.check(words, *index).is_none()) {
            reading.need = self.need(unmet);
        }
        let mut hasher = DefaultHasher::new();
        indices().for_each(|index| hasher.write_u64(words.load(index)));
        Some(Reading { words: self.count, value: hasher.finish(), ..reading })
    }

    /// Returns a function that runs `test` on a fresh view of the words, or fails if none has come.
    #[inline(always)]
    fn looking<T>(
        &self,
        call: Call,
        mut test: impl FnMut(Words) -> T,
    ) -> impl FnMut() -> Option<T> {
        let words = self.words.map_or(Source::EMPTY, |words| words.local().source());
        let mut probe = Probe::new(call.engine().gpu(), words, self.width.into());
        move || Some(test(probe.look()?))
    }

    #[inline(always)]
    fn wait_or_test<T>(
        &self,
        call: Call,
        wait: bool,
        test: impl FnMut(Words) -> Option<T>,
    ) -> Option<T> {
        if wait { self.wait(call, &Cell::new(0), test) } else { self.test(call, test) }
    }

    /// Waits until `test` finds something, unless no word is included. A report names the first
    /// word that has not `passed`.
    #[inline]
    fn wait<T>(
        &self,
        call: Call,
        passed: &Cell<usize>,
        test: impl FnMut(Words) -> Option<T>,
    ) -> Option<T> {
        self.included(0..self.count).next()?;
        let mut look = self.looking(call, test);
        let found = call.block_on(async |waiter| {
            waiter.allow_cancellation();
            waiter.until_about(|| look()?, || self.need(passed.get())).await
        });
        fire_due_triggers(call);
        call.note_change();
        Some(found)
    }

    #[inline(always)]
    fn look_once<T>(&self, call: Call, test: impl FnMut(Words) -> T) -> T {
        let mut look = self.looking(call, test);
        look().unwrap_or_else(|| call.block_on(async |waiter| waiter.until_some(look).await))
    }

    /// Tries `test` once.
    #[inline]
    fn test<T>(&self, call: Call, test: impl FnMut(Words) -> Option<T>) -> Option<T> {
        let found = self.look_once(call, test);
        let describe = |()| self.look_once(call, |words| self.reading(words));
        if found.is_some() {
            // It is sampled as a write is, so that one success among many failures is seen.
            call.sampled(Reason::SampleWrites, || fire_due_triggers(call), describe);
        } else {
            call.sampled(Reason::SampleReads, || call.transport.progress_once(), describe);
        }
        found
    }
}

/// Reads a signal of this PE. Programs poll with it, so it makes progress as a failed test does.
pub fn signal_fetch(call: Call, address: usize) -> Result<u64> {
    let signal = call.spaces().find_words(address, 8, 1)?;
    let fetch = || {
        call.transport.progress_once();
        let value = own_atomic(call, signal.local(), Atomic::new(Amo::Load, 0));
        fire_due_triggers(call);
        value
    };
    let describe = |value| Some(Reading::of_word(None, address, 8, value));
    Ok(call.sampled(Reason::SampleReads, fetch, describe))
}

/// Reads the word that some other thread's wait has named, for a report. That wait may be over and
/// the word gone. It gives up on a lock, and on the GPU, after `patience`.
pub fn peek_word(
    transport: &Transport,
    blocks: &Blocks,
    word: &Word,
    patience: Duration,
) -> Option<u64> {
    let width = Some(usize::from(word.width)).filter(|width| [1, 2, 4, 8].contains(width))?;
    blocks.while_mapped(patience, || {
        let word = transport.spaces().find_words(word.address, width, 1).ok()?;
        let mut probe = Probe::new(transport.engine().gpu(), word.local().source(), width);
        let deadline = Instant::now() + patience;
        while Instant::now() < deadline {
            if let Some(words) = probe.look() {
                return Some(words.load(0));
            }
            transport.engine().sleep(Duration::from_millis(1));
        }
        None
    })?
}
