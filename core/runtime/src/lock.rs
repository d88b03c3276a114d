//! Distributed locks: a queue lock (MCS), so they are fair and waiters poll only their own memory.
//!
//! The user's `long` is two 32-bit words. The first, on the lock's *home* PE, is the *tail*: the
//! last PE in the queue, plus one. The second, on every PE, is its *seat*: its successor, plus
//! one, and two flags. All are zero when the lock is free.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use symheap_proxy::descriptor::{Amo, Place};
use symheap_proxy::{Action, Atomic, LaneId};

use crate::condition::load;
use crate::error::{Error, Result};
use crate::gpu::Probe;
use crate::pe::{Detour, Pe};
use crate::rma::{Mode, Toward};
use crate::routine::Routine;
use crate::space::Symmetric;
use crate::watch::{Need, Reading};

/// A thread of this PE holds the lock or is queueing for it.
const TAKEN: u32 = 1 << 31;
/// The predecessor has passed the lock on.
const GRANTED: u32 = 1 << 30;
const SUCCESSOR: u32 = GRANTED - 1;

pub struct Lock<'a> {
    pe: &'a Pe,
    routine: Routine,
    tail: Symmetric<'a>,
}

impl Pe {
    /// # Safety
    /// The word is used only as a lock, on every PE.
    pub unsafe fn lock_at(&self, routine: Routine, address: usize) -> Result<Lock<'_>> {
        let tail = self.spaces().find_words(address, 8, 1)?;
        self.spaces().require_one_program([address], 0..self.npes())?;
        Ok(Lock { pe: self, routine, tail })
    }
}

impl Lock<'_> {
    fn act(&self, target: u32, word: Symmetric, atomic: Atomic, old: *mut u32) {
        let toward = Toward { pe: self.pe, routine: self.routine, lane: LaneId::DEFAULT, target };
        let action = Action::Atomic { atomic, old: old.cast() };
        // SAFETY: the word is checked, and `old` is null or outlives this blocking call.
        unsafe { toward.perform(word, 4, action, Mode::Blocking) };
    }

    /// Returns the old tail. Locks have different homes, so that no PE serves them all.
    fn on_tail(&self, amo: Amo, operand: u32, comparand: u32) -> u32 {
        let home = self
            .tail
            .member_from((self.tail.place().offset / 8 % u64::from(self.pe.npes())) as u32);
        let mut old = 0;
        self.act(
            home,
            self.tail,
            Atomic { amo, operand: operand.into(), comparand: comparand.into() },
            &raw mut old,
        );
        old
    }

    fn tell(&self, ticket: u32, bits: u32) {
        self.act(ticket - 1, self.tail.plus(4), Atomic::new(Amo::Or, bits.into()), ptr::null_mut());
        self.pe.engine.flush();
    }

    fn ticket(&self) -> u32 {
        self.pe.me() + 1
    }

    /// Returns what this PE's seat held.
    fn on_seat(&self, amo: Amo, operand: u32) -> u32 {
        let atomic = Atomic::new(amo, operand.into());
        self.pe.on_own_word(self.routine, self.tail.plus(4), 4, atomic) as u32
    }

    fn take_seat(&self) -> bool {
        self.on_seat(Amo::CompareSwap, TAKEN) == 0
    }

    fn leave_seat(&self) {
        self.on_seat(Amo::Swap, 0);
    }

    /// Waits until `test` finds something in the seat, which the PE `ahead` will put there.
    fn await_seat<T>(&self, ahead: Option<u32>, test: impl Fn(u32) -> Option<T>) -> T {
        let mut probe = Probe::new(self.pe, Some(self.tail.plus(4)), 4);
        // SAFETY: the view is of the checked word.
        let look = || test(unsafe { load(probe.look()?, 4) } as u32);
        let (Place { space, offset }, address) = (self.tail.place(), self.tail.local() as usize);
        let need = || Need::Lock { lock: (space, offset), address, object: String::new(), ahead };
        self.pe.block_on(self.routine, async |call| call.until_about(look, need).await)
    }

    /// Waits for some of `bits` in the seat, and returns them.
    fn await_bits(&self, ahead: Option<u32>, bits: u32) -> u32 {
        self.await_seat(ahead, |seat| Some(seat & bits).filter(|seen| *seen != 0))
    }

    pub fn acquire(&self) -> Result<()> {
        self.pe.locking(|| self.queue())
    }

    fn queue(&self) -> Result<()> {
        while !self.take_seat() {
            if !self.pe.multithreaded.load(Relaxed) {
                return Err(Error::LockHeld { address: self.tail.local() as usize });
            }
            self.await_seat(None, |seat| (seat == 0).then_some(()));
        }
        let predecessor = self.on_tail(Amo::Swap, self.ticket(), 0);
        if predecessor > self.pe.npes() {
            return Err(Error::LockHeld { address: self.tail.local() as usize });
        }
        if predecessor != 0 {
            self.tell(predecessor, self.ticket());
            self.await_bits(Some(predecessor - 1), GRANTED);
        }
        Ok(())
    }

    pub fn try_acquire(&self) -> bool {
        let describe =
            |acquired: bool| (!acquired).then(|| Reading::of_lock(self.tail.local() as usize));
        let call = || self.pe.locking(|| self.try_once());
        self.pe.sampled(Detour::SampledWrites, self.routine, call, describe)
    }

    fn try_once(&self) -> bool {
        let seated = self.take_seat();
        let acquired = seated && self.on_tail(Amo::CompareSwap, self.ticket(), 0) == 0;
        if !acquired {
            if seated {
                self.leave_seat();
            }
            self.pe.help();
        }
        acquired
    }

    /// Completes the default context's operations first.
    pub fn release(&self) -> Result<()> {
        self.pe.locking(|| self.pass_on())
    }

    fn pass_on(&self) -> Result<()> {
        if self.on_seat(Amo::Load, 0) & TAKEN == 0 {
            return Err(Error::LockNotHeld { address: self.tail.local() as usize });
        }
        self.pe.quiet(self.routine, self.pe.default_context());
        let is_last = self.on_seat(Amo::Load, 0) & SUCCESSOR == 0
            && self.on_tail(Amo::CompareSwap, 0, self.ticket()) == self.ticket();
        if !is_last {
            self.tell(self.await_bits(None, SUCCESSOR), GRANTED);
        }
        self.leave_seat();
        Ok(())
    }
}
