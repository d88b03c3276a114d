//! Reductions and scans.
//!
//! A small one goes in an exchange. Otherwise each member *owns* a piece of the array: it
//! reads that piece from every source, combines the values in rank order, and writes the result
//! to every destination. One PE computes each element, so all get the same bits; and only the
//! owner touches a piece, so `dest` may be `source`. Across nodes a reduction does this twice,
//! within each node and then among the leaders, so that the network carries one copy a node.
//! Where the model finds it faster, the leaders use an algorithm of `leaders` instead.
//!
//! `reduce_on_cpu` and `reduce_on_gpu` do the work on one piece.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use parking_lot::Mutex;
use symheap_base::SmallResult;
use symheap_memory::Symmetric;
use symheap_proxy::{Dest, Side, Source};

use super::channel::Channel;
use super::exchange::{PAYLOAD_BYTES, Value, combine, combine_bytes, through_leaders};
use super::gpu_reducer::GpuReducer;
use super::group::Group;
use super::leaders;
use super::model::Algorithm;
use super::operation::{Operation, Prefix};
use super::participant::Participant;
use super::reduce_on_cpu::{self, Scratch, ScratchPool};
use super::reduce_on_gpu;
use super::signature::Signature;
use super::transfer::piece;
use super::work::{Plan, Work};
use crate::buffer::Input;
use crate::local;
use crate::team::Team;
use crate::wait::Waiter;

/// How much the CPU combines for a busy GPU before it asks the GPU again.
const STAND_IN_BYTES: usize = 4 << 20;

/// What a PE's large reductions work with.
#[derive(Default)]
pub struct Reductions {
    pub(crate) gpu: Mutex<Option<Box<dyn GpuReducer>>>,
    scratch: ScratchPool,
}

impl Reductions {
    /// `source` is a whole number of the operation's elements.
    #[inline]
    pub async fn reduce(
        &self,
        waiter: &Waiter<'_>,
        group: Group<'_>,
        (dest, source): (usize, Input),
        operation: Operation,
    ) -> SmallResult<()> {
        let (team, len) = (group.team, source.len());
        let signature = Signature::of_reduction(len, operation);
        if len == 0 {
            return group.sync_empty(waiter, &signature).await;
        }
        let dest = waiter.spaces().find(dest, len)?;
        if group.has_slot_for(len) {
            let (dest, source) = (dest.local().dest(), source.check(waiter.transport, "source")?);
            let value = Value { dest, source, operation: &operation, root: None };
            return combine(waiter, team, &signature, &value).await;
        }
        let source = waiter.spaces().find_source(source.address(), len)?;
        let signature = &signature.with_dest(dest).with_source(source);
        let among = |source, contributors, receivers| {
            let plan = Plan::Reduce { contributors, receivers };
            self.combine_own_piece(Work { waiter, group, source, dest, operation, plan })
        };
        let is_on_gpu = dest.side() == Side::Gpu || source.side() == Side::Gpu;
        let choice = group.model(waiter).map(|model| model.reduce(len, is_on_gpu).0);
        if let Some(algorithm) = choice.filter(|choice| *choice != Algorithm::Pieces) {
            group.require_arrays_first(waiter, signature, &[source, dest]).await?;
            group.sync_nodes(waiter, signature).await?;
            // Leaders that fetch each other's values need them all in the same array.
            let is_fetched = algorithm == Algorithm::FetchedHalves;
            let is_gathered = team.near.len() > 1 || is_fetched && team.has_neighbours();
            if is_gathered {
                among(source, &team.near, &team.near[..1]).await?;
            }
            let own = if is_gathered { dest } else { source };
            let with_partner = async |partner: u32, source, part| {
                let me = team.rank();
                let plan = Plan::Reduce {
                    contributors: &[me.min(partner), me.max(partner)],
                    receivers: &[me],
                };
                let work = Work { waiter, group, source, dest, operation, plan };
                self.combine_part(&work, usize::from(me > partner), part).await
            };
            through_leaders(Participant::begin(waiter, team, signature), async |channel| {
                if is_fetched {
                    return leaders::reduce_by_fetched_halves(channel, own, dest, with_partner)
                        .await;
                }
                self.among_leaders(channel, (dest, own.local().source()), &operation, algorithm)
                    .await
            })
            .await?;
            return group.copy_from_leaders(waiter, signature, dest).await;
        }
        group.sync(waiter, signature).await?;
        group.require_arrays(&[source, dest])?;
        if team.nodes() == 1 {
            among(source, &team.near, &team.near).await?;
        } else if !team.has_neighbours() {
            among(source, &team.leaders, &team.leaders).await?;
        } else {
            among(source, &team.near, &team.near[..1]).await?;
            group.sync(waiter, signature).await?;
            among(dest, &team.leaders, &team.leaders).await?;
            group.sync(waiter, signature).await?;
            return group.copy_from_leaders(waiter, signature, dest).await;
        }
        group.sync(waiter, signature).await
    }

