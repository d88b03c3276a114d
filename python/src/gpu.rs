//! Choosing and attaching this PE's GPU.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;

use crate::call::Call;
use crate::sys;

/// Relaxed: the GIL orders its changes.
static IS_ATTACHED: AtomicBool = AtomicBool::new(false);

pub fn is_attached() -> bool {
    IS_ATTACHED.load(Relaxed)
}

pub fn note_finalize() {
    IS_ATTACHED.store(false, Relaxed);
}

/// Makes a GPU this thread's current one, unless `wanted` is negative or CUDA is attached.
pub fn choose(call: Call, wanted: c_int) -> PyResult<()> {
    if wanted < 0 || is_attached() {
        return Ok(());
    }
    let routine = call.routine;
    // SAFETY: the name is static.
    call.run(|| unsafe { sys::symheap_device_choose_gpu(routine.as_ptr(), wanted) })
}

/// Collective, the first time. Returns the GPU's number.
pub fn attach(call: Call, wanted: c_int) -> PyResult<c_int> {
    choose(call, wanted)?;
    let gpu = call.run(|| sys::symheap_binding_attach_cuda())?;
    IS_ATTACHED.store(true, Relaxed);
    if wanted >= 0 && wanted != gpu {
        return Err(call.invalid(format_args!(
            "this PE uses cuda:{gpu}, and cannot use cuda:{wanted} too; start a PE for each GPU"
        )));
    }
    Ok(gpu)
}

/// The library would take a GPU's address for the host's until CUDA is attached.
#[inline]
pub fn require(call: Call) -> PyResult<()> {
    // SAFETY: the name is static.
    let is_bound = || unsafe { sys::symheap_device_is_bound(call.routine.as_ptr()) };
    if is_attached() || call.run_brief(is_bound)? {
        return Ok(());
    }
    Err(call
        .invalid("CUDA is not attached; on every PE, first pass device=\"cuda\" to init or empty"))
}
