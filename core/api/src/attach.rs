//! Attaches the GPUs when the program first asks for GPU memory.

use std::ffi::CStr;

use symheap_base::Error as Cause;
use symheap_device::kernels_heap;
use symheap_proxy::Side;
use symheap_runtime::{Pe, Team};

use crate::error::{Outcome, Result, collective};

/// The side that `team` gets when it asks for GPU memory.
///
/// The outer error is an attach that has failed on every PE. The inner one is this PE's alone, so
/// the caller must still tell the team.
pub(crate) fn gpu_side(name: &'static CStr, pe: &Pe, team: &Team) -> Result<Outcome<Side>> {
    if pe.platforms.iter().next().is_some() {
        return Ok(kernels_heap(pe, name.into()));
    }
    if team.size() < pe.transport.npes() {
        let remedy = "no GPU is attached, and that takes every PE; call Shmem::alloc_on_gpu first";
        return Ok(Err(Cause::Device(remedy.into())));
    }
    // An attach is a collective of the world, whichever team of that size has asked for it.
    collective(name, pe.teams.world(), |routine| kernels_heap(pe, routine).map_err(without_gpu))
        .map(Ok)
}

/// The runtime reports any member's failure as `Refused`, which would be taken for a lack of
/// memory.
pub(crate) fn without_gpu(cause: Cause) -> Cause {
    match cause {
        Cause::Refused { .. } => Cause::Device(cause.to_string()),
        other => other,
    }
}
