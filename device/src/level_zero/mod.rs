//! SYCL kernels on a Level Zero GPU, with the heap in its memory.
//!
//! The context and the device are those of the program's queue. Memory goes straight to
//! Level Zero. Whatever needs the SYCL runtime, the headers do when they are called back.

mod gpu;
mod heap;
mod idle;
mod loader;
mod mapping;
mod memory;
mod reduce;
mod transfers;

use std::ffi::{CStr, c_char};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use parking_lot::Mutex;
use symheap_core::{Error, Pe, Result, Routine};
use symheap_level_zero_sys::{
    ZE_MEMORY_ACCESS_CAP_FLAG_CONCURRENT as CONCURRENT,
    ZE_MEMORY_ACCESS_CAP_FLAG_CONCURRENT_ATOMIC as CONCURRENT_ATOMIC,
    ZE_MEMORY_ACCESS_CAP_FLAG_RW as READ_WRITE,
};

use self::gpu::{Gpu, Handles};
use self::heap::Allocations;
pub(crate) use self::loader::inventory;
use self::memory::Memory;
use self::transfers::Transfers;
use crate::kernels::Kernels;
use crate::runtime::{HostMemory, Runtime};
use crate::second_device;
use crate::service::{Backend, Stream};
use crate::state::{Service, State};

const ONE_CONTEXT: &str = "on Level Zero no other context may use this one's memory";

/// As in `symheap/device/level_zero.hpp`, which says what each call does.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct LevelZeroQueue {
    handles: Handles,
    serve: extern "C" fn(&Service, u32) -> *const c_char,
    is_idle: extern "C" fn(&mut bool) -> *const c_char,
    stop_serving: extern "C" fn() -> *const c_char,
    drain: extern "C" fn() -> *const c_char,
    folds: reduce::FoldCalls,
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

struct LevelZero {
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

impl Stream for LevelZero {
    fn launch(&self, service: &Service, blocks: u32) -> loader::Result<()> {
        outcome((self.queue.serve)(service, blocks))
    }

    fn is_idle(&self) -> loader::Result<bool> {
        let mut answer = false;
        outcome((self.queue.is_idle)(&mut answer)).map(|()| answer)
    }
}

impl Backend for LevelZero {
    fn stream(&self) -> &dyn Stream {
        self
    }

    fn second_context(&self) -> loader::Result<Box<dyn Stream>> {
        Err(ONE_CONTEXT.into())
    }

    fn require_shared(&self, _: usize) -> loader::Result<()> {
        Err(ONE_CONTEXT.into())
    }

    fn flush_network_writes(&self) -> loader::Result<()> {
        // Level Zero has no such call, short of a barrier that waits for every kernel. The signal
        // that follows the data crosses the same bus after it.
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
