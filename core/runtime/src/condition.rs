//! The `wait_until` and `test` families: conditions on words of this PE's symmetric memory.

use std::cell::Cell;
use std::cmp::Ordering;
use std::hash::{DefaultHasher, Hasher};
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use symheap_proxy::descriptor::Amo;
use symheap_proxy::{Atomic, Side};

use crate::error::{Error, Result};
use crate::gpu::Probe;
use crate::pe::{Detour, Pe};
use crate::routine::Routine;
use crate::space::Symmetric;
use crate::watch::{Need, Reading, Word};

/// A condition on each word of an array, as C passes it.
#[repr(C)]
pub struct Watch {
    pub words: *const u8,
    pub count: usize,
    /// Null, or an entry for each word: non-zero leaves the word out.
    pub mask: *const i32,
    /// One value for all the words, or if `vector`, one for each.
    pub values: *const u8,
    /// A `Compare`.
    pub compare: i32,
    /// 2, 4 or 8.
    pub width: u8,
    pub is_signed: bool,
    pub vector: bool,
}

/// A word's bits. Acquire pairs with the writer's fence, signal or atomic, so that its earlier puts
/// are seen too.
///
/// # Safety
/// The word is valid and aligned for `width`, which is 1, 2, 4 or 8.
#[inline(always)]
pub(crate) unsafe fn load(word: *mut u8, width: u8) -> u64 {
    // SAFETY: passed on from the caller.
    unsafe {
        match width {
            8 => AtomicU64::from_ptr(word.cast()).load(Acquire),
            4 => AtomicU32::from_ptr(word.cast()).load(Acquire).into(),
            2 => AtomicU16::from_ptr(word.cast()).load(Acquire).into(),
            _ => AtomicU8::from_ptr(word).load(Acquire).into(),
        }
    }
}

/// A checked `Watch`.
pub struct Condition<'a> {
    watch: &'a Watch,
    compare: Compare,
    /// `None` if there are no words.
    at: Option<Symmetric<'a>>,
    /// Where the latest look found the words, or a copy of them.
    words: Cell<*const u8>,
    /// The words before this one have met the condition, in a wait for all.
    passed: Cell<usize>,
}

impl Condition<'_> {
    /// Makes `test` run on a fresh view of the words each time, or fail if there is none yet.
    #[inline]
    fn looking<T>(&self, pe: &Pe, mut test: impl FnMut() -> T) -> impl FnMut() -> Option<T> {
        let mut probe = Probe::new(pe, self.at, self.watch.count * usize::from(self.watch.width));
        move || {
            self.words.set(probe.look()?);
            Some(test())
        }
    }

    /// The indices that the mask leaves in.
    #[inline]
    fn watched(&self, indices: impl Iterator<Item = usize>) -> impl Iterator<Item = usize> {
        let mask = self.watch.mask;
        // SAFETY: `Pe::condition` was promised an entry for each word.
        indices.filter(move |index| mask.is_null() || unsafe { *mask.add(*index) } == 0)
    }

    /// The bits that a word is compared with.
    #[inline(always)]
    fn value(&self, index: usize) -> u64 {
        let Watch { values, width, vector, .. } = *self.watch;
        let value = values.wrapping_add(if vector { index * usize::from(width) } else { 0 });
        // SAFETY: `Pe::condition` was promised the values.
        unsafe {
            match width {
                2 => value.cast::<u16>().read_unaligned().into(),
                4 => value.cast::<u32>().read_unaligned().into(),
                _ => value.cast::<u64>().read_unaligned(),
            }
        }
    }

    /// The first word that is still awaited, from `first` on.
    #[cold]
    fn need(&self, first: usize) -> Need {
        let Watch { words, count, compare, width, is_signed, .. } = *self.watch;
        let index = self.watched(first..count).next().unwrap_or(0);
        let address = words as usize + index * usize::from(width);
        let (wanted, others) = (self.value(index), self.watched(0..count).count() - 1);
        Need::Word(Word { address, width, is_signed, compare, wanted, others, ..Word::default() })
    }

    /// What a test has read, for the watchdog. A loop may just as well go on while a test holds.
    #[cold]
    fn reading(&self) -> Option<Reading> {
        let Watch { words, count, width, .. } = *self.watch;
        let first = self.watched(0..count).next()?;
        let address = words as usize + first * usize::from(width);
        let mut reading = Reading::of_word(None, address, width.into(), self.bits(first));
        if let Some(unmet) = self.watched(0..count).find(|index| self.check(*index).is_none()) {
            reading.need = self.need(unmet);
        }
        let mut hasher = DefaultHasher::new();
        self.watched(0..count).for_each(|index| hasher.write_u64(self.bits(index)));
        Some(Reading { words: count, value: hasher.finish(), ..reading })
    }

    #[inline(always)]
    fn bits(&self, index: usize) -> u64 {
        let width = self.watch.width;
        let word = self.words.get().wrapping_add(index * usize::from(width));
        // SAFETY: `Pe::condition` checked the words, and `looking` keeps the view of them valid.
        unsafe { load(word.cast_mut(), width) }
    }

    /// The word's bits, if they meet the condition.
    #[inline]
    fn check(&self, index: usize) -> Option<u64> {
        let Watch { width, is_signed, .. } = *self.watch;
        let (word, value) = (self.bits(index), self.value(index));
        // Flipping the sign bit puts signed numbers in unsigned order.
        let flip = u64::from(is_signed) << (8 * width - 1);
        self.compare.accepts((word ^ flip).cmp(&(value ^ flip))).then_some(word)
    }

    fn is_empty(&self) -> bool {
        self.watched(0..self.watch.count).next().is_none()
    }

    pub fn all(&self) -> bool {
        self.watched(0..self.watch.count).all(|index| self.check(index).is_some())
    }

    /// Starts at a different word each time, so that every word that holds is returned in the end.
    pub fn any(&self) -> Option<usize> {
        thread_local!(static SEED: Cell<u64> = const { Cell::new(0) });
        SEED.set(SEED.get().wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407));
        let count = self.watch.count;
        let start = ((u128::from(SEED.get()) * count as u128) >> 64) as usize;
        self.watched((start..count).chain(0..start)).find(|index| self.check(*index).is_some())
    }

    /// Passes each word that holds to `found`, with how many came before it, and counts them.
    pub fn some(&self, mut found: impl FnMut(usize, usize)) -> usize {
        let holding =
            self.watched(0..self.watch.count).filter(|index| self.check(*index).is_some());
        holding.enumerate().map(|(position, index)| found(position, index)).count()
    }
}

