//! Who takes part in a collective, and how they meet: a team through its slots, or one of the
//! deprecated active sets through the user's `pSync` array.

use std::borrow::Borrow;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use symheap_proxy::{Action, LaneId};

use super::Signature;
use super::active_set::{ActiveSet, Members, SYNC_WORDS, SyncArray};
use super::exchange::{BOARD_OFFSET, PAYLOAD_BYTES, Payload};
use crate::context::SYSTEM_LANE;
use crate::error::{Error, Result, SmallResult};
use crate::pe::Pe;
use crate::routine::Routine;
use crate::team::{Member, Team};
use crate::wait::Call;

/// Between two nodes, the algorithms for large values take as long as five or six exchanges.
const MOST_FAR_PARTS: usize = 4;

#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub(super) team: &'a Team,
    /// If there is one, the team only lists the members, and has no slots.
    sync: Option<SyncArray<'a>>,
}

impl<'a> From<&'a Team> for Group<'a> {
    #[inline]
    fn from(team: &'a Team) -> Self {
        Self { team, sync: None }
    }
}

impl Group<'_> {
    /// Whether a value of this size can go through `exchange`.
    #[inline]
    pub(super) fn has_slot_for(self, len: usize) -> bool {
        self.sync.is_none() && len <= PAYLOAD_BYTES
    }

    /// The parts in which a value of this size goes through `exchange`, unless it is too large.
    #[inline]
    pub(super) fn in_slots(self, len: usize) -> Option<impl Iterator<Item = (usize, usize)>> {
        let most = if self.team.leaders.len() == 1 { 1 } else { MOST_FAR_PARTS };
        let parts =
            (0..len).step_by(PAYLOAD_BYTES).map(move |at| (at, PAYLOAD_BYTES.min(len - at)));
        self.has_slot_for(len.div_ceil(most)).then_some(parts)
    }

    #[inline]
    pub fn pes(self) -> impl Iterator<Item = u32> {
        self.team.members.iter().map(|member| member.pe)
    }

    pub(super) fn pe(self, rank: u32) -> u32 {
        self.team.members[rank as usize].pe
    }

    /// Every rank, starting after this PE's, so that members do not all visit the same one first.
    pub(super) fn in_turn(self) -> impl Iterator<Item = u32> {
        let (rank, size) = (self.team.rank(), self.team.size());
        (rank + 1..size).chain(0..=rank)
    }
}

impl Pe {
    /// Runs a collective on an active set.
    #[inline]
    pub fn with_active_set<T>(
        &self,
        set: ActiveSet,
        run: impl FnOnce(Group) -> Result<T>,
    ) -> Result<T> {
        let ActiveSet { start, log_stride, size, sync } = set;
        let words = self.spaces().find_words(sync as usize, 8, SYNC_WORDS)?;
        // With one thread in the library, collectives over all PEs come in one order everywhere.
        if (start, log_stride, size as u32) == (0, 0, self.npes())
            && !self.multithreaded.load(Relaxed)
        {
            return run(self.world().as_ref().into());
        }
        let pe = |rank: i32| i64::from(start) + (i64::from(rank) << log_stride);
        let in_job = start >= 0
            && size > 0
            && (0..32).contains(&log_stride)
            && pe(size - 1) < self.npes().into();
        if !(in_job && (0..size).any(|rank| pe(rank) == self.me().into())) {
            return Err(Error::ActiveSet { start, log_stride, size, npes: self.npes() });
        }
        let members = (0..size).map(|rank| Member { pe: pe(rank) as u32, area: 0 });
        run(Group {
            team: &Team::new(&self.layout, self.me(), members.collect(), 0, 0),
            sync: Some(SyncArray { words, members: Members::of(set) }),
        })
    }

    /// Meets the group. A barrier is a quiet of the default context and then this.
    #[inline]
    pub fn sync(&self, routine: Routine, group: Group, quiet_first: bool) -> SmallResult<()> {
        self.block_on(routine, async |call| {
            if quiet_first && self.engine.has_duties() {
                call.quiet(LaneId::DEFAULT, None).await;
            }
            call.meet_group(group, &Signature::BARRIER).await
        })
    }
}

impl Call<'_> {
    #[inline]
    pub(super) async fn meet_group(
        &self,
        group: Group<'_>,
        signature: impl Borrow<Signature>,
    ) -> SmallResult<()> {
        let signature = signature.borrow();
        match group.sync {
            None => self.meet(group.team, signature).await,
            Some(sync) => self.meet_set(group.team, sync, *signature).await,
        }
    }

    /// The whole of a collective that moves no bytes.
    pub(super) async fn meet_empty(
        &self,
        group: Group<'_>,
        signature: Signature,
    ) -> SmallResult<()> {
        // An active set's arguments need a second meeting.
        for _ in 0..=usize::from(group.sync.is_some()) {
            self.meet_group(group, signature).await?;
        }
        Ok(())
    }

    /// Completes this PE's transfers for a collective, and meets the group.
    pub(super) async fn settle(&self, group: Group<'_>, signature: Signature) -> SmallResult<()> {
        self.drain_lane(SYSTEM_LANE, None).await;
        self.meet_group(group, signature).await
    }

    /// Every member's word, by rank.
    pub(crate) async fn gather_words(
        &self,
        group: Group<'_>,
        signature: Signature,
        mine: u64,
    ) -> Result<Vec<u64>> {
        let mut words = vec![0u64; group.team.size() as usize];
        let (start, len) = (words.as_mut_ptr().cast::<u8>(), size_of_val(words.as_slice()));
        if group.has_slot_for(len) {
            let piece = Payload::with(8 * group.team.rank() as usize, &mine.to_ne_bytes());
            // SAFETY: `words` has `len` bytes.
            unsafe { self.merge(group.team, signature, piece.as_ptr(), start, len) }.await?;
            return Ok(words);
        }
        let board = |rank: u32| match group.sync {
            Some(sync) => sync.board(),
            None => self
                .pe
                .spaces()
                .in_system(group.team.members[rank as usize].area_offset() + BOARD_OFFSET),
        };
        // SAFETY: the word is this PE's own, and others read it only between the two meetings.
        let post = async |word: u64| unsafe {
            self.copy(board(group.team.rank()).local(), ptr::from_ref(&word).cast(), 8).await
        };
        post(mine).await;
        self.meet_group(group, signature).await?;
        for rank in group.in_turn() {
            let get = Action::Get { dest: start.wrapping_add(8 * rank as usize) };
            // SAFETY: `words` outlives the drain below.
            unsafe { self.start(SYSTEM_LANE, group.pe(rank), board(rank), 8, get) }.await;
        }
        self.settle(group, signature).await?;
        post(0).await;
        Ok(words)
    }
}
