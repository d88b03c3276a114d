//! What the SYCL headers pass for the program's queue: its Level Zero handles, and callbacks for
//! all that needs the SYCL runtime. `symheap/device/level_zero.hpp` declares and describes them.

use super::driver::{Handles, Result};
use crate::outcome::{Outcome, check};
use crate::reducer::{FoldLaunch, FoldRequest};
use crate::service::{ServiceLaunch, ServiceQueue};
use crate::state::Service;

/// Only C++ makes this, so its handles and callbacks are valid.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct LevelZeroQueue {
    handles: Handles,
    serve: extern "C" fn(&Service, u32) -> Outcome,
    is_idle: extern "C" fn(&mut bool) -> Outcome,
    stop_serving: extern "C" fn() -> Outcome,
    drain: extern "C" fn() -> Outcome,
    folds: FoldCalls,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct FoldCalls {
    launch: extern "C" fn(&FoldLaunch, u32, &mut bool) -> Outcome,
    is_idle: extern "C" fn(&mut bool) -> Outcome,
    stop: extern "C" fn() -> Outcome,
}

/// Makes a callback that answers yes or no.
fn ask(callback: impl FnOnce(&mut bool) -> Outcome) -> Result<bool> {
    let mut answer = false;
    check(callback(&mut answer)).map(|()| answer)
}

impl LevelZeroQueue {
    pub(super) fn handles(&self) -> Handles {
        self.handles
    }

    pub(super) fn drain(&self) -> Result<()> {
        check((self.drain)())
    }

    /// Waits for the service kernels. If that fails, the device is lost and runs nothing.
    pub(super) fn stop_serving(&self) {
        (self.stop_serving)();
    }

    /// Returns false if this GPU cannot run the kernel.
    pub(super) fn launch_fold(&self, request: &FoldRequest) -> Result<bool> {
        ask(|is_launched| (self.folds.launch)(request.argument(), request.blocks(), is_launched))
    }

    pub(super) fn are_folds_idle(&self) -> Result<bool> {
        ask(|answer| (self.folds.is_idle)(answer))
    }

    /// Waits for the reducer's kernels. If that fails, the device is lost and runs nothing.
    pub(super) fn stop_folds(&self) {
        (self.folds.stop)();
    }
}

impl ServiceQueue for LevelZeroQueue {
    fn launch(&self, launch: &ServiceLaunch) -> Result<()> {
        check((self.serve)(launch.argument(), launch.blocks))
    }

    fn is_idle(&self) -> Result<bool> {
        ask(|answer| (self.is_idle)(answer))
    }
}
