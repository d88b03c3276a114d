//! Collect, fcollect and alltoall.
//!
//! On one node, each member puts its pieces where they belong, between two synchronizations. Across
//! nodes the model may choose to do without the first, or to have the leaders concatenate.

use bytemuck::{cast_slice, cast_slice_mut};
use symheap_base::{Error, SmallResult, bytes};
use symheap_memory::Symmetric;
use symheap_proxy::{Action, Source};

use super::agree::gather_words;
use super::channel::Channel;
use super::exchange::{PAYLOAD_BYTES, combine_bytes, sync_node, through_leaders};
use super::group::Group;
use super::model::Algorithm;
use super::operation::Operation;
use super::participant::Participant;
use super::signature::{Kind, Signature};
use super::{leaders, transfer};
use crate::buffer::Input;
use crate::local;
use crate::strided::{LOCAL_ARRAY, Strided};
use crate::team::Team;
use crate::wait::Waiter;

/// One member's side of a collect or an fcollect.
struct Concatenation<'a, F> {
    waiter: &'a Waiter<'a>,
    group: Group<'a>,
    dest: Symmetric<'a>,
    source: Source,
    /// Where a rank's piece starts in `dest`. For the team's size, it is where the last one ends.
    offset: F,
}

impl<F: Fn(u32) -> usize> Concatenation<'_, F> {
    /// Starts a put of this member's piece into a member's `dest`.
    async fn put_to(&self, rank: u32) {
        let Self { waiter, group: Group { team, .. }, dest, source, .. } = *self;
        let piece = dest.slice((self.offset)(team.rank()), source.len());
        transfer::start(waiter, team.pe(rank), piece, Action::Put(source)).await;
    }

    async fn in_one_exchange(&self, signature: &Signature) -> SmallResult<()> {
        let Self { waiter, group: Group { team, .. }, dest, source, .. } = *self;
        let all = &mut [0; PAYLOAD_BYTES][..dest.len()];
        local::read(waiter, source, &mut all[(self.offset)(team.rank())..][..source.len()]).await;
        combine_bytes(waiter, team, signature, all, &Operation::MERGE).await?;
        local::write(waiter, dest.local().dest(), all).await;
        Ok(())
    }

    /// `has_synchronized` says that every member is known to be in the call, with this `dest`.
    async fn in_place(&self, signature: &Signature, has_synchronized: bool) -> SmallResult<()> {
        let Self { waiter, group, dest, .. } = *self;
        let choice = group.model(waiter).map(|model| model.concatenate(dest.len()).0);
        if let Some(algorithm) = choice.filter(|choice| *choice != Algorithm::Puts) {
            group.require_arrays_first(waiter, signature, &[dest]).await?;
            if !has_synchronized {
                group.sync_nodes(waiter, signature).await?;
            }
            self.put_to(group.team.near[0]).await;
            through_leaders(Participant::begin(waiter, group.team, signature), async |channel| {
                leaders::concatenate(channel, dest, &self.offset, algorithm).await
            })
            .await?;
            return group.copy_from_leaders(waiter, signature, dest).await;
        }
        if !has_synchronized {
            group.sync(waiter, signature).await?;
        }
        group.require_arrays(&[dest])?;
        group.put_to_all(waiter, signature, async |rank| self.put_to(rank).await).await
    }
}

/// Concatenates pieces of one size.
pub async fn fcollect(
    waiter: &Waiter<'_>,
    group: Group<'_>,
    dest: usize,
    source: Input,
) -> SmallResult<()> {
    let len = source.len();
    let signature = Signature::new(Kind::Fcollect, len);
    if len == 0 {
        return group.sync_empty(waiter, &signature).await;
    }
    let dest = waiter.spaces().find(dest, bytes(group.size() as usize, len)?)?;
    let source = source.check(waiter.transport, "source")?;
    let work = Concatenation { waiter, group, dest, source, offset: |rank| rank as usize * len };
    if group.has_slot_for(dest.len()) {
        return work.in_one_exchange(&signature).await;
    }
    work.in_place(&signature.with_dest(dest), false).await
}

/// What the members of a collect across nodes tell each other first. Each has an equal share of one
/// exchange: the size of its piece, and then the piece itself if it fits. If all do, the collect
/// needs no second exchange.
struct Shares {
    words: [u64; PAYLOAD_BYTES / 8],
    /// The words in a share.
    each: usize,
    members: usize,
}

impl Shares {
    /// `None` on one node, where a second exchange costs less than the shares' cache lines would,
    /// and for a team so large that a share has no room for a piece.
    fn new(waiter: &Waiter, group: Group) -> Option<Self> {
        let (words, members) = ([0; PAYLOAD_BYTES / 8], group.size() as usize);
        let each = words.len() / members;
        (each > 1 && group.model(waiter).is_some()).then_some(Self { words, each, members })
    }

