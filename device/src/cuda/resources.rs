//! What the back end holds of the driver's. One list frees it all, also after a failed attach.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{self, NonNull};

use cudarc::driver::sys::{self, CUmodule, CUresult, CUstream};
use parking_lot::Mutex;
use symheap_core::Result;

use super::driver::{Context, Failure, call};

/// A stream that neither waits for the program's streams nor delays them.
#[derive(Clone, Copy, PartialEq)]
pub struct Stream(pub CUstream);

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Stream {}
// SAFETY: as for `Send`.
unsafe impl Sync for Stream {}

impl Stream {
    pub fn is_idle(self) -> Result<bool, Failure> {
        // SAFETY: a stream lives as long as its `Resources`.
        match unsafe { call!(cuStreamQuery(self.0)) } {
            Err(failure) if failure.status == CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            other => other.map(|()| true),
        }
    }

    pub fn wait(self) -> Result<(), Failure> {
        // SAFETY: as in `is_idle`.
        unsafe { call!(cuStreamSynchronize(self.0)) }
    }

    /// Returns when the device memory is zero.
    ///
    /// # Safety
    /// Nothing else uses the range.
    pub unsafe fn zero(self, start: usize, bytes: usize) -> Result<(), Failure> {
        // SAFETY: by the contract.
        unsafe { call!(cuMemsetD8Async(start as u64, 0, bytes, self.0)) }?;
        self.wait()
    }
}

#[derive(PartialEq)]
pub enum Resource {
    Stream(Stream),
    Module(CUmodule),
    Host(usize),
    Pinned(usize),
    Reservation(Range<usize>),
    Mapping(Range<usize>),
}

// SAFETY: as for `Stream`.
unsafe impl Send for Resource {}

impl Resource {
    /// # Safety
    /// Nothing uses it again.
    unsafe fn release(&self) -> Result<(), Failure> {
        // SAFETY: by the contract, and each call undoes the one that made the resource.
        unsafe {
            match self {
                Self::Stream(stream) => call!(cuStreamDestroy_v2(stream.0)),
                Self::Module(module) => call!(cuModuleUnload(*module)),
                Self::Host(start) => call!(cuMemFreeHost(*start as *mut c_void)),
                Self::Pinned(start) => call!(cuMemHostUnregister(*start as *mut c_void)),
                Self::Reservation(range) => {
                    call!(cuMemAddressFree(range.start as u64, range.len()))
                }
                Self::Mapping(range) => call!(cuMemUnmap(range.start as u64, range.len())),
            }
        }
    }
}

/// Its methods need the context to be current.
pub struct Resources {
    context: Context,
    held: Mutex<Vec<Resource>>,
}

impl Resources {
    pub fn new(context: Context) -> Self {
        Self { context, held: Mutex::default() }
    }

    pub fn hold(&self, resource: Resource) {
        self.held.lock().push(resource);
    }

    /// Releases one resource early.
    ///
    /// # Safety
    /// Nothing uses it again.
    pub unsafe fn release(&self, resource: Resource) -> Result<(), Failure> {
        self.held.lock().retain(|held| *held != resource);
        // SAFETY: by the contract.
        unsafe { resource.release() }
    }

    /// At the highest priority, so that its kernels take the first room that the program's leave.
    pub fn stream(&self) -> Result<Stream, Failure> {
        let (mut stream, mut lowest, mut highest) = (Stream(ptr::null_mut()), 0, 0);
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the pointers are to locals.
        unsafe { call!(cuCtxGetStreamPriorityRange(&mut lowest, &mut highest)) }?;
        // SAFETY: likewise.
        unsafe { call!(cuStreamCreateWithPriority(&mut stream.0, flags, highest)) }?;
        self.hold(Resource::Stream(stream));
        Ok(stream)
    }

    /// Zeroed, pinned host memory. With unified addressing kernels see it at the same address.
    pub fn host_memory(&self, bytes: usize) -> Result<NonNull<u8>, Failure> {
        // The driver packs small allocations into pages, and promises no alignment.
        // SAFETY: sysconf has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        let mut start = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuMemHostAlloc(&mut start, bytes + page, flags)) }?;
        self.hold(Resource::Host(start as usize));
        let aligned = (start as usize).next_multiple_of(page) as *mut u8;
        // SAFETY: the allocation has a page to spare.
        unsafe { aligned.write_bytes(0, bytes) };
        Ok(NonNull::new(aligned).expect("an allocation is not null"))
    }
}

impl Drop for Resources {
    fn drop(&mut self) {
        let held = self.held.get_mut();
        // A call fails only if the context is broken or gone, and its resources go with it.
        let _ = self.context.enter(|| {
            for resource in held.iter() {
                if let Resource::Stream(stream) = resource {
                    stream.wait()?;
                }
            }
            // SAFETY: the program's kernels are drained, and the library's have just finished.
            held.iter().rev().try_for_each(|resource| unsafe { resource.release() })
        });
    }
}
