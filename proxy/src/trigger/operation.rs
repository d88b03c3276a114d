//! One triggered operation, and how it is issued once it has fired.

use crate::buffer::Mapped;
use crate::descriptor::SpaceId;
use crate::fabric::{LaneId, Origin};
use crate::gpu::PendingJob;
use crate::request::{LocalSignal, Request};
use crate::routes::Routes;
use crate::sync::keep_order;

/// Requests for one PE, which are issued once `counter` is at least `threshold`. A trigger uses its
/// buffers until they have finished, or until it is cancelled.
#[derive(Clone, Copy, Debug)]
pub struct Trigger {
    /// An aligned word of 8 bytes on this PE.
    pub counter: Mapped,
    pub threshold: u64,
    pub pe: u32,
    /// Carried out in order. An empty request is skipped.
    pub requests: [Request; 2],
    /// Applied after a get, which must then be the only request that is not empty.
    pub signal: Option<LocalSignal>,
    /// The spaces that the trigger touches on any PE, repeated to fill the array.
    pub spaces: [SpaceId; 4],
}

impl Trigger {
    /// Takes a fired trigger as far as it can go now, and keeps the rest. Returns whether it is
    /// done. `job` orders it behind the triggers that fired before.
    pub(super) fn issue(&mut self, job: &mut PendingJob, routes: &Routes) -> bool {
        let Self { pe, requests, signal, .. } = self;
        let (gpu, far) = (routes.gpu, routes.origin.filter(|_| !routes.memory.is_near(*pe)));
        for request in requests.iter_mut().filter(|request| !request.is_empty()) {
            if let Some(origin) = far {
                if !Origin::copies(request.len()) {
                    // Without a fence, RMA could overtake the triggers that fired before.
                    origin.end_epoch(LaneId::DEFAULT);
                }
                let (receipt, _) = origin.submit(LaneId::DEFAULT, *pe, request, *signal, false);
                if receipt.is_none() {
                    return false;
                }
                *signal = None;
                continue;
            }
            if job.is_running(gpu) {
                return false;
            }
            // If the range has been freed since the arming, nobody can miss the operation.
            if let Some(target) = routes.memory.find(*pe, request.place(), request.len()) {
                keep_order();
                job.note(gpu.start(target, request.action()));
            }
            request.advance(request.len());
        }
        if !job.is_running(gpu)
            && let Some(signal) = signal.take()
        {
            job.note(gpu.signal(signal));
        }
        !job.is_running(gpu) && signal.is_none()
    }
}
