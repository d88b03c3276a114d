//! All-gathers of one word from each member. The library uses them for itself: to exchange areas in
//! a split and sizes in a collect, and to make an allocation fail on every member if it fails on
//! one.

use bytemuck::cast_slice_mut;
use symheap_base::{Error, Result};
use symheap_proxy::{Action, Dest};

use super::exchange::{PAYLOAD_BYTES, combine_bytes};
use super::group::Group;
use super::operation::Operation;
use super::signature::{Kind, Signature};
use super::transfer;
use crate::call::Call;
use crate::local;
use crate::team::Team;
use crate::wait::Waiter;

/// What a member that has failed gives instead of its word.
const FAILED: u64 = u64::MAX;

/// Every member's word, by rank.
pub async fn gather_words(
    waiter: &Waiter<'_>,
    group: Group<'_>,
    signature: Signature,
    mine: u64,
) -> Result<Vec<u64>> {
    let team = group.team;
    let mut words = vec![0u64; team.size() as usize];
    let Some(posted) = group.posted_word() else {
        // Even for thousands of members, these exchanges cost less than a message to each would.
        words[team.rank() as usize] = mine;
        for part in cast_slice_mut(&mut words).chunks_mut(PAYLOAD_BYTES) {
            combine_bytes(waiter, team, &signature, part, &Operation::MERGE).await?;
        }
        return Ok(words);
    };
    // The others read this PE's word only between the two synchronizations.
    local::write(waiter, posted.local().dest(), &mine.to_ne_bytes()).await;
    group.sync(waiter, &signature).await?;
    // SAFETY: `words` is left alone until the gets have been drained.
    let all = unsafe { Dest::of(cast_slice_mut(&mut words)) };
    for rank in group.staggered_ranks() {
        let get = Action::Get(all.slice(8 * rank as usize, 8));
        transfer::start(waiter, team.pe(rank), posted, get).await;
    }
    group.drain_and_sync(waiter, &signature).await?;
    local::write(waiter, posted.local().dest(), &[0; 8]).await;
    Ok(words)
}

/// Every member's word by rank. If any member has failed, all get `Error::Refused` with the first
/// failure, so that they return from their collective alike.
pub async fn agree(
    waiter: &Waiter<'_>,
    team: &Team,
    signature: Signature,
    mine: Result<u64, &Error>,
) -> Result<Vec<u64>> {
    let words = gather_words(waiter, team.into(), signature, mine.unwrap_or(FAILED)).await?;
    let Some(rank) = words.iter().position(|word| *word == FAILED) else { return Ok(words) };
    let cause = mine.err().filter(|_| rank == team.rank() as usize).map(Error::to_string);
    let mut text = cause.unwrap_or_default().into_bytes();
    text.resize(PAYLOAD_BYTES, 0);
    combine_bytes(waiter, team, &signature, &mut text, &Operation::MERGE).await?;
    let cause = String::from_utf8_lossy(&text).trim_end_matches('\0').into();
    Err(Error::Refused { pe: team.members[rank].pe, cause })
}

/// Synchronizes all PEs in a nested finalize that must also wait for queued calls. It has a
/// finalize's signature, so the watchdog treats it as the last one, and cancels a queued wait that
/// keeps some PE from reaching it.
pub fn sync_nested_finalize(call: Call, world: &Team) -> Result<()> {
    let signature = Signature::new(Kind::Finalize, 1);
    call.block_on(async |waiter| gather_words(waiter, world.into(), signature, 0).await).map(drop)
}

/// Sets each bit that any member has set. A mismatch is reported as the call that comes next, which
/// has that kind and size.
pub fn merge_ahead_of(
    call: Call,
    team: &Team,
    bits: &mut [u8],
    (kind, size): (Kind, usize),
) -> Result<()> {
    let signature = Signature::ahead_of(kind, size);
    call.block_on(async |waiter| {
        for part in bits.chunks_mut(PAYLOAD_BYTES) {
            combine_bytes(waiter, team, &signature, part, &Operation::MERGE).await?;
        }
        Ok(())
    })
}
