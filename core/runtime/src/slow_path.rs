//! The reasons for which a direct put, get or atomic must do more than a load or a store:
//! statistics or a profile are being kept, a buffer may be on a GPU, or `polls` wants a sample.
//!
//! They share one byte, so that the fast path pays a single test for all of them.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use symheap_proxy::Action;
use symheap_proxy::descriptor::Amo;

#[derive(Clone, Copy, PartialEq)]
pub enum Reason {
    /// Direct operations are being counted.
    Counting = 1,
    /// The GPU heap is open, so either side may be in GPU memory.
    Gpu = 2,
    /// `polls` wants to see the next few operations that only read.
    SampleReads = 4,
    /// `polls` wants to see the next few other operations.
    SampleWrites = 8,
    /// Operations are being recorded for a profile.
    Profiling = 16,
}

impl Reason {
    /// Which kind of sampling covers an action.
    #[inline(always)]
    pub fn to_sample(action: Action) -> Self {
        let is_load = action.atomic().is_some_and(|atomic| atomic.amo == Amo::Load);
        if is_load || matches!(action, Action::Get(_)) {
            Self::SampleReads
        } else {
            Self::SampleWrites
        }
    }
}

/// The reasons that hold now. Relaxed throughout: a barrier follows the opening of a GPU, and
/// counting and sampling need not start at once.
#[derive(Default)]
pub struct SlowPath(AtomicU8);

impl SlowPath {
    #[inline(always)]
    pub fn has(&self, reason: Reason) -> bool {
        self.0.load(Relaxed) & reason as u8 != 0
    }

    /// Whether any reason applies to an action.
    #[inline(always)]
    pub fn applies_to(&self, action: Action) -> bool {
        let always = Reason::Counting as u8 | Reason::Gpu as u8 | Reason::Profiling as u8;
        self.0.load(Relaxed) & (always | Reason::to_sample(action) as u8) != 0
    }

    /// Returns whether the reason is new.
    pub fn add(&self, reason: Reason) -> bool {
        self.0.fetch_or(reason as u8, Relaxed) & reason as u8 == 0
    }

    pub fn remove(&self, reason: Reason) {
        self.0.fetch_and(!(reason as u8), Relaxed);
    }
}