impl Pe {
    /// # Safety
    /// The watch's mask and values are as long as it says, and stay so while it is borrowed.
    #[inline]
    pub unsafe fn condition<'a>(&'a self, watch: &'a Watch) -> Result<Condition<'a>> {
        let mut at = None;
        if watch.count > 0 {
            at = Some(self.spaces().find_words(
                watch.words as usize,
                watch.width.into(),
                watch.count,
            )?);
            crate::rma::non_null(watch.values, "cmp_values")?;
            self.on_host(watch.mask.cast(), "status")?;
            if watch.vector {
                self.on_host(watch.values, "cmp_values")?;
            }
        }
        let compare = Compare::from_code(watch.compare)?;
        Ok(Condition {
            watch,
            compare,
            at,
            words: Cell::new(std::ptr::null()),
            passed: Cell::new(0),
        })
    }

    /// Checks an array that the CPU must read or write itself.
    #[inline]
    pub fn on_host(&self, array: *const u8, what: &'static str) -> Result<()> {
        if self.side_of(array) == Side::Host { Ok(()) } else { Err(Error::OnGpu { what }) }
    }

    /// Waits for each word in turn, and returns the bits that the last one had.
    #[inline]
    pub fn wait_for_all(&self, routine: Routine, condition: &Condition) -> u64 {
        let mut seen = 0;
        let passed = self.wait_for(routine, condition, || {
            for index in condition.watched(condition.passed.get()..condition.watch.count) {
                seen = condition.check(index)?;
                condition.passed.set(index + 1);
            }
            Some(seen)
        });
        passed.unwrap_or(0)
    }

    /// Waits until `test` finds something. `None` if the condition watches nothing.
    #[inline]
    pub fn wait_for<T>(
        &self,
        routine: Routine,
        condition: &Condition,
        test: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let mut look = condition.looking(self, test);
        (!condition.is_empty()).then(|| {
            let found = self.block_on(routine, async |call| {
                call.allow_cancellation();
                call.until_about(|| look()?, || condition.need(condition.passed.get())).await
            });
            self.notice_counters(routine);
            self.note_change(routine);
            found
        })
    }

    #[inline(always)]
    fn look_once<T>(&self, routine: Routine, condition: &Condition, test: impl FnMut() -> T) -> T {
        let mut look = condition.looking(self, test);
        look().unwrap_or_else(|| self.block_on(routine, async |call| call.until_some(look).await))
    }

    /// Tries `test` once.
    pub fn test<T>(
        &self,
        routine: Routine,
        condition: &Condition,
        test: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let found = self.look_once(routine, condition, test);
        let describe = |()| self.look_once(routine, condition, || condition.reading());
        if found.is_some() {
            // It is sampled as a write is, so that one success among many failures is seen.
            self.sampled(
                Detour::SampledWrites,
                routine,
                || self.notice_counters(routine),
                describe,
            );
        } else {
            self.sampled(Detour::SampledReads, routine, || self.help(), describe);
        }
        found
    }

    /// Programs poll with this, so it helps as a failed test does.
    pub fn signal_fetch(&self, routine: Routine, address: usize) -> Result<u64> {
        let signal = self.spaces().find_words(address, 8, 1)?;
        let fetch = || {
            self.help();
            let value = self.on_own_word(routine, signal, 8, Atomic::new(Amo::Load, 0));
            self.notice_counters(routine);
            value
        };
        let describe = |value| Some(Reading::of_word(None, address, 8, value));
        Ok(self.sampled(Detour::SampledReads, routine, fetch, describe))
    }

    /// What a test that has failed does before it returns: the caller is probably in a loop.
    pub(crate) fn help(&self) {
        if !self.engine.drive_in_passing() && self.placement.is_crowded() {
            std::thread::yield_now();
        }
    }
}
