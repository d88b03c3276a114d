//! A descriptor joined to its local side, and how it acts on host memory.

use std::ptr;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::copy::copy;
use crate::descriptor::{Amo, Place};
use crate::gpu::{Gpu, Mark};
use crate::memory::{Located, Side, Unfinished};

/// One operation on `len` symmetric bytes of some PE.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub place: Place,
    pub len: usize,
    pub action: Action,
    /// Where the action's own pointer is. An atomic's is always on the host.
    pub side: Side,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Put {
        source: *const u8,
    },
    Get {
        dest: *mut u8,
    },
    /// `old` receives the word's previous value, unless it is null. It may be unaligned.
    Atomic {
        atomic: Atomic,
        old: *mut u8,
    },
}

/// An atomic operation with its arguments. A 4-byte word uses their low halves.
#[derive(Clone, Copy, Debug)]
pub struct Atomic {
    pub amo: Amo,
    pub operand: u64,
    pub comparand: u64,
}

impl Atomic {
    #[inline]
    pub fn new(amo: Amo, operand: u64) -> Self {
        Self { amo, operand, comparand: 0 }
    }

    /// Applies the operation and returns the old value. Every route ends in these instructions,
    /// which is what makes an atomic from a far PE atomic against one from a neighbour.
    ///
    /// # Safety
    /// `word` is valid for `width` bytes, 4 or 8, and aligned to them.
    #[inline(always)]
    pub unsafe fn apply(self, word: *mut u8, width: usize) -> u64 {
        // SeqCst: an atomic may be the signal that publishes earlier puts to a waiter's
        // acquire, or the lock that admits its caller to what another PE released.
        macro_rules! on {
            ($atomic:ty, $int:ty) => {{
                // SAFETY: the caller vouches for the word.
                let word = unsafe { <$atomic>::from_ptr(word.cast()) };
                let operand = self.operand as $int;
                u64::from(match self.amo {
                    Amo::Load => word.load(SeqCst),
                    Amo::Swap => word.swap(operand, SeqCst),
                    Amo::CompareSwap => word
                        .compare_exchange(self.comparand as $int, operand, SeqCst, SeqCst)
                        .unwrap_or_else(|seen| seen),
                    Amo::Add => word.fetch_add(operand, SeqCst),
                    Amo::And => word.fetch_and(operand, SeqCst),
                    Amo::Or => word.fetch_or(operand, SeqCst),
                    Amo::Xor => word.fetch_xor(operand, SeqCst),
                })
            }};
        }
        if width == 4 { on!(AtomicU32, u32) } else { on!(AtomicU64, u64) }
    }
}

/// An update of a signal on this PE, which follows a get's data.
#[derive(Clone, Copy, Debug)]
pub struct Sequel {
    pub word: Located,
    pub atomic: Atomic,
}

// SAFETY: the word is symmetric, and so belongs to no one thread.
unsafe impl Send for Sequel {}

impl Sequel {
    /// Returns a mark if the GPU has it.
    ///
    /// # Safety
    /// The word is valid and aligned for 8 bytes.
    pub(crate) unsafe fn apply(self, gpu: &Gpu) -> Option<Mark> {
        let action = Action::Atomic { atomic: self.atomic, old: ptr::null_mut() };
        let mut unfinished = Unfinished::default();
        // SAFETY: passed on from the caller. A request's place is not used here.
        unsafe {
            unfinished.apply(
                gpu,
                self.word,
                &Request::new(Place { space: 0, offset: 0 }, 8, action),
                false,
            )
        };
        unfinished.0
    }
}

impl Action {
    /// The action's own pointer.
    #[inline]
    pub fn local(self) -> *const u8 {
        match self {
            Self::Put { source } => source,
            Self::Get { dest: local } | Self::Atomic { old: local, .. } => local,
        }
    }

    /// Carries it out on host memory.
    ///
    /// # Safety
    /// `target` is valid for `len` bytes and aligned for an atomic,
    /// and the action's own pointer is valid.
    #[inline(always)]
    pub unsafe fn apply(self, target: *mut u8, len: usize) {
        // SAFETY: the caller vouches for both sides.
        unsafe {
            match self {
                Self::Put { source } => copy(source, target, len),
                Self::Get { dest } => copy(target, dest, len),
                Self::Atomic { atomic, old } if old.is_null() && atomic.amo == Amo::Swap => {
                    // A plain store does not stall as a swap does. Release pairs with a waiter's acquire.
                    match len {
                        4 => {
                            AtomicU32::from_ptr(target.cast()).store(atomic.operand as u32, Release)
                        }
                        _ => AtomicU64::from_ptr(target.cast()).store(atomic.operand, Release),
                    }
                }
                Self::Atomic { atomic, old } => {
                    let value = atomic.apply(target, len);
                    match len {
                        _ if old.is_null() => {}
                        4 => old.cast::<u32>().write_unaligned(value as u32),
                        _ => old.cast::<u64>().write_unaligned(value),
                    }
                }
            }
        }
    }
}

impl Request {
    /// One whose local side is on the host.
    #[inline(always)]
    pub fn new(place: Place, len: usize, action: Action) -> Self {
        Self { place, len, action, side: Side::Host }
    }

    /// Drops the first `bytes` of the request, which have been dealt with.
    #[inline]
    pub fn advance(&mut self, bytes: usize) {
        self.place = self.place.plus(bytes);
        self.len -= bytes;
        match &mut self.action {
            Action::Put { source } => *source = source.wrapping_add(bytes),
            Action::Get { dest } => *dest = dest.wrapping_add(bytes),
            Action::Atomic { .. } => {}
        }
    }

    /// Whether an atomic names a word that the hardware can act on. Transfers always do.
    #[inline]
    pub(crate) fn is_aligned(&self) -> bool {
        !matches!(self.action, Action::Atomic { .. })
            || matches!(self.len, 4 | 8) && self.place.offset.is_multiple_of(self.len as u64)
    }

    /// # Safety
    /// As for `Action::apply`, where `target` is where `place` is mapped.
    #[inline(always)]
    pub unsafe fn apply(&self, target: *mut u8) {
        // SAFETY: passed on from the caller.
        unsafe { self.action.apply(target, self.len) }
    }
}
