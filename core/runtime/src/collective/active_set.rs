//! How one of the deprecated active sets meets: by dissemination, through the user's `pSync`.
//!
//! In each round a member adds a *token* to another's counter, and takes one from its own. That
//! leaves the array as it was found, and keeps the token of a member that is a meeting ahead.
//!
//! A token names the set and has the signature's tag. The arguments go round the ring of the first
//! round, in a call's first meeting. A call with arguments always has a second, which nobody leaves
//! until every member has checked and cleared them.

use std::fmt;
use std::ptr;

use symheap_proxy::descriptor::Amo;
use symheap_proxy::{Action, Atomic, MAX_PES};

use super::Signature;
use super::signature::ARGUMENTS;
use crate::condition::load;
use crate::context::SYSTEM_LANE;
use crate::error::{Error, SmallResult};
use crate::gpu::Probe;
use crate::space::Symmetric;
use crate::team::Team;
use crate::wait::Call;
use crate::watch::Need;

/// A `pSync` array has the arguments, a counter for each round, and then the board.
const ROUNDS: usize = MAX_PES.ilog2() as usize;
const BOARD: usize = ARGUMENTS + ROUNDS;
pub(super) const SYNC_WORDS: usize = BOARD + 1;

/// From the low end, a token is a count of 1, a tag, and the set's stride, start and size.
const COUNT_BITS: u32 = 6;
const SET_SHIFT: u32 = COUNT_BITS + u16::BITS;
const STRIDE_BITS: u32 = 5;
const START_BITS: u32 = MAX_PES.ilog2();

// Programs have arrays of SHMEM_SYNC_SIZE words compiled in. A size may be `MAX_PES` itself.
const _: () = assert!(SYNC_WORDS <= 32 && SET_SHIFT + STRIDE_BITS + 2 * START_BITS < u64::BITS);

/// The members of a deprecated collective, as C passes them.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ActiveSet {
    pub start: i32,
    pub log_stride: i32,
    pub size: i32,
    pub sync: *mut i64,
}

/// A checked set's three numbers, as they are in a token.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Members(u64);

impl Members {
    pub fn of(ActiveSet { start, log_stride, size, .. }: ActiveSet) -> Self {
        Self(((size as u64) << START_BITS | start as u64) << STRIDE_BITS | log_stride as u64)
    }

    /// The start, the stride's logarithm and the size.
    fn numbers(self) -> [u64; 3] {
        let rest = self.0 >> STRIDE_BITS;
        [rest % (1 << START_BITS), self.0 % (1 << STRIDE_BITS), rest >> START_BITS]
    }

    /// The member that sends to `pe` in a round, unless the numbers are those of no such set.
    fn sender(self, pe: u32, round: u32) -> Option<u32> {
        let [start, log_stride, size] = self.numbers();
        let rank = u64::from(pe).checked_sub(start)? >> log_stride;
        let behind = (rank + size).checked_sub(1 << round)?.checked_rem(size)?;
        u32::try_from(start + (behind << log_stride)).ok()
    }
}

impl fmt::Display for Members {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let [start, log_stride, size] = self.numbers();
        write!(out, "the active set of start {start}, logPE_stride {log_stride} and size {size}")
    }
}

/// A checked `pSync` array, and the set that meets through it.
#[derive(Clone, Copy)]
pub(super) struct SyncArray<'a> {
    pub words: Symmetric<'a>,
    pub members: Members,
}

impl<'a> SyncArray<'a> {
    pub fn board(self) -> Symmetric<'a> {
        self.words.plus(8 * BOARD)
    }
}

fn add(operand: u64) -> Action {
    Action::Atomic { atomic: Atomic::new(Amo::Add, operand), old: ptr::null_mut() }
}

impl Call<'_> {
    /// `team` lists the set's members, and counts the meetings of this one call.
    pub(super) async fn meet_set(
        &self,
        team: &Team,
        sync: SyncArray<'_>,
        signature: Signature,
    ) -> SmallResult<()> {
        self.pe.note_change(self.routine);
        let (rank, size, me) = (team.rank(), team.size(), self.pe.me());
        let token = sync.members.0 << SET_SHIFT | u64::from(signature.tag) << COUNT_BITS | 1;
        let is_first = team.next_step() == 1;
        for round in 0..size.next_power_of_two().ilog2() {
            let [receiver, sender] = [rank + (1 << round), rank + size - (1 << round)]
                .map(|rank| team.members[(rank % size) as usize].pe);
            let counter = sync.words.plus(8 * (ARGUMENTS + round as usize));
            let has_arguments = is_first && round == 0;
            let len = |tag| if has_arguments { 8 * Signature::count(tag) } else { 0 };
            let put = Action::Put { source: signature.arguments.as_ptr().cast() };
            // SAFETY: `with_active_set` checked the array, and so few bytes are copied at once.
            unsafe {
                self.start(SYSTEM_LANE, receiver, sync.words, len(signature.tag), put).await;
                self.start(SYSTEM_LANE, receiver, counter, 8, add(token)).await;
            }
            self.pe.flush();
            let mut probe = Probe::new(self.pe, Some(counter), 8);
            // SAFETY: the view is of the checked word.
            let look = || Some(unsafe { load(probe.look()?, 8) }).filter(|sum| *sum != 0);
            let need = || Need::Exchange(team.meeting(signature.to_string(), sender, false));
            let sum = self.until_about(look, need).await;
            // With two tokens the sender has left this meeting, which it does only if all agree.
            let seen = if sum % (1 << COUNT_BITS) == 1 { sum } else { token };
            let (members, tag) = (Members(seen >> SET_SHIFT), (seen >> COUNT_BITS) as u16);
            if members != sync.members || (tag != signature.tag && !has_arguments) {
                let [ours, theirs] = [(signature.tag, sync.members), (tag, members)]
                    .map(|(tag, members)| format!("{} on {members}", Signature::noun(tag)));
                if ours == theirs {
                    // The member that has the arguments says how the calls differ.
                    self.until_about(|| None::<()>, need).await;
                }
                let pe = members.sender(me, round).unwrap_or(sender);
                return Err(Error::Mismatch { ours, pe, theirs }.into());
            }
            if has_arguments {
                let theirs = self.take_arguments(sync, tag).await;
                if theirs != signature {
                    return Err(signature.mismatch(self.pe.spaces(), sender, theirs).into());
                }
            }
            // SAFETY: as above.
            unsafe { self.start(SYSTEM_LANE, me, counter, 8, add(token.wrapping_neg())) }.await;
        }
        Ok(())
    }

    /// The signature of the member whose token has just come. It leaves zeros in the array.
    async fn take_arguments(&self, sync: SyncArray<'_>, tag: u16) -> Signature {
        let (mut arguments, len) = ([0u64; ARGUMENTS], 8 * Signature::count(tag));
        if len > 0 {
            // SAFETY: the words are this PE's own, and were written before the token.
            unsafe {
                self.copy(arguments.as_mut_ptr().cast(), sync.words.local(), len).await;
                self.copy(sync.words.local(), [0u8; 8 * ARGUMENTS].as_ptr(), len).await;
            }
        }
        Signature { tag, arguments }
    }
}
