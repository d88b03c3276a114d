//! The algorithms that a team's leaders run among themselves, each in one exchange.
//!
//! A leader is named by its *node*, which is its index in `Team::leaders`.

use std::iter;
use std::ops::Range;

use symheap_base::SmallResult;
use symheap_memory::Symmetric;
use symheap_proxy::{Dest, Source};

use super::channel::Channel;
use super::operation::Operation;
use super::participant::Participant;
use crate::envelope::Purpose;
use crate::team::Team;

/// Who meets whom in recursive doubling. Where the nodes exceed a power of two, the first few pair
/// up. The second of each pair is *extra*: it only gives its data to its *mate* and gets the result.
/// The others take part in the rounds, and are numbered by an *index*.
#[derive(Clone, Copy)]
struct Doubling<'a> {
    team: &'a Team,
    rounds: u32,
    pairs: usize,
}

impl<'a> Doubling<'a> {
    #[inline]
    fn of(team: &'a Team) -> Self {
        let rounds = team.nodes().ilog2();
        Self { team, rounds, pairs: team.nodes() - (1 << rounds) }
    }

    /// The rank of the other in this leader's pair.
    #[inline]
    fn mate(self) -> Option<u32> {
        (self.team.node < 2 * self.pairs).then(|| self.team.leaders[self.team.node ^ 1])
    }

    #[inline]
    fn is_extra(self) -> bool {
        self.mate().is_some() && self.team.node % 2 == 1
    }

    #[inline]
    fn index(self) -> usize {
        self.team.node - self.pairs.min(self.team.node.div_ceil(2))
    }

    /// The first node that an index stands for.
    #[inline]
    fn node(self, index: usize) -> usize {
        index + index.min(self.pairs)
    }

    /// The index and the rank of this leader's partner in a round.
    #[inline]
    fn partner(self, round: u32) -> (usize, u32) {
        let other = self.index() ^ (1 << round);
        (other, self.team.leaders[self.node(other)])
    }

    /// The nodes that an index has heard from before a round.
    fn heard(self, index: usize, round: u32) -> Range<usize> {
        let first = index >> round << round;
        self.node(first)..self.node(first + (1 << round))
    }
}

/// The part of an array that an index is left with after so many rounds of halving. Parts are whole
/// cache lines, and so whole elements.
fn half(array: Dest, index: usize, rounds: u32) -> Dest {
    (0..rounds).fold(array, |part, round| {
        let middle = (part.len() / 2).next_multiple_of(64).min(part.len());
        if index >> round & 1 == 0 { part.slice(0, middle) } else { part.skip(middle) }
    })
}

/// Combines the leaders' values, so that each has the same bits. A value is host memory that
/// nothing else uses, and may be empty. With `halves`, each element is combined by one leader only,
/// which takes twice the rounds and moves fewer bytes.
pub async fn reduce(
    channel: &Channel<'_>,
    value: Dest,
    operation: &Operation,
    halves: bool,
) -> SmallResult<()> {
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
        let part = |index| if halves { half(value, index, round + 1) } else { value };
        channel.send(partner, part(other).source()).await;
        let (ours, theirs) = (part(plan.index()), channel.receive(partner).await?);
        if halves || plan.index() < other {
            operation.apply(ours, theirs.data.source());
        } else {
            // Both partners compute this, so both put the lower ranks' value first.
            operation.apply(theirs.data, ours.source());
            ours.copy_from(theirs.data.source());
        }
    }
    for round in (0..plan.rounds).rev().filter(|_| halves) {
        let (other, partner) = plan.partner(round);
        channel.send(partner, half(value, plan.index(), round + 1).source()).await;
        channel.receive_into(partner, [half(value, other, round + 1)]).await?;
    }
    if let Some(mate) = plan.mate() {
        channel.send(mate, value.source()).await;
    }
    Ok(())
}