    /// Fills in every member's share, and returns their sizes.
    async fn exchange(
        &mut self,
        waiter: &Waiter<'_>,
        team: &Team,
        signature: &Signature,
        source: Source,
    ) -> SmallResult<Vec<u64>> {
        let all = &mut self.words[..self.each * self.members];
        let own = &mut all[team.rank() as usize * self.each..][..self.each];
        own[0] = source.len() as u64;
        if let Some(room) = cast_slice_mut(&mut own[1..]).get_mut(..source.len()) {
            local::read(waiter, source, room).await;
        }
        combine_bytes(waiter, team, signature, cast_slice_mut(all), &Operation::MERGE).await?;
        Ok(all.iter().step_by(self.each).copied().collect())
    }

    /// The pieces by rank, if every one has fitted.
    fn pieces(&self) -> Option<impl Iterator<Item = &[u8]>> {
        let shares = self.words.chunks_exact(self.each).take(self.members);
        let pieces = shares.map(|share| cast_slice(&share[1..]).get(..share[0] as usize));
        pieces.clone().all(|piece| piece.is_some()).then(|| pieces.flatten())
    }
}

/// Concatenates pieces of any sizes in a `dest` of `room` bytes, and returns their total.
pub async fn collect(
    waiter: &Waiter<'_>,
    group: Group<'_>,
    (dest, room): (usize, usize),
    source: Input,
) -> SmallResult<usize> {
    let signature = Signature::of_collect(waiter.spaces().find(dest, 1).ok());
    let source = source.check(waiter.transport, "source")?;
    let mut shares = Shares::new(waiter, group);
    let mut ends = match &mut shares {
        Some(shares) => shares.exchange(waiter, group.team, &signature, source).await?,
        None => gather_words(waiter, group, signature, source.len() as u64).await?,
    };
    let total = ends.iter_mut().fold(0, |total: u64, end| {
        *end = total.saturating_add(*end);
        *end
    }) as usize;
    if total > room {
        let space = "the destination";
        return Err(Error::PastTheEnd { address: dest, len: total, space, room }.into());
    }
    if total == 0 {
        return group.sync(waiter, &signature).await.map(|()| 0);
    }
    let dest = waiter.spaces().find(dest, total)?;
    let offset = |rank: u32| rank.checked_sub(1).map_or(0, |last| ends[last as usize] as usize);
    if let Some(pieces) = shares.as_ref().and_then(Shares::pieces) {
        group.require_arrays(&[dest])?;
        for (rank, piece) in (0..).zip(pieces).filter(|(_, piece)| !piece.is_empty()) {
            local::write(waiter, dest.local().dest().slice(offset(rank), piece.len()), piece).await;
        }
        return Ok(total);
    }
    Concatenation { waiter, group, dest, source, offset }.in_place(&signature, true).await?;
    Ok(total)
}

/// Member `i`'s `j`th piece becomes member `j`'s `i`th. `piece` is the shape of one, and `source`
/// is the local span of that shape repeated for each member.
pub async fn alltoall(
    waiter: &Waiter<'_>,
    group: Group<'_>,
    (dest, source): (usize, Input),
    piece: Strided,
) -> SmallResult<()> {
    let piece_bytes = bytes(piece.count, piece.block)?;
    let signature = Signature::of_alltoall(piece_bytes, piece);
    let (team, whole) = (group.team, piece.repeated(group.size())?);
    if whole.is_empty() {
        return group.sync_empty(waiter, &signature).await;
    }
    let (start, len) = whole.symmetric_span(dest)?;
    let span = waiter.spaces().find(start, len)?;
    let source = source.check(waiter.transport, LOCAL_ARRAY)?;
    let signature = &signature.with_dest(span.slice(dest - start, 0));
    // The blocks that go from one member to another: each one's place in `dest`, and its source.
    let blocks = |from: u32, to: u32| {
        let firsts = [from, to].map(|rank| rank as usize * piece.count);
        let place = move |(there, here, len)| (span.slice(there, len), source.slice(here, len));
        whole.blocks(firsts, piece.count).map(place)
    };
    let put_to = async |rank| {
        for (there, here) in blocks(team.rank(), rank) {
            transfer::start(waiter, team.pe(rank), there, Action::Put(here)).await;
        }
    };

    if group.model(waiter).is_some_and(|model| model.alltoall(piece_bytes).0 == Algorithm::Sends) {
        group.require_arrays_first(waiter, signature, &[span]).await?;
        let me = Participant::begin(waiter, team, signature);
        Channel::with(me, async |channel| {
            for rank in group.far_ranks() {
                let parts = blocks(team.rank(), rank).map(|(_, here)| here);
                channel.send_parts(rank, piece_bytes, parts).await;
            }
            sync_node(me).await?;
            for &rank in &team.near {
                put_to(rank).await;
            }
            for rank in group.far_ranks().rev() {
                let parts = blocks(rank, team.rank()).map(|(there, _)| there.local().dest());
                channel.receive_into(rank, parts).await?;
            }
            Ok(())
        })
        .await?;
        return group.sync_nodes(waiter, signature).await;
    }
    group.sync(waiter, signature).await?;
    group.require_arrays(&[span])?;
    group.put_to_all(waiter, signature, put_to).await
}
