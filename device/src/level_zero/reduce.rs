//! Launching the kernel of the host's reductions, which the program's headers hold.

use std::ffi::c_char;
use std::sync::Arc;

use symheap_core::{Error, Result};

use super::{LevelZero, outcome};
use crate::reducer::{FoldBackend, FoldLaunch, FoldQueue};

/// As in `symheap/device/level_zero.hpp`, which says what each call does.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct FoldCalls {
    launch: extern "C" fn(&FoldLaunch, u32, &mut bool) -> *const c_char,
    is_idle: extern "C" fn(&mut bool) -> *const c_char,
    stop: extern "C" fn() -> *const c_char,
}

/// It keeps the back end, whose memory the kernels use until they have been waited for.
struct Folds(Arc<LevelZero>);

impl FoldBackend for LevelZero {
    fn fold_queue(self: Arc<Self>) -> Result<impl FoldQueue> {
        Ok(Folds(self))
    }
}

impl FoldQueue for Folds {
    fn launch(&mut self, launch: &FoldLaunch, blocks: u32) -> Result<bool> {
        let mut is_launched = false;
        let reason = (self.0.queue.folds.launch)(launch, blocks, &mut is_launched);
        outcome(reason).map(|()| is_launched).map_err(Error::Device)
    }

    fn is_idle(&mut self) -> Result<bool> {
        let mut answer = false;
        outcome((self.0.queue.folds.is_idle)(&mut answer)).map(|()| answer).map_err(Error::Device)
    }
}

impl Drop for Folds {
    fn drop(&mut self) {
        // If the wait fails, the device is lost and runs nothing.
        (self.0.queue.folds.stop)();
    }
}
