//! The library's own streams, which neither wait for the program's streams nor delay them.

use std::sync::Arc;

use cudarc::driver::result::stream::{StreamKind, create_with_priority, get_priority_range};
use cudarc::driver::sys::{CUresult, CUstream};

use super::error::{Failure, call, named};
use super::resources::{Resource, Resources};

/// Its methods need its context to be current.
pub struct Stream {
    raw: CUstream,
    _owner: Arc<Resources>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Stream {}
// SAFETY: as for `Send`.
unsafe impl Sync for Stream {}

impl Stream {
    /// The stream has the highest priority, so its kernels take the first room that the program's
    /// leave.
    pub fn new(owner: &Arc<Resources>) -> Result<Self, Failure> {
        let (_, highest) = named("cuCtxGetStreamPriorityRange", get_priority_range())?;
        let created = create_with_priority(StreamKind::NonBlocking, highest);
        let raw = named("cuStreamCreateWithPriority", created)?;
        owner.hold(Resource::Stream(raw));
        Ok(Self { raw, _owner: owner.clone() })
    }

    /// The driver's handle, which is valid while this lives.
    pub fn raw(&self) -> CUstream {
        self.raw
    }

    pub fn is_idle(&self) -> Result<bool, Failure> {
        // SAFETY: the owner keeps the stream.
        match unsafe { call!(cuStreamQuery(self.raw)) } {
            Err(failure) if failure.status == CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            other => other.map(|()| true),
        }
    }

    pub fn wait(&self) -> Result<(), Failure> {
        // SAFETY: the owner keeps the stream.
        unsafe { call!(cuStreamSynchronize(self.raw)) }
    }

    /// Allocates zeroed device memory that is never freed, and returns its address.
    pub fn allocate_for_ever(&self, bytes: usize) -> Result<usize, Failure> {
        let mut start = 0;
        // SAFETY: the pointer is to a local, and the range that is zeroed is the new allocation.
        unsafe {
            call!(cuMemAlloc_v2(&mut start, bytes))?;
            call!(cuMemsetD8Async(start, 0, bytes, self.raw))?;
        }
        self.wait().map(|()| start as usize)
    }
}
