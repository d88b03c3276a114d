//! Contexts: streams of operations that are ordered and completed apart from each other.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::fence;

use symheap_proxy::{LaneId, MAX_LANES};

use crate::error::Result;
use crate::kernels::ContextView;
use crate::pe::Pe;
use crate::routine::Routine;
use crate::team::Team;
use crate::wait::Call;

/// The lane of collectives' own traffic, so that a user's quiet does not wait for it.
pub(crate) const SYSTEM_LANE: LaneId = LaneId(1);

pub(crate) fn user_lanes() -> impl Iterator<Item = LaneId> {
    (0..MAX_LANES as u16).map(LaneId).filter(|lane| *lane != SYSTEM_LANE)
}

/// How many contexts use each lane. A context has one to itself until they run out.
pub(crate) struct Lanes([u32; MAX_LANES]);

impl Lanes {
    pub fn new() -> Self {
        Self([0; MAX_LANES])
    }
}

pub struct Context {
    pub(crate) lane: LaneId,
    team: Arc<Team>,
    /// Whether the team is the world, whose numbers need no translation.
    pub(crate) on_world: bool,
}

impl Context {
    pub(crate) fn default_on(world: Arc<Team>) -> Self {
        Self { lane: LaneId::DEFAULT, team: world, on_world: true }
    }

    pub fn team(&self) -> &Arc<Team> {
        &self.team
    }

    pub fn view(&self) -> ContextView {
        ContextView { team: self.team.area(), ring: self.lane.rings().start }
    }
}

impl Call<'_> {
    /// Waits for what the lane holds, toward one PE or all.
    pub(crate) async fn drain_lane(&self, lane: LaneId, only: Option<u32>) {
        let engine = &self.pe.engine;
        if let Some(epoch) = engine.fence(lane) {
            self.until(|| engine.is_quiet(lane, epoch, only)).await;
        }
    }

    async fn drain_rings(&self, lane: LaneId) {
        for drain in self.pe.engine.drains(lane) {
            self.until(|| drain.is_done()).await;
        }
    }

    /// Completes a lane's operations, and those in the rings that its contexts' kernels use.
    pub(crate) async fn quiet(&self, lane: LaneId, only: Option<u32>) {
        self.drain_rings(lane).await;
        if lane == LaneId::DEFAULT {
            self.settle_triggers().await;
        }
        self.drain_lane(lane, only).await;
    }

    /// Completes everything that this PE has issued.
    pub(crate) async fn quiet_all(&self) {
        for lane in user_lanes().chain([SYSTEM_LANE]) {
            self.quiet(lane, None).await;
        }
    }
}

impl Pe {
    /// A context that `wants_ring` gets one of its own, unless all are taken.
    pub fn create_context(&self, team: Arc<Team>, wants_ring: bool) -> Context {
        let users = &mut self.lanes.lock().0;
        let with_ring = LaneId::PRIVATE.into_iter().find(|lane| wants_ring && users[*lane] == 0);
        let least_used = || (LaneId::PRIVATE.end..MAX_LANES).min_by_key(|lane| users[*lane]);
        let lane = with_ring.or_else(least_used).expect("there are lanes without rings");
        if with_ring.is_some() {
            self.engine.open_rings(LaneId(lane as u16));
        }
        users[lane] += 1;
        Context { lane: LaneId(lane as u16), on_world: Arc::ptr_eq(&team, self.world()), team }
    }

    /// Completes the context's operations first.
    pub fn destroy_context(&self, routine: Routine, context: Context) {
        self.quiet(routine, &context);
        self.lanes.lock().0[usize::from(context.lane.0)] -= 1;
    }

    /// The world's number for the PE that a context calls `pe`.
    #[inline(always)]
    pub(crate) fn translate(&self, context: &Context, pe: i32) -> Result<u32> {
        if context.on_world && (pe as u32) < self.npes() {
            Ok(pe as u32)
        } else {
            context.team.member(pe)
        }
    }

    /// Orders the context's earlier operations before its later ones, toward each PE.
    #[inline]
    pub fn fence(&self, routine: Routine, context: &Context) {
        if self.engine.has_rings() {
            self.block_on(routine, async |call| call.drain_rings(context.lane).await);
        }
        self.engine.fence(context.lane);
        // Pairs with the acquire of whichever wait sees a later direct store.
        fence(Release);
    }

    /// Completes the context's operations.
    #[inline]
    pub fn quiet(&self, routine: Routine, context: &Context) {
        if self.engine.has_duties() {
            self.quiet_engine(routine, context.lane);
        }
        // Direct stores become visible before any later load. It pairs with the same fence, or
        // an atomic, on the PE that looks.
        fence(SeqCst);
    }

    /// Out of line, so that a quiet with nothing to drive needs no stack frame.
    #[inline(never)]
    fn quiet_engine(&self, routine: Routine, lane: LaneId) {
        self.block_on(routine, async |call| call.quiet(lane, None).await);
    }

    /// Completes the context's operations toward some PEs.
    pub fn quiet_toward(&self, routine: Routine, context: &Context, pes: &[i32]) -> Result<()> {
        for pe in pes {
            let pe = self.translate(context, *pe)?;
            self.block_on(routine, async |call| call.quiet(context.lane, Some(pe)).await);
        }
        // As in `quiet`.
        fence(SeqCst);
        Ok(())
    }
}
