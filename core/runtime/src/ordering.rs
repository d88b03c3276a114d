//! Fence and quiet: what orders a context's operations, and what completes them.

use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::fence as memory_fence;

use symheap_proxy::{LaneId, MAX_LANES};

use crate::call::Call;
use crate::wait::Waiter;

/// The lanes that contexts use.
pub(crate) fn program_lanes() -> impl Iterator<Item = LaneId> {
    (0..MAX_LANES as u16)
        .map(LaneId)
        .filter(|lane| ![LaneId::COLLECTIVES, LaneId::STAGING].contains(lane))
}

/// Waits for what a lane holds, toward `only` one PE or toward all.
pub(crate) async fn drain_lane(waiter: &Waiter<'_>, lane: LaneId, only: Option<u32>) {
    let engine = waiter.engine();
    if let Some(epoch) = engine.fence(lane) {
        waiter.until(|| engine.is_quiet(lane, epoch, only)).await;
    }
}

/// Waits until the engine has taken what kernels have put in the lane's rings so far.
async fn drain_rings(waiter: &Waiter<'_>, lane: LaneId) {
    for entries in waiter.engine().pending_entries(lane) {
        waiter.until(|| entries.is_done()).await;
    }
}

/// Waits until every trigger whose counter has arrived has been issued.
#[inline]
pub(crate) async fn issue_due_triggers(waiter: &Waiter<'_>) {
    let triggers = waiter.engine().triggers();
    if triggers.pending() != 0 {
        let sweep = triggers.request_sweep();
        waiter.until(|| triggers.has_swept(sweep)).await;
    }
}

/// Fires the triggers that are due. It follows any call that shows the program a counter, because
/// the program may then set that counter back.
#[inline]
pub(crate) fn fire_due_triggers(call: Call) {
    #[cold]
    fn fire(call: Call) {
        call.block_on(issue_due_triggers);
    }
    if call.engine().triggers().pending() != 0 {
        fire(call);
    }
}

/// Completes a lane's operations, and those in the rings that its contexts' kernels use.
pub(crate) async fn complete(waiter: &Waiter<'_>, lane: LaneId, only: Option<u32>) {
    drain_rings(waiter, lane).await;
    if lane == LaneId::DEFAULT {
        issue_due_triggers(waiter).await;
    }
    drain_lane(waiter, lane, only).await;
}

/// Completes everything that this PE has issued, on any context.
pub(crate) async fn complete_all(waiter: &Waiter<'_>) {
    for lane in program_lanes().chain([LaneId::COLLECTIVES]) {
        complete(waiter, lane, None).await;
    }
}

/// As `complete_all`, but gives up as soon as it `is_futile`. Returns whether it finished.
pub fn complete_all_unless(call: Call, is_futile: impl Fn() -> bool) -> bool {
    call.block_on(async |waiter| waiter.give_up_when(complete_all(waiter), is_futile).await)
}

/// Orders a lane's earlier operations before its later ones, toward each PE.
#[inline]
pub(crate) fn fence(call: Call, lane: LaneId) {
    // It is out of line, so that a fence with no rings needs no stack frame.
    #[inline(never)]
    fn wait_for_rings(call: Call, lane: LaneId) {
        call.block_on(async |waiter| drain_rings(waiter, lane).await);
    }
    if call.engine().has_rings() {
        wait_for_rings(call, lane);
    }
    call.engine().fence(lane);
    // Pairs with the acquire of whichever wait sees a later direct store.
    memory_fence(Release);
}

/// Completes a lane's operations.
#[inline]
pub(crate) fn quiet(call: Call, lane: LaneId) {
    if call.engine().needs_progress() {
        quiet_engine(call, lane, None);
    }
    flush_stores();
}

/// The part of a quiet that waits for the engine. It is out of line, so that a quiet with nothing
/// to drive needs no stack frame.
#[inline(never)]
pub(crate) fn quiet_engine(call: Call, lane: LaneId, only: Option<u32>) {
    call.block_on(async |waiter| complete(waiter, lane, only).await);
}

/// Makes direct stores visible before any later load. It pairs with the same fence, or with an
/// atomic, on the PE that looks.
#[inline]
pub(crate) fn flush_stores() {
    memory_fence(SeqCst);
}
