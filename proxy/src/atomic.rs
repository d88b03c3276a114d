//! Atomic memory operations on words in host memory.
//!
//! A host's call on a near PE, a ring's entry and a far PE's message all end in the instructions
//! here. That is what makes an atomic from a far PE atomic against one from a neighbour, which
//! libfabric's own atomics would not be.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use crate::descriptor::Amo;
use crate::sync::AtomicU64;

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
}

/// An aligned word of either width that OpenSHMEM has atomics for.
#[derive(Clone, Copy, Debug)]
pub enum Word<'a> {
    U32(&'a AtomicU32),
    U64(&'a AtomicU64),
}

impl Word<'_> {
    /// Applies the operation and returns the word's old value.
    #[inline(always)]
    pub fn apply(self, Atomic { amo, operand, comparand }: Atomic) -> u64 {
        // SeqCst: an atomic may be the signal that publishes earlier puts to a waiter's acquire,
        // or the lock that admits its caller to what another PE released.
        macro_rules! apply_to {
            ($word:ident: $int:ty) => {{
                let operand = operand as $int;
                match amo {
                    Amo::Load => $word.load(SeqCst),
                    Amo::Swap => $word.swap(operand, SeqCst),
                    Amo::CompareSwap => $word
                        .compare_exchange(comparand as $int, operand, SeqCst, SeqCst)
                        .unwrap_or_else(|seen| seen),
                    Amo::Add => $word.fetch_add(operand, SeqCst),
                    Amo::And => $word.fetch_and(operand, SeqCst),
                    Amo::Or => $word.fetch_or(operand, SeqCst),
                    Amo::Xor => $word.fetch_xor(operand, SeqCst),
                }
            }};
        }
        match self {
            Self::U32(word) => apply_to!(word: u32).into(),
            Self::U64(word) => apply_to!(word: u64),
        }
    }

    /// Reads the word. Acquire pairs with `store` or `apply`, whichever PE made the call.
    #[inline(always)]
    pub fn load(self) -> u64 {
        match self {
            Self::U32(word) => word.load(Acquire).into(),
            Self::U64(word) => word.load(Acquire),
        }
    }

    /// Sets the word, without the stall of a swap. Release pairs with a waiter's `load`.
    #[inline(always)]
    pub fn store(self, value: u64) {
        match self {
            Self::U32(word) => word.store(value as u32, Release),
            Self::U64(word) => word.store(value, Release),
        }
    }
}
