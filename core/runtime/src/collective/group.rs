//! Who takes part in a collective, and how they synchronize: a team through its slots, or one of
//! the deprecated active sets through the program's `pSync` array.

use symheap_base::{Error, Result, SmallResult};
use symheap_memory::Symmetric;
use symheap_proxy::{Action, LaneId};

use super::active_set::{ActiveSet, SyncArray};
use super::channel::Channel;
use super::exchange::{PAYLOAD_BYTES, exchange, sync_node};
use super::model::Model;
use super::participant::Participant;
use super::signature::Signature;
use super::transfer;
use crate::call::Call;
use crate::ordering::complete;
use crate::team::{Member, Team};
use crate::transport::Transport;
use crate::wait::Waiter;

#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub(super) team: &'a Team,
    /// An active set's `pSync`. If there is one, `team` only lists the members, and has no slots.
    array: Option<&'a SyncArray<'a>>,
}

impl<'a> From<&'a Team> for Group<'a> {
    #[inline]
    fn from(team: &'a Team) -> Self {
        Self { team, array: None }
    }
}

impl<'a> Group<'a> {
    /// Checks an active set, and runs a collective on it.
    #[inline]
    pub fn with_active_set<T>(
        transport: &Transport,
        world: &Team,
        set: ActiveSet,
        run: impl FnOnce(Group) -> Result<T>,
    ) -> Result<T> {
        let array = SyncArray::new(transport.spaces(), set)?;
        let (ActiveSet { start, log_stride, size, .. }, npes) = (set, transport.npes());
        // With one thread in the library, collectives over all PEs come in one order everywhere. So
        // a set of all PEs can use the world team's exchanges, and leave `pSync` alone.
        if (start, log_stride, size as u32) == (0, 0, npes) && !transport.is_multithreaded() {
            return run(world.into());
        }
        let pe = |rank: i32| i64::from(start) + (i64::from(rank) << log_stride);
        let in_job =
            start >= 0 && size > 0 && (0..32).contains(&log_stride) && pe(size - 1) < npes.into();
        if !(in_job && (0..size).any(|rank| pe(rank) == transport.me().into())) {
            return Err(Error::ActiveSet { start, log_stride, size, npes });
        }
        let members = (0..size).map(|rank| Member { pe: pe(rank) as u32, area: 0 });
        let team = Team::new(transport.layout(), transport.me(), members.collect(), 0);
        run(Group { team: &team, array: Some(&array) })
    }

    #[inline]
    pub fn size(self) -> u32 {
        self.team.size()
    }

    /// The members' numbers in the world, by rank.
    #[inline]
    pub fn pes(self) -> impl Iterator<Item = u32> {
        self.team.members.iter().map(|member| member.pe)
    }

    /// The program's sync, or with `quiet_first` its barrier.
    #[inline]
    pub fn barrier(self, call: Call, quiet_first: bool) -> SmallResult<()> {
        call.block_on(async |waiter| {
            if quiet_first && waiter.engine().needs_progress() {
                complete(waiter, LaneId::DEFAULT, None).await;
            }
            self.sync(waiter, &Signature::BARRIER).await
        })
    }

    /// Returns once every member has called it.
    #[inline]
    pub(super) async fn sync(&self, waiter: &Waiter<'_>, signature: &Signature) -> SmallResult<()> {
        match self.array {
            None => exchange(waiter, self.team, signature, None).await,
            Some(array) => array.sync(waiter, self.team, signature).await,
        }
    }

    /// Checks that every member has the arrays that the algorithm reaches. It follows the first
    /// synchronization, so the members agree on them and fail alike, with nothing in flight. Only
    /// safe Rust goes on after an error. For C, a transfer to such a member ends the job.
    #[inline]
    pub(super) fn require_arrays(self, arrays: &[Symmetric]) -> SmallResult<()> {
        if self.team.has_racing_arrays() { self.check_members(arrays) } else { Ok(()) }
    }

    fn check_members(self, arrays: &[Symmetric]) -> SmallResult<()> {
        Ok(arrays.iter().try_for_each(|array| array.require_members(self.pes()))?)
    }

