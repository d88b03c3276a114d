//! How the hang monitor learns that the GPU has nothing running or queued.

use std::sync::Arc;

use cudarc::driver::sys::CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED as INVALIDATED;
use symheap_base::{Result, warn};
use symheap_process as process;
use symheap_runtime::Pe;

use super::backend::Cuda;
use super::driver::{Context, Device};
use crate::gpu::IdleCheck;

impl IdleCheck for Cuda {
    fn register_idle_check(&self, pe: &Pe) {
        let context = self.context.clone();
        pe.platforms.add_gpu(Some(Arc::new(move || wait_until_idle(&context).unwrap_or(false))));
    }
}

/// Waits for all of the context's work. Returns false at once if the program uses another GPU too,
/// whose work could end a wait. `cuCtxRecordEvent` would not block, but it needs CUDA 12.5, and
/// invalidates a capture just the same.
fn wait_until_idle(context: &Context) -> Result<bool> {
    for device in Device::all()?.into_iter().filter(|device| *device != context.device) {
        if device.is_in_use()? {
            return Ok(false);
        }
    }
    context.enter(|| {
        context.require_no_capture()?;
        context.synchronize().map(|()| true).inspect_err(|failure| {
            if failure.status == INVALIDATED {
                let error = "warning: the check for a deadlock has invalidated a graph's capture; \
                             end the capture before the host waits for a kernel";
                warn(process::own_number(), "watchdog", error);
            }
        })
    })
}
