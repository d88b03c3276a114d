//! The collectives' own puts and gets. They use a lane of their own, and statistics leave them out.

use std::ops::Range;

use symheap_memory::Symmetric;
use symheap_proxy::{Action, Engine, LaneId, Request, Source};

use crate::call::Call;
use crate::local;
use crate::ordering::drain_lane;
use crate::wait::Waiter;

/// A short array is cut into few pieces, since each costs a message to every member.
pub const SMALLEST_PIECE: usize = 4096;

/// Starts an action on a PE's copy of a range, by either route. It is posted by the time that the
/// call waits or ends, and its local memory is lent until `drain`.
#[inline]
pub async fn start(waiter: &Waiter<'_>, pe: u32, range: Symmetric<'_>, action: Action) {
    assert_eq!(range.len(), action.len());
    match range.mapped(pe) {
        _ if action.is_empty() => {}
        Some(target) if action.try_apply(target) => {}
        Some(target) => local::apply(waiter, target, action).await,
        None => {
            Call::of(waiter).expect_member(range, pe);
            if !Engine::copies(action.len()) {
                waiter.note_moving_data();
            }
            let mut request = Request::new(range.place(), action);
            waiter
                .until_some(|| waiter.engine().submit(LaneId::COLLECTIVES, pe, &mut request, true))
                .await;
        }
    }
}

/// Puts a few bytes at the start of a range. They need not outlive the call.
#[inline]
pub async fn put_bytes(waiter: &Waiter<'_>, pe: u32, range: Symmetric<'_>, bytes: &[u8]) {
    assert!(Engine::copies(bytes.len()));
    // SAFETY: either route has copied so few bytes by the time that `start` returns.
    let source = unsafe { Source::of(bytes) };
    start(waiter, pe, range.slice(0, bytes.len()), Action::Put(source)).await;
}

/// Completes what has been started.
pub async fn drain(waiter: &Waiter<'_>) {
    drain_lane(waiter, LaneId::COLLECTIVES, None).await;
}

/// The part of `len` bytes that falls to one of `owners`. Parts are whole cache lines, and so
/// whole elements.
pub fn piece(len: usize, owners: usize, owner: usize) -> Range<usize> {
    let each = len.div_ceil(owners).max(SMALLEST_PIECE).next_multiple_of(64);
    (owner * each).min(len)..((owner + 1) * each).min(len)
}
