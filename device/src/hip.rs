//! The HIP back end. It has no GPU heap: kernels use the host's spaces, pinned. The library loads
//! no HIP library, and reaches the program's own HIP runtime through callbacks into the headers.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;
use symheap_base::{Error, Result};
use symheap_runtime::Pe;

use crate::kernels::{Kernels, second_device};
use crate::mmap::Pages;
use crate::outcome::{self, Outcome};
use crate::region::Region;
use crate::runtime::{HostMemory, Runtime};
use crate::state::State;

/// The callbacks, which `symheap/device/base.hpp` declares and describes. Only C++ makes this.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct HipCalls {
    allocate: extern "C" fn(start: &mut usize, bytes: usize) -> Outcome,
    free: unsafe extern "C" fn(start: usize) -> Outcome,
    copy: unsafe extern "C" fn(dest: usize, source: usize, bytes: usize) -> Outcome,
    pin: unsafe extern "C" fn(start: usize, bytes: usize) -> Outcome,
    unpin: extern "C" fn(start: usize) -> Outcome,
    drain: extern "C" fn() -> Outcome,
}

fn check(action: &str, outcome: Outcome) -> Result<()> {
    outcome::check(outcome).map_err(|reason| {
        Error::Device(format!(
            "HIP cannot {action}: {reason}; check the GPU with rocm-smi, and earlier kernels for \
             errors"
        ))
    })
}

struct Hip {
    calls: HipCalls,
    device: i32,
    native_atomics: bool,
    state: usize,
    /// The device memory to free when this drops, and the start of each range to unpin.
    allocations: Mutex<Vec<usize>>,
    pinned: Mutex<Vec<usize>>,
    pages: Pages,
}

/// `native_atomics` says whether the GPU's atomics on host memory are atomic against the CPU's.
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
    // The state is never freed.
    hip.allocations.get_mut().clear();
    pe.platforms.add_gpu(Some(Arc::new(move || outcome::check((calls.drain)()).is_ok())));
    Kernels::attach(pe, Arc::new(hip), None)
}

// SAFETY: the headers' `allocate` and `Pages` give zeroed memory, which only `drop` frees.
unsafe impl Runtime for Hip {
    fn state(&self) -> usize {
        self.state
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        let mut start = 0;
        check("allocate device memory", (self.calls.allocate)(&mut start, bytes))?;
        self.allocations.lock().push(start);
        Ok(start)
    }

    fn allocate_shared(&self, bytes: usize) -> Result<NonNull<u8>> {
        let start = self.pages.zeroed(bytes)?;
        // SAFETY: the pages are new, and `drop` unpins them before they are unmapped.
        unsafe { self.pin(start.addr().get()..start.addr().get() + bytes) }.map(|()| start)
    }

    fn write(&self, to: Region, words: &[u64]) -> Result<()> {
        let (dest, source) = (to.address_of_words(words.len()), words.as_ptr() as usize);
        // SAFETY: both sides hold the words, and the callback returns when the copy has finished.
        check("copy", unsafe { (self.calls.copy)(dest, source, size_of_val(words)) })
    }

    fn read(&self, from: Region) -> Result<u64> {
        let (mut word, source) = (0u64, from.address_of_words(1));
        // SAFETY: both sides hold a word, and the callback returns when the copy has finished.
        check("copy", unsafe { (self.calls.copy)(&raw mut word as usize, source, 8) })?;
        Ok(word)
    }

    fn host_memory(&self) -> HostMemory {
        HostMemory::new(true, self.native_atomics)
    }

    fn must_pin(&self) -> bool {
        true
    }

    unsafe fn pin(&self, pages: Range<usize>) -> Result<()> {
        // SAFETY: the caller keeps the pages mapped while they are pinned.
        check("pin host memory", unsafe { (self.calls.pin)(pages.start, pages.len()) })?;
        self.pinned.lock().push(pages.start);
        Ok(())
    }

    fn unpin(&self, start: usize) -> Result<()> {
        self.pinned.lock().retain(|pinned| *pinned != start);
        check("unpin a space", (self.calls.unpin)(start))
    }

    fn drain(&self) -> Result<()> {
        check("wait for the GPU", (self.calls.drain)())
    }
}

impl Drop for Hip {
    fn drop(&mut self) {
        // A call fails only if the device is broken, and its resources go with it.
        self.pinned.get_mut().iter().for_each(|start| _ = (self.calls.unpin)(*start));
        for start in self.allocations.get_mut() {
            // SAFETY: `allocate` gave it. Kernels have ended, and later ones stop at the detached
            // state.
            unsafe { (self.calls.free)(*start) };
        }
    }
}
