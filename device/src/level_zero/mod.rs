//! SYCL kernels on a Level Zero GPU, with the heap in its memory.
//!
//! The context and the device are those of the program's queue. Memory and copies go straight to
//! Level Zero. Whatever needs the SYCL runtime, the headers do when they are called back.

mod copies;
mod gpu;
mod heap;
mod loader;
mod memory;
mod transfers;

use std::ffi::{CStr, c_char};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use parking_lot::Mutex;
use symheap::raw::{Error, Pe, Result, Routine};
use symheap_level_zero_sys::{
    ZE_MEMORY_ACCESS_CAP_FLAG_CONCURRENT as CONCURRENT,
    ZE_MEMORY_ACCESS_CAP_FLAG_CONCURRENT_ATOMIC as CONCURRENT_ATOMIC,
    ZE_MEMORY_ACCESS_CAP_FLAG_RW as READ_WRITE,
};
use symheap_proxy::gpu::{Copier, Way};

use self::copies::Copies;
use self::gpu::{Gpu, Handles};
use self::heap::Allocations;
pub(crate) use self::loader::inventory;
use self::memory::Memory;
use self::transfers::Transfers;
use crate::kernels::Kernels;
use crate::runtime::{HostMemory, Runtime};
use crate::second_device;
use crate::state::State;

/// As in `symheap/device/level_zero.hpp`, which says what each call does.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct LevelZeroQueue {
    handles: Handles,
    serve: extern "C" fn(*const State) -> *const c_char,
    stop_serving: extern "C" fn() -> *const c_char,
    drain: extern "C" fn() -> *const c_char,
}

/// The first call is collective, and opens the GPU heap.
///
/// # Safety
/// The queue's handles belong together, and stay valid until the process ends.
pub unsafe fn attach_level_zero(
    pe: &Pe,
    routine: Routine,
    queue: LevelZeroQueue,
) -> Result<NonNull<State>> {
    if !pe.has_gpu() {
        // SAFETY: passed on from the caller.
        let open = || unsafe { LevelZero::open(queue) }.map_err(Error::Device);
        crate::gpu::attach(pe, routine, open)?;
    }
    match Kernels::runtimes::<LevelZero>(pe).next() {
        Some((known, state)) if known.queue.handles == queue.handles => Ok(state),
        Some((known, _)) if known.queue.handles.device == queue.handles.device => {
            Err(Error::Device(
                "the GPU heap is in another queue's context; make all of a PE's queues in one \
                 context"
                    .into(),
            ))
        }
        _ => Err(second_device()),
    }
}

/// What one of the headers' calls returned.
fn outcome(reason: *const c_char) -> loader::Result<()> {
    if reason.is_null() {
        return Ok(());
    }
    // SAFETY: it is a C string until this thread's next call.
    Err(unsafe { CStr::from_ptr(reason) }.to_string_lossy().into())
}

/// The lists come before the memory, so that their copies finish before it is freed.
struct LevelZero {
    engine_copies: Mutex<Copies>,
    transfers: Mutex<Transfers>,
    heap: Mutex<Allocations>,
    allocations: Mutex<Vec<Memory>>,
    state: ManuallyDrop<Memory>,
    gpu: Gpu,
    queue: LevelZeroQueue,
    /// The device's place in the driver's list.
    index: i32,
    host_memory: HostMemory,
}

impl LevelZero {
    /// # Safety
    /// As for `attach_level_zero`.
    unsafe fn open(queue: LevelZeroQueue) -> loader::Result<Self> {
        // SAFETY: passed on from the caller.
        let gpu = unsafe { Gpu::open(queue.handles) }?;
        let (index, _) = gpu.find(gpu.uuid()?)?.ok_or(
            "zeDeviceGet does not list the queue's device; use a whole GPU or one of its tiles",
        )?;
        let access = gpu.system_access()?;
        let has = |wanted| access & wanted == wanted;
        let host_memory = match (has(READ_WRITE | CONCURRENT), has(CONCURRENT_ATOMIC)) {
            (false, _) => HostMemory::Unreachable,
            (true, false) => HostMemory::Reachable,
            (true, true) => HostMemory::Atomic,
        };
        let mut transfers = Transfers::new(gpu)?;
        let state = Memory::on_device(gpu, size_of::<State>())?;
        // SAFETY: it has just been allocated with that size.
        unsafe { transfers.zero(state.start(), size_of::<State>()) }?;
        Ok(Self {
            engine_copies: Copies::new(gpu)?.into(),
            transfers: transfers.into(),
            heap: Allocations::new(gpu, 0, 0, 0).into(),
            allocations: Mutex::default(),
            state: ManuallyDrop::new(state),
            gpu,
            queue,
            index,
            host_memory,
        })
    }

    /// Keeps it until finalize.
    fn keep(&self, memory: loader::Result<Memory>) -> Result<usize> {
        let memory = memory.map_err(Error::Device)?;
        let start = memory.start();
        self.allocations.lock().push(memory);
        Ok(start)
    }
}

impl Runtime for LevelZero {
    fn state(&self) -> usize {
        self.state.start()
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        let start = self.keep(Memory::on_device(self.gpu, bytes))?;
        // SAFETY: it has just been allocated with that size.
        unsafe { self.transfers.lock().zero(start, bytes) }.map_err(Error::Device)?;
        Ok(start)
    }

    fn allocate_shared(&self, bytes: usize) -> Result<NonNull<u8>> {
        let start = self.keep(Memory::on_host(self.gpu, bytes))? as *mut u8;
        // SAFETY: it has just been allocated with that size.
        unsafe { start.write_bytes(0, bytes) };
        Ok(NonNull::new(start).expect("an allocation is not null"))
    }

    unsafe fn write(&self, to: usize, words: &[u64]) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.transfers.lock().write(to, words) }.map_err(Error::Device)
    }

    unsafe fn read(&self, from: usize) -> Result<u64> {
        // SAFETY: passed on from the caller.
        unsafe { self.transfers.lock().read(from) }.map_err(Error::Device)
    }

    fn host_memory(&self) -> HostMemory {
        self.host_memory
    }

    fn drain(&self) -> Result<()> {
        outcome((self.queue.drain)()).map_err(Error::Device)
    }
}

impl Copier for LevelZero {
    unsafe fn copy(&self, _: Way, dest: usize, source: usize, len: usize) -> loader::Result<()> {
        // SAFETY: passed on from the caller, and the device can reach the staging memory.
        unsafe { self.engine_copies.lock().copy(dest, source, len) }
    }

    fn is_idle(&self) -> loader::Result<bool> {
        self.engine_copies.lock().is_idle()
    }

    fn serve_inbox(&self) -> loader::Result<()> {
        outcome((self.queue.serve)(self.state.start() as *const State))
    }

    fn flush_network_writes(&self) -> loader::Result<()> {
        // Level Zero has no such call, short of a barrier that waits for every kernel. The signal
        // that follows the data is a copy or an atomic, which the device itself carries out.
        Ok(())
    }
}

impl Drop for LevelZero {
    fn drop(&mut self) {
        // The last service kernel may still be reading the inbox. If the wait fails, the device is
        // lost and runs nothing.
        (self.queue.stop_serving)();
    }
}
