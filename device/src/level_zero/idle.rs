//! How the watchdog learns that the GPU has nothing running or queued.
//!
//! The attached queues would not tell, since a kernel or a copy on any other can end a wait too.

use std::sync::Arc;

use symheap_core::Pe;
use symheap_level_zero_sys::{SONAME, ZE_RESULT_SUCCESS, ze_device_handle_t, ze_result_t};

use super::LevelZero;
use crate::gpu::Watched;

type DeviceSynchronize = unsafe extern "C" fn(ze_device_handle_t) -> ze_result_t;

/// It is newer than the bindings, and than the oldest loader that symheap takes.
fn device_synchronize() -> Option<DeviceSynchronize> {
    // SAFETY: the loader is loaded already and stays so, and that is the call's type.
    unsafe { libloading::Library::new(SONAME).ok()?.get(b"zeDeviceSynchronize").ok().map(|at| *at) }
}

impl Watched for LevelZero {
    fn show_to_watchdog(&self, pe: &Pe) {
        let handles = self.gpu.handles;
        let synchronize = device_synchronize().map(|call| {
            Arc::new(move || {
                // The whole is `Send`, and a field is not.
                let handles = &handles;
                // SAFETY: the device stays valid until the process ends.
                unsafe { call(handles.device) == ZE_RESULT_SUCCESS }
            }) as _
        });
        pe.watch_gpu(synchronize);
    }
}
