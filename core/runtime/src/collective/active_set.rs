//! How one of the deprecated active sets synchronizes: by dissemination, through the program's
//! `pSync`.
//!
//! In each round a member adds a *token* to a counter in another member's array, waits for one in
//! its own, and subtracts it. That leaves the array as it was found, and keeps the token of a
//! member that is one synchronization ahead.
//!
//! A token encodes the set and the signature's tag, so that a mismatch shows. A signature's
//! arguments do not fit in it. So in a call's first synchronization each member also puts them in
//! the next member's array, where they are compared and cleared. A call with arguments always
//! synchronizes twice, so that nobody returns before they have been cleared.

use std::fmt;

use bytemuck::{cast_slice, cast_slice_mut};
use symheap_base::{Error, Need, Result, SmallResult};
use symheap_memory::{Spaces, Symmetric};
use symheap_proxy::descriptor::Amo;
use symheap_proxy::{Action, Atomic, MAX_PES};

use super::signature::Signature;
use super::transfer;
use crate::call::Call;
use crate::envelope::ARGUMENTS;
use crate::local::{self, Probe};
use crate::team::Team;
use crate::wait::Waiter;

/// A `pSync` array has the arguments, a counter for each round, and then the posted word.
const ROUNDS: usize = MAX_PES.ilog2() as usize;
const POSTED_WORD: usize = ARGUMENTS + ROUNDS;
const SYNC_WORDS: usize = POSTED_WORD + 1;

/// From the low end, a token is a count of 1, a tag, and the set's stride, start and size.
const COUNT_BITS: u32 = 6;
const SET_SHIFT: u32 = COUNT_BITS + u16::BITS;
const STRIDE_BITS: u32 = 5;
const START_BITS: u32 = MAX_PES.ilog2();

// Programs have arrays of SHMEM_SYNC_SIZE words compiled in. A size may be `MAX_PES` itself.
const _: () = assert!(SYNC_WORDS <= 32 && SET_SHIFT + STRIDE_BITS + 2 * START_BITS < u64::BITS);

/// The members of a deprecated collective, and the address of their `pSync` array.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ActiveSet {
    pub start: i32,
    pub log_stride: i32,
    pub size: i32,
    pub sync: usize,
}

/// A set's three numbers, as they are in a token.
#[derive(Clone, Copy, PartialEq)]
struct Members(u64);

impl Members {
    fn of(ActiveSet { start, log_stride, size, .. }: ActiveSet) -> Self {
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

/// A checked `pSync` array, and the set that synchronizes through it.
pub(super) struct SyncArray<'a> {
    words: Symmetric<'a>,
    members: Members,
}

fn add(operand: u64) -> Action {
    Action::Atomic { atomic: Atomic::new(Amo::Add, operand), width: 8 }
}

impl<'a> SyncArray<'a> {
    #[inline]
    pub fn new(spaces: &'a Spaces, set: ActiveSet) -> Result<Self> {
        Ok(Self { words: spaces.find_words(set.sync, 8, SYNC_WORDS)?, members: Members::of(set) })
    }

    pub fn posted_word(&self) -> Symmetric<'a> {
        self.words.slice(8 * POSTED_WORD, 8)
    }

    /// `team` lists the set's members, and counts the synchronizations of this one call.
    pub async fn sync(
        &self,
        waiter: &Waiter<'_>,
        team: &Team,
        signature: &Signature,
    ) -> SmallResult<()> {
        Call::of(waiter).note_change();
        let (rank, size, me) = (team.rank(), team.size(), waiter.transport.me());
        let token = self.members.0 << SET_SHIFT | u64::from(signature.tag) << COUNT_BITS | 1;
        let is_first = team.next_exchange() == 1;
        for round in 0..size.next_power_of_two().ilog2() {
            let [receiver, sender] =
                [rank + (1 << round), rank + size - (1 << round)].map(|rank| team.pe(rank % size));
            let counter = self.words.slice(8 * (ARGUMENTS + round as usize), 8);
            let has_arguments = is_first && round == 0;
            if has_arguments {
                let arguments = &signature.arguments[..Signature::count(signature.tag)];
                transfer::put_bytes(waiter, receiver, self.words, cast_slice(arguments)).await;
            }
            transfer::start(waiter, receiver, counter, add(token)).await;
            waiter.flush();
            let mut probe = Probe::new(waiter.engine().gpu(), counter.local().source(), 8);
            let look = || Some(probe.look()?.load(0)).filter(|sum| *sum != 0);
            let need =
                || Need::Exchange(team.describe_exchange(signature.to_string(), sender, false));
            let sum = waiter.until_about(look, need).await;
            // With two tokens the sender has gone on, which it does only if all members agree.
            let seen = if sum % (1 << COUNT_BITS) == 1 { sum } else { token };
            let (members, tag) = (Members(seen >> SET_SHIFT), (seen >> COUNT_BITS) as u16);
            if members != self.members || (tag != signature.tag && !has_arguments) {
                let [ours, theirs] = [(signature.tag, self.members), (tag, members)]
                    .map(|(tag, members)| format!("{} on {members}", Signature::noun(tag)));
                if ours == theirs {
                    // The member that has the arguments says how the calls differ.
                    waiter.until_about(|| None::<()>, need).await;
                }
                let pe = members.sender(me, round).unwrap_or(sender);
                return Err(Error::Mismatch { ours, pe, theirs }.into());
            }
            if has_arguments {
                let theirs = self.take_arguments(waiter, tag).await;
                if theirs != *signature {
                    return Err(signature.mismatch(waiter.spaces(), sender, theirs).into());
                }
            }
            transfer::start(waiter, me, counter, add(token.wrapping_neg())).await;
        }
        Ok(())
    }

    /// The signature of the member whose token has just come. It wrote its arguments before that
    /// token, and this leaves zeros in their place.
    async fn take_arguments(&self, waiter: &Waiter<'_>, tag: u16) -> Signature {
        let (mut arguments, count) = ([0u64; ARGUMENTS], Signature::count(tag));
        let words = self.words.slice(0, 8 * count).local();
        local::read(waiter, words.source(), cast_slice_mut(&mut arguments[..count])).await;
        local::write(waiter, words.dest(), &[0; 8 * ARGUMENTS][..8 * count]).await;
        Signature { tag, arguments }
    }
}
