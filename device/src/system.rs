//! The back end for kernels that use ordinary host memory as it is: host threads, and SYCL devices
//! with system allocations. It needs no driver and pins nothing.

use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use symheap_base::Result;
use symheap_runtime::Pe;

use crate::kernels::{Kernels, second_device};
use crate::mmap::Pages;
use crate::region::Region;
use crate::runtime::{HostMemory, Runtime};
use crate::state::State;
use crate::streams;

/// Room for a `State`. It is static, because a kernel may look for it after finalize.
type StateWords = [AtomicU64; size_of::<State>() / 8];

static HOST_THREADS: StateWords = [const { AtomicU64::new(0) }; size_of::<State>() / 8];
static SYCL: StateWords = [const { AtomicU64::new(0) }; size_of::<State>() / 8];

struct System {
    state: &'static StateWords,
    pages: Pages,
    /// An identifier that differs between SYCL devices.
    device: u64,
    native_atomics: bool,
    /// Waits for the attached queues, or for host streams. Other threads are the program's to join.
    drain: extern "C" fn(),
}

pub fn attach_host_threads(pe: &Pe) -> Result<NonNull<State>> {
    let (pages, drain) = (Pages::default(), streams::drain_host);
    pe.transport.engine().note_host_kernels();
    attach(pe, System { state: &HOST_THREADS, pages, device: 0, native_atomics: true, drain })
}

/// `drain` waits for the attached queues. `native_atomics` says whether the device's atomics are
/// atomic against the CPU's.
pub fn attach_sycl(
    pe: &Pe,
    device: u64,
    native_atomics: bool,
    drain: extern "C" fn(),
    is_cpu: bool,
) -> Result<NonNull<State>> {
    // A CPU device's kernels are threads, which the hang monitor sees anyway. Any other device is
    // registered with no idle check, because SYCL cannot wait for a whole device.
    if !is_cpu && !Kernels::runtimes::<System>(pe).any(|(known, _)| ptr::eq(known.state, &SYCL)) {
        pe.platforms.add_gpu(None);
    }
    let pages = Pages::default();
    attach(pe, System { state: &SYCL, pages, device, native_atomics, drain })
}

fn attach(pe: &Pe, system: System) -> Result<NonNull<State>> {
    match Kernels::runtimes::<System>(pe).find(|(known, _)| ptr::eq(known.state, system.state)) {
        Some((known, address)) if known.device == system.device => Ok(address),
        Some(_) => Err(second_device()),
        None => Kernels::attach(pe, Arc::new(system), None),
    }
}

/// The first `count` words of a region that a `System` has been given.
fn words_of(region: Region<'_>, count: usize) -> &[AtomicU64] {
    // SAFETY: this platform's regions are in host memory, and a region is aligned and allocated.
    unsafe { slice::from_raw_parts(region.address_of_words(count) as *const AtomicU64, count) }
}

// SAFETY: the state is static, and `Pages` keeps its zeroed pages until it is dropped.
unsafe impl Runtime for System {
    fn state(&self) -> usize {
        self.state.as_ptr() as usize
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        self.pages.zeroed(bytes).map(|start| start.addr().get())
    }

    fn allocate_shared(&self, bytes: usize) -> Result<NonNull<u8>> {
        self.pages.zeroed(bytes)
    }

    fn write(&self, to: Region, words: &[u64]) -> Result<()> {
        for (to, word) in words_of(to, words.len()).iter().zip(words) {
            // Release pairs with the acquire of `attached` in the headers' `state`.
            to.store(*word, Release);
        }
        Ok(())
    }

    fn read(&self, from: Region) -> Result<u64> {
        Ok(words_of(from, 1)[0].load(Relaxed))
    }

    fn host_memory(&self) -> HostMemory {
        HostMemory::new(true, self.native_atomics)
    }

    fn drain(&self) -> Result<()> {
        (self.drain)();
        Ok(())
    }
}
