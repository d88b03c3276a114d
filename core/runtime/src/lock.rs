//! Distributed locks. They are MCS queue locks, so they are fair and waiters poll their own memory.
//!
//! The program's `long` is two words of 32 bits. The first, on the lock's *home* PE, is the *tail*:
//! the last PE in the queue. The second, on every PE, is that PE's *node* in the queue, which has
//! nothing to do with a node of the job: its successor, and two flags. A PE is stored as its number
//! plus one, so both words are zero when the lock is free.
//!
//! Fortran's lock is an `INTEGER` of 32 bits, so it is *packed*: the tail takes half of the
//! successor's bits, in the home PE's node.

use symheap_base::{Error, Need, Result};
use symheap_memory::Symmetric;
use symheap_proxy::descriptor::{Amo, Place};
use symheap_proxy::{Action, Atomic, LaneId};

use crate::call::Call;
use crate::local::{Probe, own_atomic};
use crate::ordering;
use crate::polls::Reading;
use crate::rma::{Mode, Target};
use crate::slow_path::Reason;

/// In a node: a thread of this PE holds the lock or is queueing for it.
const TAKEN: u32 = 1 << 31;
/// In a node: the predecessor has passed the lock on.
const GRANTED: u32 = 1 << 30;
const SUCCESSOR: u32 = GRANTED - 1;
/// The bits of a PE in a packed lock, whose tail is above its successor.
const PACKED_BITS: u32 = SUCCESSOR.count_ones() / 2;
const MOST_PACKED_PES: u32 = (1 << PACKED_BITS) - 1;
const PACKED_TAIL: u32 = MOST_PACKED_PES << PACKED_BITS;

pub struct Lock<'a> {
    call: Call<'a>,
    tail: Symmetric<'a>,
    node: Symmetric<'a>,
    /// The bits of the node's word that belong to the tail. There are none unless it is packed.
    tail_bits: u32,
}

impl<'a> Lock<'a> {
    pub fn at(call: Call<'a>, address: usize) -> Result<Self> {
        let words = call.spaces().find_words(address, 8, 1)?;
        call.spaces().require_one_program([address], 0..call.transport.npes())?;
        Ok(Self { call, tail: words.slice(0, 4), node: words.slice(4, 4), tail_bits: 0 })
    }

    pub fn packed_at(call: Call<'a>, address: usize) -> Result<Self> {
        let (word, npes) = (call.spaces().find_words(address, 4, 1)?, call.transport.npes());
        call.spaces().require_one_program([address], 0..npes)?;
        if npes > MOST_PACKED_PES {
            return Err(Error::Argument(format!(
                "a lock of 32 bits serves {MOST_PACKED_PES} PEs, and the job has {npes}; call C's \
                 routines, on a lock of 64 bits"
            )));
        }
        Ok(Self { call, tail: word, node: word, tail_bits: PACKED_TAIL })
    }

    pub fn acquire(&self) -> Result<()> {
        self.unsampled(|| self.queue())
    }

    pub fn try_acquire(&self) -> bool {
        let describe = |acquired: bool| (!acquired).then(|| Reading::of_lock(self.tail.address()));
        self.call.sampled(Reason::SampleWrites, || self.unsampled(|| self.try_once()), describe)
    }

    /// Completes the default context's operations first.
    pub fn release(&self) -> Result<()> {
        self.unsampled(|| self.pass_on())
    }

    fn unsampled<T>(&self, operation: impl FnOnce() -> T) -> T {
        self.call.transport.polls.locking(&self.call.transport.slow_path, operation)
    }

    /// How this PE is stored in the words.
    fn me(&self) -> u32 {
        self.call.transport.me() + 1
    }

    /// Replaces the tail, if it is `expected` or that is `None`. Returns the old tail.
    fn swap_tail(&self, new: u32, expected: Option<u32>) -> u32 {
        if self.tail_bits == 0 {
            let amo = if expected.is_some() { Amo::CompareSwap } else { Amo::Swap };
            return self.on_home(amo, new, expected.unwrap_or(0));
        }
        // The first guess is that the home PE's own node is clear.
        let mut word = expected.unwrap_or(0) << PACKED_BITS;
        loop {
            let seen =
                self.on_home(Amo::CompareSwap, word & !PACKED_TAIL | new << PACKED_BITS, word);
            let tail = (seen & PACKED_TAIL) >> PACKED_BITS;
            if seen == word || expected.is_some_and(|expected| tail != expected) {
                return tail;
            }
            word = seen;
        }
    }

