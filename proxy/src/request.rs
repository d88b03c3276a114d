//! Puts, gets and atomics as the engine takes them, with their local buffers.
//!
//! An [`Action`] says what to do, and a [`Request`] adds the symmetric address to do it at. The CPU
//! carries an action out here if both sides are on the host. Otherwise it goes to `gpu`, or as a
//! request to `fabric`.

use crate::atomic::Atomic;
use crate::buffer::{Dest, Mapped, Side, Source};
use crate::descriptor::{Amo, Place};

/// What to do to a symmetric range, which has the length of the buffer or the word.
#[derive(Clone, Copy, Debug)]
pub enum Action {
    Put(Source),
    Get(Dest),
    /// An atomic whose old value nobody wants, on a word of 4 or 8 bytes.
    Atomic {
        atomic: Atomic,
        width: usize,
    },
    /// `old` receives the word's previous value. It is on the host, and may be unaligned.
    FetchAtomic {
        atomic: Atomic,
        old: Dest,
    },
}

impl Action {
    /// The local buffer, unless the action has none.
    #[inline(always)]
    pub fn local(self) -> Option<Source> {
        match self {
            Self::Put(source) => Some(source),
            Self::Get(dest) | Self::FetchAtomic { old: dest, .. } => Some(dest.source()),
            Self::Atomic { .. } => None,
        }
    }

    /// The operation, if the action is either kind of atomic.
    #[inline(always)]
    pub fn atomic(self) -> Option<Atomic> {
        match self {
            Self::Put(_) | Self::Get(_) => None,
            Self::Atomic { atomic, .. } | Self::FetchAtomic { atomic, .. } => Some(atomic),
        }
    }

    /// The number of symmetric bytes that it acts on.
    #[inline(always)]
    pub fn len(self) -> usize {
        match self {
            Self::Put(source) => source.len(),
            Self::Get(dest) | Self::FetchAtomic { old: dest, .. } => dest.len(),
            Self::Atomic { width, .. } => width,
        }
    }

    /// Whether it brings something back.
    #[inline(always)]
    pub fn is_read(self) -> bool {
        matches!(self, Self::Get(_) | Self::FetchAtomic { .. })
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Where the local buffer is. An action that has none counts as the host's.
    #[inline(always)]
    pub fn side(self) -> Side {
        self.local().map_or(Side::Host, Source::side)
    }

    /// The action on `len` of its bytes, from `offset`. Panics if it has fewer.
    #[inline(always)]
    #[must_use]
    pub fn slice(self, offset: usize, len: usize) -> Self {
        match self {
            Self::Put(source) => Self::Put(source.slice(offset, len)),
            Self::Get(dest) => Self::Get(dest.slice(offset, len)),
            Self::Atomic { atomic, width } => {
                assert!(offset <= width && len <= width - offset, "a part lies outside its word");
                Self::Atomic { atomic, width: len }
            }
            Self::FetchAtomic { atomic, old } => {
                Self::FetchAtomic { atomic, old: old.slice(offset, len) }
            }
        }
    }

    /// Whether an atomic there would name an aligned word of 4 or 8 bytes. It is true of every put
    /// and get.
    #[inline(always)]
    pub(crate) fn is_aligned_at(self, place: Place) -> bool {
        self.atomic().is_none()
            || matches!(self.len(), 4 | 8) && place.offset.is_multiple_of(self.len() as u64)
    }

    /// Carries the action out with the CPU. It does nothing and returns false if a side is on a
    /// GPU, if the lengths differ, or if an atomic's target is not an aligned word.
    #[inline(always)]
    #[must_use]
    pub fn try_apply(self, target: Mapped) -> bool {
        match self {
            Self::Put(source) => return target.dest().try_copy_from(source),
            Self::Get(dest) => return dest.try_copy_from(target.source()),
            Self::Atomic { atomic, width } => match target.word() {
                Some(word) if width == target.len() => match atomic.amo {
                    Amo::Swap => word.store(atomic.operand),
                    _ => _ = word.apply(atomic),
                },
                _ => return false,
            },
            Self::FetchAtomic { atomic, old } => match target.word() {
                Some(word) if old.len() == target.len() && old.side() == Side::Host => {
                    old.write_word(word.apply(atomic));
                }
                _ => return false,
            },
        }
        true
    }

    /// As `try_apply`, but panics if the CPU cannot carry the action out.
    #[inline(always)]
    pub fn apply(self, target: Mapped) {
        assert!(self.try_apply(target), "an action does not suit its target");
    }
}

/// An action at a symmetric address. Whoever takes it is told the PE.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    place: Place,
    action: Action,
}

// Requests are copied on the hot path, so one stays the size of a cache line.
const _: () = assert!(size_of::<Request>() <= 64);

impl Request {
    #[inline(always)]
    pub fn new(place: Place, action: Action) -> Self {
        Self { place, action }
    }

    #[inline(always)]
    pub fn place(&self) -> Place {
        self.place
    }

    #[inline(always)]
    pub fn action(&self) -> Action {
        self.action
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.action.len()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.action.is_empty()
    }

    /// Drops the first `bytes` of the request, which have been dealt with.
    #[inline]
    pub fn advance(&mut self, bytes: usize) {
        match &mut self.action {
            Action::Put(source) => *source = source.skip(bytes),
            Action::Get(dest) | Action::FetchAtomic { old: dest, .. } => *dest = dest.skip(bytes),
            Action::Atomic { width, .. } => {
                *width = width.checked_sub(bytes).expect("past the end")
            }
        }
        self.place = self.place.plus(bytes);
    }

    /// As [`Action::apply`], where `target` is the mapping of the request's place.
    #[inline(always)]
    pub fn apply(&self, target: Mapped) {
        self.action.apply(target);
    }
}

/// An update of a signal on this PE, which is applied once a get's data has arrived.
#[derive(Clone, Copy, Debug)]
pub struct LocalSignal {
    /// An aligned word of 8 bytes.
    pub word: Mapped,
    pub atomic: Atomic,
}
