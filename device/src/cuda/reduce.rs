//! Launches the `reducer`'s kernel, on a stream of its own.

use std::sync::Arc;

use symheap_base::Result;

use super::backend::Cuda;
use super::driver::Stream;
use crate::reducer::{FOLD_THREADS, FoldBackend, FoldQueue, FoldRequest};

struct FoldStream {
    /// It drops first, so that `cuda` is the last holder of its own resources.
    stream: Stream,
    cuda: Arc<Cuda>,
}

impl FoldBackend for Cuda {
    fn fold_queue(self: Arc<Self>) -> Result<impl FoldQueue> {
        let stream = self.context.enter(|| Stream::new(&self.resources))?;
        Ok(FoldStream { stream, cuda: self })
    }
}

impl FoldQueue for FoldStream {
    fn launch(&mut self, request: &FoldRequest) -> Result<bool> {
        let argument = bytemuck::bytes_of(request.argument());
        let kernel = self.cuda.modules.kernel(c"symheap_fold", argument)?;
        let (grid, stream) = ((request.blocks(), FOLD_THREADS), self.stream.raw());
        // SAFETY: a `FoldRequest` is valid for this kernel, and the stream is this context's.
        self.cuda.context.enter(|| unsafe { kernel.launch(argument, grid, stream) })?;
        Ok(true)
    }

    fn is_idle(&mut self) -> Result<bool> {
        self.cuda.context.enter(|| self.stream.is_idle())
    }
}