    /// Returns the tail's old word. Locks have different homes, so that no PE serves them all.
    fn on_home(&self, amo: Amo, operand: u32, comparand: u32) -> u32 {
        let npes = u64::from(self.call.transport.npes());
        let home = self.tail.member_from((self.tail.place().offset / 8 % npes) as u32);
        let atomic = Atomic { amo, operand: operand.into(), comparand: comparand.into() };
        Target::new(self.call, LaneId::DEFAULT, home).fetch_from(self.tail, 4, atomic) as u32
    }

    /// Sets bits in the node of the PE that is stored as `other`.
    fn set_in_node(&self, other: u32, bits: u32) {
        let or = Action::Atomic { atomic: Atomic::new(Amo::Or, bits.into()), width: 4 };
        self.call.expect_member(self.node, other - 1);
        Target::new(self.call, LaneId::DEFAULT, other - 1).perform(self.node, or, Mode::Blocking);
        self.call.engine().flush();
    }

    /// Returns what this PE's node held.
    fn on_own_node(&self, amo: Amo, operand: u32) -> u32 {
        let atomic = Atomic::new(amo, operand.into());
        own_atomic(self.call, self.node.local(), atomic) as u32 & !self.tail_bits
    }

    /// A PE has one node for the lock, so its threads queue for that first.
    fn take_node(&self) -> bool {
        self.on_own_node(Amo::Or, TAKEN) == 0
    }

    fn clear_node(&self) {
        self.on_own_node(Amo::And, self.tail_bits);
    }

    /// Waits until `test` finds something in this PE's node, which the PE `ahead` will put there.
    fn await_node<T>(&self, ahead: Option<u32>, test: impl Fn(u32) -> Option<T>) -> T {
        let mut probe = Probe::new(self.call.engine().gpu(), self.node.local().source(), 4);
        let look = || test(probe.look()?.load(0) as u32 & !self.tail_bits);
        let (Place { space, offset }, address) = (self.tail.place(), self.tail.address());
        let need = || Need::Lock { lock: (space, offset), address, object: String::new(), ahead };
        self.call.block_on(async |waiter| waiter.until_about(look, need).await)
    }

    /// Waits for some of `bits` in this PE's node, and returns them.
    fn await_bits(&self, ahead: Option<u32>, bits: u32) -> u32 {
        self.await_node(ahead, |node| Some(node & bits).filter(|seen| *seen != 0))
    }

    fn queue(&self) -> Result<()> {
        while !self.take_node() {
            if !self.call.transport.is_multithreaded() {
                return Err(Error::LockHeld { address: self.tail.address() });
            }
            self.await_node(None, |node| (node == 0).then_some(()));
        }
        let predecessor = self.swap_tail(self.me(), None);
        if predecessor > self.call.transport.npes() {
            return Err(Error::LockHeld { address: self.tail.address() });
        }
        if predecessor != 0 {
            self.set_in_node(predecessor, self.me());
            self.await_bits(Some(predecessor - 1), GRANTED);
        }
        Ok(())
    }

    fn try_once(&self) -> bool {
        let has_node = self.take_node();
        let acquired = has_node && self.swap_tail(self.me(), Some(0)) == 0;
        if !acquired {
            if has_node {
                self.clear_node();
            }
            self.call.transport.progress_once();
        }
        acquired
    }

    fn pass_on(&self) -> Result<()> {
        if self.on_own_node(Amo::Load, 0) & TAKEN == 0 {
            return Err(Error::LockNotHeld { address: self.tail.address() });
        }
        ordering::quiet(self.call, LaneId::DEFAULT);
        let is_last = self.on_own_node(Amo::Load, 0) & SUCCESSOR == 0
            && self.swap_tail(0, Some(self.me())) == self.me();
        if !is_last {
            self.set_in_node(self.await_bits(None, SUCCESSOR), GRANTED);
        }
        self.clear_node();
        Ok(())
    }
}
