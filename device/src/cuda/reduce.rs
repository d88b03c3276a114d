//! Launching the kernel of the host's reductions, on a stream of its own.

use std::sync::Arc;

use symheap_core::Result;

use super::Cuda;
use super::resources::Stream;
use crate::reducer::{FOLD_THREADS, FoldBackend, FoldLaunch, FoldQueue};

struct Folds {
    cuda: Arc<Cuda>,
    stream: Stream,
}

impl FoldBackend for Cuda {
    fn fold_queue(self: Arc<Self>) -> Result<impl FoldQueue> {
        let stream = self.context.enter(|| self.resources.stream())?;
        Ok(Folds { cuda: self, stream })
    }
}

impl FoldQueue for Folds {
    fn launch(&mut self, launch: &FoldLaunch, blocks: u32) -> Result<bool> {
        let (Cuda { context, modules, .. }, argument) = (&*self.cuda, bytemuck::bytes_of(launch));
        context.enter(|| {
            modules.launch(c"symheap_fold", argument, blocks, FOLD_THREADS, self.stream.0)
        })?;
        Ok(true)
    }

    fn is_idle(&mut self) -> Result<bool> {
        self.cuda.context.enter(|| self.stream.is_idle())
    }
}
