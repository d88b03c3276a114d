//! The owner of streams, modules and memory in one context, and the host memory that it allocates.
//!
//! Nothing may be freed while the library's kernels still run. So resources are not freed one by
//! one: each handle shares a `Resources`, and the last to drop waits for its streams and then frees
//! everything, newest first. That also cleans up after an attach that failed halfway.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use cudarc::driver::sys::{self, CUmodule, CUstream};
use parking_lot::Mutex;

use super::context::Context;
use super::error::{Failure, call};
use crate::mmap::page_size;

/// Something that the driver has made. Only the code that got it from the driver builds one.
#[derive(PartialEq)]
pub(super) enum Resource {
    Stream(CUstream),
    Module(CUmodule),
    HostMemory(usize),
    Pinned(usize),
    Reservation(Range<usize>),
    Mapping(Range<usize>),
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Resource {}

impl Resource {
    fn release(self) -> Result<(), Failure> {
        // SAFETY: each call undoes the one that made the resource. It has just left its list,
        // either because no handle is left or because it is a pin or a mapping, which has no
        // handle.
        unsafe {
            match self {
                Self::Stream(stream) => call!(cuStreamDestroy_v2(stream)),
                Self::Module(module) => call!(cuModuleUnload(module)),
                Self::HostMemory(start) => call!(cuMemFreeHost(start as *mut c_void)),
                Self::Pinned(start) => call!(cuMemHostUnregister(start as *mut c_void)),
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
    pub fn new(context: &Context) -> Arc<Self> {
        Arc::new(Self { context: context.clone(), held: Mutex::default() })
    }

    pub(super) fn hold(&self, resource: Resource) {
        self.held.lock().push(resource);
    }

    /// Releases a resource now, if it is held.
    fn release(&self, resource: Resource) -> Result<(), Failure> {
        let mut held = self.held.lock();
        let found = held.iter().position(|held| *held == resource).map(|index| held.remove(index));
        drop(held);
        found.map_or(Ok(()), Resource::release)
    }

    pub(super) fn unmap(&self, range: Range<usize>) -> Result<(), Failure> {
        self.release(Resource::Mapping(range))
    }

    /// Allocates zeroed, pinned, page-aligned host memory, which lasts as long as this does. With
    /// unified addressing, kernels see it at the same address.
    pub fn host_memory(&self, bytes: usize) -> Result<NonNull<u8>, Failure> {
        // The driver packs small allocations into pages, and promises no alignment.
        let (page, mut start) = (page_size(), ptr::null_mut());
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuMemHostAlloc(&mut start, bytes.saturating_add(page), flags)) }?;
        self.hold(Resource::HostMemory(start as usize));
        let aligned = (start as usize).next_multiple_of(page) as *mut u8;
        // SAFETY: the allocation has a page to spare.
        unsafe { aligned.write_bytes(0, bytes) };
        Ok(NonNull::new(aligned).expect("an allocation is not null"))
    }

    /// Lets kernels reach host pages.
    ///
    /// # Safety
    /// The pages stay mapped until they are unpinned or this drops.
    pub unsafe fn pin(&self, pages: Range<usize>) -> Result<(), Failure> {
        let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the caller keeps the pages mapped while they are pinned.
        unsafe { call!(cuMemHostRegister_v2(pages.start as *mut c_void, pages.len(), flags)) }?;
        self.hold(Resource::Pinned(pages.start));
        Ok(())
    }

    /// Undoes the `pin` that began at `start`.
    pub fn unpin(&self, start: usize) -> Result<(), Failure> {
        self.release(Resource::Pinned(start))
    }
}

impl Drop for Resources {
    fn drop(&mut self) {
        let held = self.held.get_mut();
        // A call fails only if the context is broken or gone, and its resources go with it.
        let _ = self.context.enter(|| {
            for resource in held.iter() {
                if let Resource::Stream(stream) = resource {
                    // SAFETY: the stream is destroyed only below.
                    unsafe { call!(cuStreamSynchronize(*stream)) }?;
                }
            }
            held.drain(..).rev().try_for_each(Resource::release)
        });
    }
}
