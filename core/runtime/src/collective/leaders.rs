//! The algorithms that a team's leaders run among themselves, each in one exchange.

use std::iter::{self, Chain};
use std::ops::Range;

use symheap_base::SmallResult;
use symheap_memory::Symmetric;
use symheap_proxy::{Dest, Source};

use super::channel::Channel;
use super::model::Algorithm;
use super::operation::Operation;
use super::participant::Participant;
use super::patterns::{Doubling, Tree};
use crate::envelope::Purpose;
use crate::local;

/// The bytes of `len` that an index is left with after so many rounds of halving. Parts are whole
/// cache lines, and so whole elements.
fn half(len: usize, index: usize, rounds: u32) -> Range<usize> {
    (0..rounds).fold(0..len, |part, round| {
        let middle = part.end.min(part.start + (part.len() / 2).next_multiple_of(64));
        if index >> round & 1 == 0 { part.start..middle } else { middle..part.end }
    })
}

/// Combines the leaders' values by `Doubling` or a `Tree`, so that each has the same bits. A value is
/// host memory that nothing else uses, and may be empty.
pub async fn reduce(
    channel: &Channel<'_>,
    value: Dest,
    operation: &Operation,
    algorithm: Algorithm,
) -> SmallResult<()> {
    if algorithm == Algorithm::Tree {
        let tree = Tree::of(channel.me.team, 0);
        for (child, _) in tree.children() {
            operation.apply(value, channel.receive(child).await?.data.source());
        }
        if let Some(parent) = tree.parent() {
            channel.send(parent, value.source()).await;
        }
        return pass_down(channel, tree, value).await;
    }
    let plan = Doubling::of(channel.me.team);
    if let Some(mate) = plan.mate() {
        if plan.is_extra() {
            channel.send(mate, value.source()).await;
            return channel.receive_into(mate, [value]).await;
        }
        operation.apply(value, channel.receive(mate).await?.data.source());
    }
    for round in 0..plan.rounds {
        let (other, partner) = plan.partner(round);
        channel.send(partner, value.source()).await;
        let theirs = channel.receive(partner).await?;
        if plan.index() < other {
            operation.apply(value, theirs.data.source());
        } else {
            // Both partners compute this, so both put the lower ranks' value first.
            operation.apply(theirs.data, value.source());
            value.copy_from(theirs.data.source());
        }
    }
    if let Some(mate) = plan.mate() {
        channel.send(mate, value.source()).await;
    }
    Ok(())
}

/// As `reduce`, by `Halving`. Each element is combined by one leader only, in its `value`, and the
/// results go to every leader's `dest`. That may be the same memory.
pub async fn reduce_by_halves<'a>(
    channel: &Channel<'a>,
    value: Dest,
    dest: Symmetric<'a>,
    operation: &Operation,
) -> SmallResult<()> {
    let (plan, len) = (Doubling::of(channel.me.team), dest.len());
    let of_value = |part: Range<usize>| value.slice(part.start, part.len());
    let of_dest = |part: Range<usize>| dest.slice(part.start, part.len());
    let give = async |rank, part: Symmetric<'a>| {
        channel.send_array(rank, iter::once((part, part.local().source()))).await
    };
    if let Some(mate) = plan.mate() {
        if plan.is_extra() {
            channel.send(mate, value.source()).await;
            channel.expect_array(mate, len).await;
            return channel.receive_array(mate, iter::once(dest)).await;
        }
        operation.apply(value, channel.receive(mate).await?.data.source());
    }
    for round in 0..plan.rounds {
        let (other, partner) = plan.partner(round);
        let [ours, theirs] =
            [plan.index(), other].map(|index| of_value(half(len, index, round + 1)));
        channel.send(partner, theirs.source()).await;
        channel.expect_array(partner, theirs.len()).await;
        operation.apply(ours, channel.receive(partner).await?.data.source());
    }
    let own = half(len, plan.index(), plan.rounds);
    if value.address() != dest.local().address() {
        let result = of_value(own.clone()).source();
        local::copy(channel.me.waiter, of_dest(own).local().dest(), result).await;
    }
    for round in (0..plan.rounds).rev() {
        let (other, partner) = plan.partner(round);
        let [ours, theirs] =
            [plan.index(), other].map(|index| of_dest(half(len, index, round + 1)));
        give(partner, ours).await?;
        channel.receive_array(partner, iter::once(theirs)).await?;
    }
    match plan.mate() {
        Some(mate) => give(mate, dest).await,
        None => Ok(()),
    }
}

