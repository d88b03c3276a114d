//! Collect, fcollect and alltoall. Each member puts its pieces where they belong, between two
//! synchronizations.

use symheap_base::{Error, SmallResult, bytes};
use symheap_memory::Symmetric;
use symheap_proxy::{Action, Source};

use super::agree::gather_words;
use super::exchange::{PAYLOAD_BYTES, combine_bytes};
use super::group::Group;
use super::operation::Operation;
use super::signature::{Kind, Signature};
use super::transfer;
use crate::buffer::Input;
use crate::local;
use crate::strided::{LOCAL_ARRAY, Strided};
use crate::wait::Waiter;

/// Starts a put of `source` at `offset` in every member's `dest`.
async fn put_to_all(
    waiter: &Waiter<'_>,
    group: Group<'_>,
    dest: Symmetric<'_>,
    offset: usize,
    source: Source,
) {
    let piece = dest.slice(offset, source.len());
    for rank in group.staggered_ranks() {
        transfer::start(waiter, group.team.pe(rank), piece, Action::Put(source)).await;
    }
}

/// Concatenates pieces of one size.
pub async fn fcollect(
    waiter: &Waiter<'_>,
    group: Group<'_>,
    dest: usize,
    source: Input,
) -> SmallResult<()> {
    let (team, len) = (group.team, source.len());
    let signature = Signature::new(Kind::Fcollect, len);
    if len == 0 {
        return group.sync_empty(waiter, &signature).await;
    }
    let total = bytes(team.size() as usize, len)?;
    let (dest, offset) = (waiter.spaces().find(dest, total)?, team.rank() as usize * len);
    let source = source.check(waiter.transport, "source")?;
    if group.has_slot_for(total) {
        let all = &mut [0; PAYLOAD_BYTES][..total];
        local::read(waiter, source, &mut all[offset..offset + len]).await;
        combine_bytes(waiter, team, &signature, all, &Operation::MERGE).await?;
        local::write(waiter, dest.local().dest(), all).await;
        return Ok(());
    }
    let signature = signature.with_dest(dest);
    group.sync(waiter, &signature).await?;
    group.require_array(dest)?;
    put_to_all(waiter, group, dest, offset, source).await;
    group.drain_and_sync(waiter, &signature).await
}

/// Concatenates pieces of any sizes in a `dest` of `room` bytes, and returns their total.
pub async fn collect(
    waiter: &Waiter<'_>,
    group: Group<'_>,
    (dest, room): (usize, usize),
    source: Input,
) -> SmallResult<usize> {
    let signature = Signature::of_collect(waiter.spaces().find(dest, 1).ok());
    let sizes = gather_words(waiter, group, signature, source.len() as u64).await?;
    let sum =
        |sizes: &[u64]| sizes.iter().fold(0usize, |sum, size| sum.saturating_add(*size as usize));
    let total = sum(&sizes);
    if total > room {
        let space = "the destination";
        return Err(Error::PastTheEnd { address: dest, len: total, space, room }.into());
    }
    if total > 0 {
        let (dest, offset) =
            (waiter.spaces().find(dest, total)?, sum(&sizes[..group.team.rank() as usize]));
        group.require_array(dest)?;
        put_to_all(waiter, group, dest, offset, source.check(waiter.transport, "source")?).await;
    }
    group.drain_and_sync(waiter, &signature).await.map(|()| total)
}

/// Member `i`'s `j`th piece becomes member `j`'s `i`th. `piece` is the shape of one, and `source`
/// is the local span of that shape repeated for each member.
pub async fn alltoall(
    waiter: &Waiter<'_>,
    group: Group<'_>,
    (dest, source): (usize, Input),
    piece: Strided,
) -> SmallResult<()> {
    let signature = Signature::of_alltoall(bytes(piece.count, piece.block)?, piece);
    let (team, whole) = (group.team, piece.repeated(group.size())?);
    if whole.is_empty() {
        return group.sync_empty(waiter, &signature).await;
    }
    let (start, len) = whole.symmetric_span(dest)?;
    let span = waiter.spaces().find(start, len)?;
    let source = source.check(waiter.transport, LOCAL_ARRAY)?;
    let signature = signature.with_dest(span.slice(dest - start, 0));
    group.sync(waiter, &signature).await?;
    group.require_array(span)?;
    for rank in group.staggered_ranks() {
        let firsts = [team.rank(), rank].map(|rank| rank as usize * piece.count);
        for (there, here, len) in whole.blocks(firsts, piece.count) {
            let put = Action::Put(source.slice(here, len));
            transfer::start(waiter, team.pe(rank), span.slice(there, len), put).await;
        }
    }
    group.drain_and_sync(waiter, &signature).await
}