    /// As `require_arrays`, for an algorithm that starts with no synchronization. A member that
    /// finds fault makes one, so that the others fail alike or report a mismatch.
    pub(super) async fn require_arrays_first(
        self,
        waiter: &Waiter<'_>,
        signature: &Signature,
        arrays: &[Symmetric<'_>],
    ) -> SmallResult<()> {
        let outcome = self.check_members(arrays);
        if outcome.is_err() {
            self.sync(waiter, signature).await?;
        }
        outcome
    }

    /// Completes this PE's transfers for a collective, and then synchronizes.
    pub(super) async fn drain_and_sync(
        &self,
        waiter: &Waiter<'_>,
        signature: &Signature,
    ) -> SmallResult<()> {
        transfer::drain(waiter).await;
        self.sync(waiter, signature).await
    }

    /// The whole of a collective that moves no bytes.
    pub(super) async fn sync_empty(
        &self,
        waiter: &Waiter<'_>,
        signature: &Signature,
    ) -> SmallResult<()> {
        // An active set must synchronize again after it has compared arguments.
        for _ in 0..=usize::from(self.array.is_some()) {
            self.sync(waiter, signature).await?;
        }
        Ok(())
    }

    /// Whether a value of this size can go through one exchange.
    #[inline]
    pub(super) fn has_slot_for(self, len: usize) -> bool {
        self.array.is_none() && len <= PAYLOAD_BYTES
    }

    /// The model that chooses an algorithm, if the members can use sends. Within one node there is
    /// no choice, and an active set has no channel.
    #[inline]
    pub(super) fn model(self, waiter: &Waiter) -> Option<Model> {
        (self.array.is_none() && self.team.nodes() > 1)
            .then(|| Model::of(waiter.transport, self.team))
    }

    /// The word that an active set's member writes for the others to get.
    pub(super) fn posted_word(self) -> Option<Symmetric<'a>> {
        self.array.map(SyncArray::posted_word)
    }

    /// Synchronizes the members of each node, if any node has several. An active set can only
    /// synchronize as a whole.
    pub(super) async fn sync_nodes(
        self,
        waiter: &Waiter<'_>,
        signature: &Signature,
    ) -> SmallResult<()> {
        match self.array {
            Some(_) => self.sync(waiter, signature).await,
            None if !self.team.has_neighbours() => Ok(()),
            None => sync_node(Participant::begin(waiter, self.team, signature)).await,
        }
    }

    /// Has the other members of each node copy their leader's `dest`.
    pub(super) async fn copy_from_leaders(
        self,
        waiter: &Waiter<'_>,
        signature: &Signature,
        dest: Symmetric<'_>,
    ) -> SmallResult<()> {
        if !self.team.is_leader() {
            let get = Action::Get(dest.local().dest());
            transfer::start(waiter, self.team.pe(self.team.near[0]), dest, get).await;
        }
        self.sync_nodes(waiter, signature).await
    }

    /// The ranks on other nodes, in the order of `staggered_ranks`.
    pub(super) fn far_ranks(self) -> impl DoubleEndedIterator<Item = u32> {
        let Team { nodes, node, .. } = self.team;
        self.staggered_ranks().filter(move |rank| nodes[*rank as usize] as usize != *node)
    }

    /// Has `put_to` start this member's puts to each member, and returns once all of theirs have
    /// come. A notice follows the puts on each link, which takes one trip where completing them and
    /// synchronizing would take several.
    pub(super) async fn put_to_all(
        self,
        waiter: &Waiter<'_>,
        signature: &Signature,
        put_to: impl AsyncFn(u32),
    ) -> SmallResult<()> {
        if self.model(waiter).is_none() {
            for rank in self.staggered_ranks() {
                put_to(rank).await;
            }
            return self.drain_and_sync(waiter, signature).await;
        }
        let me = Participant::begin(waiter, self.team, signature);
        Channel::with(me, async |channel| {
            for rank in self.far_ranks() {
                put_to(rank).await;
                channel.notify(rank).await;
            }
            for &rank in &self.team.near {
                put_to(rank).await;
            }
            for rank in self.far_ranks().rev() {
                channel.receive(rank).await?;
            }
            Ok(())
        })
        .await?;
        sync_node(me).await
    }

    /// Every rank, starting after this PE's, so that members do not all visit the same one first.
    pub(super) fn staggered_ranks(self) -> impl DoubleEndedIterator<Item = u32> {
        let (rank, size) = (self.team.rank(), self.team.size());
        (rank + 1..size).chain(0..=rank)
    }
}

/// Completes the default context's operations, and then synchronizes the team. Direct stores need
/// no fence of their own, since the exchange's release and acquire carry them.
#[inline]
pub fn barrier_with(call: Call, team: &Team, signature: &Signature) -> Result<()> {
    Ok(call.block_on(async |waiter| {
        if waiter.engine().needs_progress() {
            complete(waiter, LaneId::DEFAULT, None).await;
        }
        exchange(waiter, team, signature, None).await
    })?)
}

pub fn barrier_all(call: Call, world: &Team) -> Result<()> {
    barrier_with(call, world, &Signature::BARRIER)
}
