//! Platforms whose kernels use ordinary host memory: host threads, and SYCL devices that can.

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use symheap_core::{Pe, Result};

use crate::kernels::Kernels;
use crate::pages::Pages;
use crate::runtime::{HostMemory, Runtime};
use crate::second_device;
use crate::state::State;
use crate::streams;

/// Room for a state.
type Home = [AtomicU64; size_of::<State>() / 8];

static HOST_THREADS: Home = [const { AtomicU64::new(0) }; size_of::<State>() / 8];
static SYCL: Home = [const { AtomicU64::new(0) }; size_of::<State>() / 8];

struct System {
    home: &'static Home,
    pages: Pages,
    /// Tells one device from another.
    device: u64,
    native_atomics: bool,
    /// Waits for the attached queues, or for host streams. Other threads are the program's to join.
    drain: extern "C" fn(),
}

pub fn attach_host_threads(pe: &Pe) -> Result<NonNull<State>> {
    let (pages, drain) = (Pages::default(), streams::drain_host);
    pe.note_host_kernels();
    attach(pe, System { home: &HOST_THREADS, pages, device: 0, native_atomics: true, drain })
}

pub fn attach_sycl(
    pe: &Pe,
    device: u64,
    native_atomics: bool,
    drain: extern "C" fn(),
    is_cpu: bool,
) -> Result<NonNull<State>> {
    // A CPU's kernels are threads, which the watchdog sees. SYCL cannot wait for a whole device.
    if !is_cpu && !Kernels::runtimes::<System>(pe).any(|(known, _)| ptr::eq(known.home, &SYCL)) {
        pe.watch_gpu(None);
    }
    let pages = Pages::default();
    attach(pe, System { home: &SYCL, pages, device, native_atomics, drain })
}

fn attach(pe: &Pe, system: System) -> Result<NonNull<State>> {
    match Kernels::runtimes::<System>(pe).find(|(known, _)| ptr::eq(known.home, system.home)) {
        Some((known, state)) if known.device == system.device => Ok(state),
        Some(_) => Err(second_device()),
        None => Kernels::attach(pe, Arc::new(system), None),
    }
}

impl Runtime for System {
    fn state(&self) -> usize {
        self.home.as_ptr() as usize
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        self.pages.zeroed(bytes).map(|start| start.addr().get())
    }

    fn allocate_shared(&self, bytes: usize) -> Result<NonNull<u8>> {
        self.pages.zeroed(bytes)
    }

    unsafe fn write(&self, to: usize, words: &[u64]) -> Result<()> {
        for (index, word) in words.iter().enumerate() {
            // SAFETY: the caller vouches for the range. Release pairs with the acquire of
            // `attached` in the headers' `state`.
            unsafe { AtomicU64::from_ptr((to as *mut u64).add(index)) }.store(*word, Release);
        }
        Ok(())
    }

    unsafe fn read(&self, from: usize) -> Result<u64> {
        // SAFETY: the caller vouches for the word.
        Ok(unsafe { AtomicU64::from_ptr(from as *mut u64) }.load(Relaxed))
    }

    fn host_memory(&self) -> HostMemory {
        if self.native_atomics { HostMemory::Atomic } else { HostMemory::Reachable }
    }

    fn drain(&self) -> Result<()> {
        (self.drain)();
        Ok(())
    }
}
