//! HIP kernels, on a heap in pinned host memory. The headers lend the HIP runtime's calls, so the
//! library loads nothing.

use std::ffi::{CStr, c_char};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;
use symheap_core::{Error, Pe, Result};

use crate::kernels::Kernels;
use crate::pages::Pages;
use crate::runtime::{HostMemory, Runtime};
use crate::second_device;
use crate::state::State;

/// As `symheap/device/base.hpp` declares it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct HipCalls {
    allocate: unsafe extern "C" fn(start: &mut usize, bytes: usize) -> *const c_char,
    free: unsafe extern "C" fn(start: usize) -> *const c_char,
    copy: unsafe extern "C" fn(dest: usize, source: usize, bytes: usize) -> *const c_char,
    pin: unsafe extern "C" fn(start: usize, bytes: usize) -> *const c_char,
    unpin: unsafe extern "C" fn(start: usize) -> *const c_char,
    drain: unsafe extern "C" fn() -> *const c_char,
}

/// # Safety
/// `reason` is null or a C string.
unsafe fn check(action: &str, reason: *const c_char) -> Result<()> {
    if reason.is_null() {
        return Ok(());
    }
    // SAFETY: by the contract.
    let reason = unsafe { CStr::from_ptr(reason) }.to_string_lossy();
    Err(Error::Device(format!(
        "HIP cannot {action}: {reason}; check the GPU with rocm-smi, and earlier kernels for errors"
    )))
}

struct Hip {
    calls: HipCalls,
    device: i32,
    native_atomics: bool,
    state: usize,
    allocations: Mutex<Vec<usize>>,
    pinned: Mutex<Vec<usize>>,
    pages: Pages,
}

pub fn attach_hip(
    pe: &Pe,
    device: i32,
    native_atomics: bool,
    calls: HipCalls,
) -> Result<NonNull<State>> {
    if let Some((known, state)) = Kernels::runtimes::<Hip>(pe).next() {
        return (known.device == device).then_some(state).ok_or_else(second_device);
    }
    let (allocations, pinned, pages) = Default::default();
    let mut hip = Hip { calls, device, native_atomics, state: 0, allocations, pinned, pages };
    hip.state = hip.allocate(size_of::<State>())?;
    hip.allocations.get_mut().clear();
    // SAFETY: the call has no conditions.
    let synchronize = move || unsafe { (calls.drain)() }.is_null();
    pe.watch_gpu(Some(Arc::new(synchronize)));
    Kernels::attach(pe, Arc::new(hip), None)
}

impl Runtime for Hip {
    fn state(&self) -> usize {
        self.state
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        let mut start = 0;
        // SAFETY: the headers' calls return what `check` takes, here and below.
        unsafe { check("allocate device memory", (self.calls.allocate)(&mut start, bytes)) }?;
        self.allocations.lock().push(start);
        Ok(start)
    }

    fn allocate_shared(&self, bytes: usize) -> Result<NonNull<u8>> {
        let start = self.pages.zeroed(bytes)?;
        // SAFETY: the pages are new, and are unpinned before they are unmapped.
        unsafe { self.pin(start.addr().get()..start.addr().get() + bytes) }.map(|()| start)
    }

    unsafe fn write(&self, to: usize, words: &[u64]) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { check("copy", (self.calls.copy)(to, words.as_ptr() as usize, size_of_val(words))) }
    }

    unsafe fn read(&self, from: usize) -> Result<u64> {
        let mut word = 0u64;
        // SAFETY: passed on from the caller, and the word outlives the copy.
        unsafe { check("copy", (self.calls.copy)(&raw mut word as usize, from, 8)) }.map(|()| word)
    }

    fn host_memory(&self) -> HostMemory {
        if self.native_atomics { HostMemory::Atomic } else { HostMemory::Reachable }
    }

    fn must_pin(&self) -> bool {
        true
    }

    unsafe fn pin(&self, pages: Range<usize>) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { check("pin host memory", (self.calls.pin)(pages.start, pages.len())) }?;
        self.pinned.lock().push(pages.start);
        Ok(())
    }

    unsafe fn unpin(&self, start: usize) -> Result<()> {
        self.pinned.lock().retain(|pinned| *pinned != start);
        // SAFETY: passed on from the caller.
        unsafe { check("unpin a space", (self.calls.unpin)(start)) }
    }

    fn drain(&self) -> Result<()> {
        // SAFETY: the call has no conditions.
        unsafe { check("wait for the GPU", (self.calls.drain)()) }
    }
}

impl Drop for Hip {
    fn drop(&mut self) {
        // SAFETY: kernels are drained, and later ones stop at the detached state. A call fails
        // only if the device is broken, and its resources go with it.
        unsafe {
            self.pinned.get_mut().iter().for_each(|start| _ = (self.calls.unpin)(*start));
            self.allocations.get_mut().iter().for_each(|start| _ = (self.calls.free)(*start));
        }
    }
}