/// Fills every leader's `dest`, in which each starts with its own node's pieces. The piece of a rank
/// starts at its `offset`, and ends at that of the next.
pub async fn concatenate<'a>(
    channel: &Channel<'a>,
    dest: Symmetric<'a>,
    offset: &impl Fn(u32) -> usize,
) -> SmallResult<()> {
    let team = channel.me.team;
    let plan = Doubling::of(team);
    let parts = |nodes: Range<usize>| {
        let runs = team.ranks_on(nodes).chunk_by(|rank, next| rank + 1 == *next);
        runs.map(move |run| {
            let start = offset(run[0]);
            dest.slice(start, offset(run[0] + run.len() as u32) - start)
        })
    };
    let with_source = |part: Symmetric<'a>| (part, part.local().source());
    // The nodes of the extra leader in this one's pair, and all the others.
    let extra = team.node | 1;
    let (own, rest) =
        (|| parts(extra..extra + 1), || parts(0..extra).chain(parts(extra + 1..team.nodes())));

    if let Some(mate) = plan.mate() {
        if plan.is_extra() {
            channel.expect_array(mate, rest().map(Symmetric::len).sum()).await;
            channel.send_array(mate, own().map(with_source)).await?;
            return channel.receive_array(mate, rest()).await;
        }
        channel.expect_array(mate, own().map(Symmetric::len).sum()).await;
        channel.receive_array(mate, own()).await?;
    }
    for round in 0..plan.rounds {
        let (other, partner) = plan.partner(round);
        let [ours, theirs] = [plan.index(), other].map(|index| parts(plan.heard(index, round)));
        channel.expect_array(partner, theirs.clone().map(Symmetric::len).sum()).await;
        channel.send_array(partner, ours.map(with_source)).await?;
        channel.receive_array(partner, theirs).await?;
    }
    if let Some(mate) = plan.mate() {
        channel.send_array(mate, rest().map(with_source)).await?;
    }
    Ok(())
}

/// This leader's parent in the binomial tree from the node `root`, and its children, those with the
/// most below them first.
fn relatives(team: &Team, root: usize) -> (Option<u32>, impl Iterator<Item = u32>) {
    let nodes = team.nodes();
    let (place, rank) =
        ((team.node + nodes - root) % nodes, move |place| team.leaders[(place + root) % nodes]);
    let levels = place.trailing_zeros().min(nodes.next_power_of_two().ilog2());
    let children = (0..levels).rev().map(move |level| place + (1 << level));
    let parent = (place != 0).then(|| rank(place & (place - 1)));
    (parent, children.filter(move |child| *child < nodes).map(rank))
}

/// Gives every leader the `value` that the node `root` has, of at most `MOST_SENT` bytes.
pub async fn broadcast_value(channel: &Channel<'_>, root: usize, value: Dest) -> SmallResult<()> {
    let (parent, children) = relatives(channel.me.team, root);
    if let Some(parent) = parent {
        channel.receive_into(parent, [value]).await?;
    }
    for child in children {
        channel.send(child, value.source()).await;
    }
    remember(channel.me);
    Ok(())
}

/// Passes `data` from the node `root` to every other leader's `dest`, which is its `data` there.
pub async fn broadcast_array<'a>(
    channel: &Channel<'a>,
    root: usize,
    dest: Symmetric<'a>,
    data: Source,
) -> SmallResult<()> {
    let (parent, children) = relatives(channel.me.team, root);
    if let Some(parent) = parent {
        channel.expect_array(parent, dest.len()).await;
        channel.receive_array(parent, iter::once(dest)).await?;
    }
    for child in children {
        channel.send_array(child, iter::once((dest, data))).await?;
    }
    remember(channel.me);
    Ok(())
}

/// Keeps a broadcast's signature, since not every member's has been seen.
fn remember(me: Participant) {
    me.waiter.transport.broadcasts.record(me.team.area(), me.envelope(Purpose::Data));
}
