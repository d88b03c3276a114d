//! What the engine asks of a PE's spaces, and how requests on them stay in order.

use std::ptr::NonNull;

use crate::descriptor::{Place, SpaceId};
use crate::gpu::{Gpu, Mark};
use crate::request::Request;

/// Which processor can touch some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Host,
    Gpu,
}

#[derive(Clone, Copy, Debug)]
pub struct Located {
    pub address: *mut u8,
    pub side: Side,
}

impl Located {
    #[inline]
    pub fn host(address: *mut u8) -> Self {
        Self { address, side: Side::Host }
    }
}

pub trait Memory: Send + Sync {
    /// Whether `pe` is this PE or a neighbour, whose spaces are mapped here.
    fn is_near(&self, pe: u32) -> bool;

    /// Where a near PE's range is mapped, if it lies within a live space.
    fn find(&self, pe: u32, place: Place, len: usize) -> Option<Located>;

    /// Whether a PE of the job has a copy of the space, which is live here.
    fn is_member(&self, pe: u32, space: SpaceId) -> bool;

    /// This PE's mapping of a space from `place` on, allocated or not.
    fn mapping(&self, place: Place) -> Option<NonNull<[u8]>>;
}

/// Starts bringing a cache line in. It is only a hint, so the address may be anything.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
}

/// The GPU's unfinished work for one ring or one link. The GPU keeps its own jobs in order, and
/// the CPU's wait for them, so that a signal cannot overtake its data.
#[derive(Default)]
pub(crate) struct Unfinished(pub Option<Mark>);

impl Unfinished {
    #[inline]
    pub fn blocks(&mut self, gpu: &Gpu) -> bool {
        self.0.take_if(|mark| *mark <= gpu.finished());
        self.0.is_some()
    }

    /// Carries out a request, or gives it to the GPU.
    ///
    /// # Safety
    /// `target` is the request's range, and an atomic is aligned. The action's pointer is valid
    /// until `blocks` is false, but a put's host source only for this call unless it is `lent`.
    /// If both sides are on the host, `blocks` is false.
    #[inline(always)]
    pub unsafe fn apply(&mut self, gpu: &Gpu, target: Located, request: &Request, lent: bool) {
        // SAFETY: passed on from the caller.
        unsafe {
            if (target.side, request.side) == (Side::Host, Side::Host) {
                request.apply(target.address);
            } else {
                self.0 = Some(gpu.start(target, request, lent));
            }
        }
    }
}
