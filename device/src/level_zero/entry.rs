//! Attaches a SYCL queue on a Level Zero GPU, and checks that a later queue matches the first.

use std::ptr::NonNull;

use symheap_base::{Error, Result, Routine};
use symheap_runtime::Pe;

use super::backend::LevelZero;
use super::queue::LevelZeroQueue;
use crate::gpu;
use crate::kernels::{Kernels, second_device};
use crate::state::State;

/// The first call is collective, and opens the GPU heap.
pub fn attach_level_zero(
    pe: &Pe,
    routine: Routine,
    queue: LevelZeroQueue,
) -> Result<NonNull<State>> {
    if !pe.transport.has_gpu() {
        gpu::attach(pe, routine, || LevelZero::open(queue).map_err(Error::Device))?;
    }
    match Kernels::runtimes::<LevelZero>(pe).next() {
        Some((known, state)) if known.queue.handles() == queue.handles() => Ok(state),
        Some((known, _)) if known.queue.handles().has_same_device(queue.handles()) => {
            Err(Error::Device(
                "the GPU heap is in another queue's context; make all of a PE's queues in one \
                 context"
                    .into(),
            ))
        }
        _ => Err(second_device()),
    }
}