    /// Runs one of the `leaders`' reductions on the program's arrays. Those that the CPU may not
    /// compute on go through scratch memory.
    async fn among_leaders<'a>(
        &self,
        channel: &Channel<'a>,
        (dest, source): (Symmetric<'a>, Source),
        operation: &Operation,
        algorithm: Algorithm,
    ) -> SmallResult<()> {
        let (Participant { waiter, team, .. }, result) = (channel.me, dest.local().dest());
        let is_direct = dest.side() == Side::Host && !team.has_racing_arrays();
        let scratch = (!is_direct).then(|| Scratch::whole(&self.scratch, dest.len()));
        let value = scratch.as_ref().map_or(result, |scratch| scratch.at(0, dest.len()));
        if value.source().address() != source.address() {
            local::copy(waiter, value, source).await;
        }
        if algorithm == Algorithm::Halving {
            return leaders::reduce_by_halves(channel, value, dest, operation).await;
        }
        leaders::reduce(channel, value, operation, algorithm).await?;
        if !is_direct {
            local::copy(waiter, result, value.source()).await;
        }
        Ok(())
    }

    /// Prefix sums of symmetric arrays of `len` bytes, a whole number of the operation's elements.
    pub async fn scan(
        &self,
        waiter: &Waiter<'_>,
        group: Group<'_>,
        (dest, source, len): (usize, usize, usize),
        operation: Operation,
        prefix: Prefix,
    ) -> SmallResult<()> {
        let signature = Signature::of_scan(len, operation, prefix == Prefix::Exclusive);
        if len == 0 {
            return group.sync_empty(waiter, &signature).await;
        }
        let (dest, source) =
            (waiter.spaces().find(dest, len)?, waiter.spaces().find_source(source, len)?);
        if group.has_slot_for(len.saturating_mul(group.size() as usize)) {
            let arrays = (dest.local().dest(), source.local().source());
            return scan_in_one_exchange(waiter, group.team, &signature, arrays, operation, prefix)
                .await;
        }
        let signature = signature.with_dest(dest).with_source(source);
        group.sync(waiter, &signature).await?;
        group.require_arrays(&[source, dest])?;
        let plan = Plan::Scan(prefix);
        self.combine_own_piece(Work { waiter, group, source, dest, operation, plan }).await?;
        group.sync(waiter, &signature).await
    }

    /// Does this PE's share, if it is among the contributors.
    async fn combine_own_piece(&self, work: Work<'_>) -> SmallResult<()> {
        let team = work.group.team;
        let (owners, index) = match work.plan {
            Plan::Reduce { contributors, .. } => {
                (contributors.len(), contributors.binary_search(&team.rank()))
            }
            Plan::Scan(_) => (team.size() as usize, Ok(team.rank() as usize)),
        };
        let Ok(index) = index else { return Ok(()) };
        self.combine_part(&work, index, piece(work.source.len(), owners, index)).await
    }

    /// Combines some bytes of the arrays, as the contributor at `index`. A kernel does as much of
    /// that as it can, and the CPU the rest.
    async fn combine_part(
        &self,
        work: &Work<'_>,
        index: usize,
        mut rest: Range<usize>,
    ) -> SmallResult<()> {
        while !rest.is_empty() {
            let mut end = rest.end;
            if let Some(arithmetic) = reduce_on_gpu::arithmetic(work) {
                rest.start =
                    reduce_on_gpu::combine(work, &self.gpu, arithmetic, rest.clone()).await?;
                end = end.min(rest.start + STAND_IN_BYTES);
            }
            let part = rest.start..end;
            match work.plan {
                _ if rest.is_empty() => {}
                Plan::Reduce { contributors, receivers } => {
                    reduce_on_cpu::reduce(
                        work,
                        &self.scratch,
                        (contributors, receivers),
                        index,
                        part,
                    )
                    .await;
                }
                Plan::Scan(prefix) => reduce_on_cpu::scan(work, &self.scratch, prefix, part).await,
            }
            rest.start = end;
        }
        Ok(())
    }
}

/// Gathers every member's values, and adds up those that this member's prefix has.
async fn scan_in_one_exchange(
    waiter: &Waiter<'_>,
    team: &Team,
    signature: &Signature,
    (dest, source): (Dest, Source),
    operation: Operation,
    prefix: Prefix,
) -> SmallResult<()> {
    let (len, rank) = (source.len(), team.rank() as usize);
    // The type aligns the values for any element.
    let mut room = [0u128; PAYLOAD_BYTES / size_of::<u128>()];
    let all = &mut cast_slice_mut(&mut room)[..len * team.size() as usize];
    local::read(waiter, source, &mut all[rank * len..][..len]).await;
    combine_bytes(waiter, team, signature, all, &Operation::MERGE).await?;
    let count = rank + usize::from(prefix == Prefix::Inclusive);
    if count == 0 {
        all[..len].fill(0);
    }
    // SAFETY: the values are left alone until the copy, which is their last use, has finished.
    let all = unsafe { Dest::of(all) };
    let sum = all.slice(0, len);
    (1..count).for_each(|rank| operation.apply(sum, all.slice(rank * len, len).source()));
    local::copy(waiter, dest, sum.source()).await;
    Ok(())
}
