//! The memory that kernels use, and how the program's threads write to it.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::NonNull;

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM as SAME_ADDRESSES,
    CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED as NATIVE_ATOMICS,
};
use cudarc::driver::sys::{CU_MEMHOSTREGISTER_DEVICEMAP, CU_MEMHOSTREGISTER_PORTABLE};
use parking_lot::Mutex;
use symheap_core::Result;

use super::Cuda;
use super::driver::{Context, Failure, call};
use super::resources::{Resource, Resources, Stream};
use crate::runtime::{HostMemory, Runtime};
use crate::state::State;

const BUFFER_WORDS: usize = 8192;

/// The stream of the program's threads, which may wait for it. Its methods need the context to be
/// current.
pub struct Control {
    pub stream: Stream,
    /// The address of `BUFFER_WORDS`, pinned: a copy from pageable memory may wait for kernels.
    buffer: Mutex<usize>,
}

impl Control {
    pub fn new(resources: &Resources) -> Result<Self, Failure> {
        let buffer = resources.host_memory(BUFFER_WORDS * 8)?.as_ptr() as usize;
        Ok(Self { stream: resources.stream()?, buffer: buffer.into() })
    }

    /// # Safety
    /// Both sides are valid, and known to the driver.
    unsafe fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<(), Failure> {
        // SAFETY: by the contract.
        unsafe { call!(cuMemcpyAsync(to as u64, from as u64, bytes, self.stream.0)) }?;
        self.stream.wait()
    }

    /// # Safety
    /// `to` has room for the words.
    pub unsafe fn write(&self, to: usize, words: &[u64]) -> Result<(), Failure> {
        let buffer = self.buffer.lock();
        for (index, part) in words.chunks(BUFFER_WORDS).enumerate() {
            // SAFETY: the part fits in the buffer, which the lock gives to this thread.
            unsafe { (*buffer as *mut u64).copy_from_nonoverlapping(part.as_ptr(), part.len()) };
            // SAFETY: by the contract.
            unsafe { self.copy(to + index * BUFFER_WORDS * 8, *buffer, size_of_val(part)) }?;
        }
        Ok(())
    }

    /// Zeroed device memory, which is the caller's to free.
    fn allocate(&self, bytes: usize) -> Result<usize, Failure> {
        let mut start = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuMemAlloc_v2(&mut start, bytes)) }?;
        // SAFETY: the range was just allocated.
        unsafe { self.stream.zero(start as usize, bytes) }?;
        Ok(start as usize)
    }

    /// The context's one state, which serves every init: a late kernel may have its address.
    pub fn state(&self, context: &Context) -> Result<usize, Failure> {
        static STATES: Mutex<Vec<(u64, usize)>> = Mutex::new(Vec::new());
        let mut states = STATES.lock();
        if let Some(&(_, state)) = states.iter().find(|(id, _)| *id == context.id) {
            return Ok(state);
        }
        self.allocate(size_of::<State>()).inspect(|state| states.push((context.id, *state)))
    }
}

pub fn host_memory(context: &Context) -> Result<HostMemory> {
    Ok(match (context.has(SAME_ADDRESSES)?, context.has(NATIVE_ATOMICS)?) {
        (false, _) => HostMemory::Unreachable,
        (true, false) => HostMemory::Reachable,
        (true, true) => HostMemory::Atomic,
    })
}

impl Runtime for Cuda {
    fn state(&self) -> usize {
        self.state
    }

    fn copy_state(&self, state: &State) -> Result<()> {
        // SAFETY: each is the address of a loaded module's state.
        self.modules.states.iter().try_for_each(|at| unsafe { self.install(*at, state) })?;
        self.install_in_program(state)
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        self.tables.allocate(bytes, self.control.stream)
    }

    fn allocate_shared(&self, bytes: usize) -> Result<NonNull<u8>> {
        self.context.enter(|| self.resources.host_memory(bytes))
    }

    unsafe fn write(&self, to: usize, words: &[u64]) -> Result<()> {
        // SAFETY: by the contract.
        self.context.enter(|| unsafe { self.control.write(to, words) })
    }

    unsafe fn read(&self, from: usize) -> Result<u64> {
        let buffer = self.control.buffer.lock();
        // SAFETY: by the contract, and the lock gives the buffer to this thread.
        self.context.enter(|| unsafe { self.control.copy(*buffer, from, 8) })?;
        // SAFETY: likewise, and the copy has finished.
        Ok(unsafe { (*buffer as *const u64).read() })
    }

    fn host_memory(&self) -> HostMemory {
        self.host_memory
    }

    fn must_pin(&self) -> bool {
        true
    }

    unsafe fn pin(&self, pages: Range<usize>) -> Result<()> {
        let (start, bytes) = (pages.start as *mut c_void, pages.len());
        let flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: by the contract.
        self.context.enter(|| unsafe { call!(cuMemHostRegister_v2(start, bytes, flags)) })?;
        self.resources.hold(Resource::Pinned(pages.start));
        Ok(())
    }

    unsafe fn unpin(&self, start: usize) -> Result<()> {
        // SAFETY: by the contract.
        self.context.enter(|| unsafe { self.resources.release(Resource::Pinned(start)) })
    }

    fn drain(&self) -> Result<()> {
        // SAFETY: the call takes no pointer.
        self.context.enter(|| unsafe { call!(cuCtxSynchronize()) })
    }
}
