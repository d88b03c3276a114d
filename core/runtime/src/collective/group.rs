//! Who takes part in a collective, and how they synchronize: a team through its slots, or one of
//! the deprecated active sets through the program's `pSync` array.

use symheap_base::{Error, Result, SmallResult};
use symheap_memory::{Spaces, Symmetric};
use symheap_proxy::LaneId;

use super::active_set::{ActiveSet, SyncArray};
use super::exchange::{PAYLOAD_BYTES, exchange};
use super::signature::Signature;
use super::transfer;
use crate::area::{POSTED_WORD, area_offset};
use crate::call::Call;
use crate::ordering::complete;
use crate::team::{Member, Team};
use crate::transport::Transport;
use crate::wait::Waiter;

/// The most exchanges into which a value is cut when the team spans nodes. Between two nodes, the
/// algorithms for large values take as long as five or six.
const MOST_FAR_PARTS: usize = 4;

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

    /// Checks that every member has an array that the algorithm reaches. It follows the first
    /// synchronization, so the members agree on the array and fail alike, with nothing in flight.
    /// Only safe Rust goes on after an error. For C, a transfer to such a member ends the job.
    #[inline]
    pub(super) fn require_array(&self, array: Symmetric) -> SmallResult<()> {
        if !self.team.has_racing_arrays() {
            return Ok(());
        }
        Ok(array.require_members(self.pes())?)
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

    /// The offsets and lengths in which a value goes through exchanges, unless it is too large.
    #[inline]
    pub(super) fn in_slots(self, len: usize) -> Option<impl Iterator<Item = (usize, usize)>> {
        let most = if self.team.nodes() == 1 { 1 } else { MOST_FAR_PARTS };
        let parts =
            (0..len).step_by(PAYLOAD_BYTES).map(move |at| (at, PAYLOAD_BYTES.min(len - at)));
        self.has_slot_for(len.div_ceil(most)).then_some(parts)
    }

    /// The word that a member writes for the others to get.
    pub(super) fn posted_word(self, spaces: &'a Spaces, rank: u32) -> Symmetric<'a> {
        let in_area = || {
            spaces.in_system(area_offset(self.team.members[rank as usize].area) + POSTED_WORD, 8)
        };
        self.array.map_or_else(in_area, SyncArray::posted_word)
    }

    /// Every rank, starting after this PE's, so that members do not all visit the same one first.
    pub(super) fn staggered_ranks(self) -> impl Iterator<Item = u32> {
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
