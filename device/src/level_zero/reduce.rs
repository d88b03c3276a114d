//! Launches the `reducer`'s kernel, which the SYCL headers have compiled into the program.

use std::sync::Arc;

use symheap_base::{Error, Result};

use super::backend::LevelZero;
use crate::reducer::{FoldBackend, FoldQueue, FoldRequest};

/// It keeps the back end, whose memory the kernels use, until it has waited for them.
struct Folds(Arc<LevelZero>);

impl FoldBackend for LevelZero {
    fn fold_queue(self: Arc<Self>) -> Result<impl FoldQueue> {
        Ok(Folds(self))
    }
}

impl FoldQueue for Folds {
    fn launch(&mut self, request: &FoldRequest) -> Result<bool> {
        self.0.queue.launch_fold(request).map_err(Error::Device)
    }

    fn is_idle(&mut self) -> Result<bool> {
        self.0.queue.are_folds_idle().map_err(Error::Device)
    }
}

impl Drop for Folds {
    fn drop(&mut self) {
        self.0.queue.stop_folds();
    }
}