/// As `reduce_by_halves`, by `FetchedHalves`, from a `source` that is symmetric. `combine` gets a
/// leader's part of an array, and leaves its combination with this one's in this one's `dest`.
///
/// A leader writes only those parts of another's `dest` that it has read from there, or that their
/// owner never uses, so the results need no notice that the receiver is ready.
pub async fn reduce_by_fetched_halves<'a>(
    channel: &Channel<'a>,
    mut source: Symmetric<'a>,
    dest: Symmetric<'a>,
    combine: impl AsyncFn(u32, Symmetric<'a>, Range<usize>) -> SmallResult<()>,
) -> SmallResult<()> {
    let Participant { waiter, team, .. } = channel.me;
    let (plan, len) = (Doubling::of(team), dest.len());
    let give = async |rank, part: Range<usize>| {
        let part = dest.slice(part.start, part.len());
        channel.put_array(rank, iter::once((part, part.local().source()))).await;
    };
    match plan.mate() {
        Some(mate) if plan.is_extra() => {
            channel.send(mate, Source::EMPTY).await;
            return channel.receive(mate).await.map(drop);
        }
        Some(mate) => {
            channel.receive(mate).await?;
            combine(mate, source, 0..len).await?;
            source = dest;
        }
        // Partners read each other's values from the same array.
        None if !team.nodes().is_power_of_two() && source.address() != dest.address() => {
            local::copy(waiter, dest.local().dest(), source.local().source()).await;
            source = dest;
        }
        None => {}
    }
    for round in 0..plan.rounds {
        let (_, partner) = plan.partner(round);
        channel.send(partner, Source::EMPTY).await;
        channel.receive(partner).await?;
        combine(partner, source, half(len, plan.index(), round + 1)).await?;
        source = dest;
    }
    for round in (0..plan.rounds).rev() {
        let (_, partner) = plan.partner(round);
        give(partner, half(len, plan.index(), round + 1)).await;
        channel.receive(partner).await?;
    }
    if let Some(mate) = plan.mate() {
        give(mate, 0..len).await;
    }
    Ok(())
}

/// Fills every leader's `dest` by `Doubling` or a `Tree`. Each starts with its own node's pieces. The
/// piece of a rank starts at its `offset`, and ends at that of the next.
pub async fn concatenate<'a>(
    channel: &Channel<'a>,
    dest: Symmetric<'a>,
    offset: &impl Fn(u32) -> usize,
    algorithm: Algorithm,
) -> SmallResult<()> {
    let team = channel.me.team;
    let parts = |nodes: Range<usize>| {
        let runs = team.ranks_on(nodes).chunk_by(|rank, next| rank + 1 == *next);
        runs.map(move |run| {
            let start = offset(run[0]);
            dest.slice(start, offset(run[0] + run.len() as u32) - start)
        })
    };
    let only = |nodes: Range<usize>| parts(nodes).chain(parts(0..0));
    let all_but = |nodes: Range<usize>| parts(0..nodes.start).chain(parts(nodes.end..team.nodes()));
    let with_source = |part: Symmetric<'a>| (part, part.local().source());
    let send =
        async |rank, parts| channel.send_array(rank, Iterator::map(parts, with_source)).await;
    // Gives `ours` to a leader, and takes `theirs` from it.
    let swap = async |rank, ours: Option<_>, theirs: Chain<_, _>| {
        channel.expect_array(rank, theirs.clone().map(Symmetric::len).sum()).await;
        if let Some(ours) = ours {
            send(rank, ours).await?;
        }
        channel.receive_array(rank, theirs).await
    };

    if algorithm == Algorithm::Tree {
        let tree = Tree::of(team, 0);
        for (child, below) in tree.children() {
            swap(child, None, only(below)).await?;
        }
        if let Some(parent) = tree.parent() {
            swap(parent, Some(only(tree.below())), all_but(tree.below())).await?;
        }
        for (child, below) in tree.children().rev() {
            send(child, all_but(below)).await?;
        }
        return Ok(());
    }
    let (plan, extra) = (Doubling::of(team), team.node | 1..(team.node | 1) + 1);
    if let Some(mate) = plan.mate() {
        if plan.is_extra() {
            return swap(mate, Some(only(extra.clone())), all_but(extra)).await;
        }
        swap(mate, None, only(extra.clone())).await?;
    }
    for round in 0..plan.rounds {
        let (other, partner) = plan.partner(round);
        let [ours, theirs] = [plan.index(), other].map(|index| only(plan.heard(index, round)));
        swap(partner, Some(ours), theirs).await?;
    }
    if let Some(mate) = plan.mate() {
        send(mate, all_but(extra)).await?;
    }
    Ok(())
}

/// Gives every leader the `value` of the tree's root.
async fn pass_down(channel: &Channel<'_>, tree: Tree<'_>, value: Dest) -> SmallResult<()> {
    if let Some(parent) = tree.parent() {
        channel.receive_into(parent, [value]).await?;
    }
    for (child, _) in tree.children().rev() {
        channel.send(child, value.source()).await;
    }
    Ok(())
}

/// Gives every leader the `value` that the node `root` has, of at most `MOST_SENT` bytes.
pub async fn broadcast_value(channel: &Channel<'_>, root: usize, value: Dest) -> SmallResult<()> {
    pass_down(channel, Tree::of(channel.me.team, root), value).await.map(|()| remember(channel.me))
}

/// Passes `data` from the node `root` to every other leader's `dest`, which is its `data` there.
pub async fn broadcast_array<'a>(
    channel: &Channel<'a>,
    root: usize,
    dest: Symmetric<'a>,
    data: Source,
) -> SmallResult<()> {
    let tree = Tree::of(channel.me.team, root);
    if let Some(parent) = tree.parent() {
        channel.expect_array(parent, dest.len()).await;
        channel.receive_array(parent, iter::once(dest)).await?;
    }
    for (child, _) in tree.children().rev() {
        channel.send_array(child, iter::once((dest, data))).await?;
    }
    remember(channel.me);
    Ok(())
}

/// Keeps a broadcast's signature, since not every member's has been seen.
fn remember(me: Participant) {
    me.waiter.transport.broadcasts.record(me.team.area(), me.envelope(Purpose::Data));
}
