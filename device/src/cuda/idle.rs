//! How the watchdog learns that the GPU has nothing running or queued.

use std::sync::Arc;

use cudarc::driver::sys::CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED as INVALIDATED;
use cudarc::driver::sys::{CUstream, CUstreamCaptureStatus};
use symheap_core::{Pe, Result, process, report, say};

use super::Cuda;
use super::driver::{Context, call, devices};
use crate::gpu::Watched;

/// `CU_STREAM_LEGACY`.
const NULL_STREAM: CUstream = 1 as CUstream;

impl Watched for Cuda {
    fn show_to_watchdog(&self, pe: &Pe) {
        let context = self.context;
        let synchronize = move || synchronize(&context).unwrap_or(false);
        pe.watch_gpu(Some(Arc::new(synchronize)));
    }
}

/// Waits for every stream, with its graphs and host functions. `cuCtxRecordEvent` would not block,
/// but it needs CUDA 12.5, and invalidates a capture just the same.
fn synchronize(context: &Context) -> Result<bool> {
    for device in devices()?.into_iter().filter(|device| *device != context.device) {
        let (mut flags, mut is_in_use) = (0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { call!(cuDevicePrimaryCtxGetState(device, &mut flags, &mut is_in_use)) }?;
        if is_in_use != 0 {
            return Ok(false);
        }
    }
    context.enter(|| {
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the pointer is to a local. It fails, harmlessly, while a blocking stream captures.
        unsafe { call!(cuStreamIsCapturing(NULL_STREAM, &mut status)) }?;
        // SAFETY: the call takes no pointer.
        unsafe { call!(cuCtxSynchronize()) }.map(|()| true).inspect_err(|failure| {
            if failure.status == INVALIDATED {
                let error = "warning: the check for a deadlock has invalidated a graph's capture; \
                             end the capture before the host waits for a kernel";
                say(format_args!("{}", report(process::own_number(), "watchdog", error)));
            }
        })
    })
}
