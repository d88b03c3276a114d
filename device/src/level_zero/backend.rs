//! `LevelZero`, which owns all that the back end holds on one GPU from attach to finalize, and is
//! that GPU's `Runtime`.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;
use symheap_base::{Error, Result};
use symheap_level_zero_sys::{
    ZE_MEMORY_ACCESS_CAP_FLAG_CONCURRENT as CONCURRENT,
    ZE_MEMORY_ACCESS_CAP_FLAG_CONCURRENT_ATOMIC as CONCURRENT_ATOMIC,
    ZE_MEMORY_ACCESS_CAP_FLAG_RW as READ_WRITE,
};
use symheap_runtime::Pe;

use super::driver::{self, Copier, Gpu, Memory};
use super::queue::LevelZeroQueue;
use super::space::SpaceCopies;
use crate::gpu::IdleCheck;
use crate::region::Region;
use crate::runtime::{HostMemory, Runtime};
use crate::service::{ServiceBackend, ServiceQueue};
use crate::state::State;

const ONE_CONTEXT: &str = "on Level Zero no other context may use this one's memory";

pub struct LevelZero {
    pub copier: Mutex<Copier>,
    pub heap: Mutex<SpaceCopies>,
    /// What the `Runtime` has allocated.
    allocations: Mutex<Vec<Memory>>,
    state: ManuallyDrop<Memory>,
    pub gpu: Gpu,
    pub queue: LevelZeroQueue,
    /// The device's place in the driver's list.
    pub index: i32,
    host_memory: HostMemory,
}

impl LevelZero {
    pub fn open(queue: LevelZeroQueue) -> driver::Result<Self> {
        let gpu = Gpu::open(queue.handles())?;
        let index = gpu.index()?.ok_or(
            "zeDeviceGet does not list the queue's device; use a whole GPU or one of its tiles",
        )?;
        let access = gpu.system_access()?;
        let has = |wanted| access & wanted == wanted;
        let mut copier = Copier::new(gpu)?;
        let state = Memory::on_device(gpu, size_of::<State>())?;
        copier.zero(&state, size_of::<State>())?;
        Ok(Self {
            copier: copier.into(),
            heap: SpaceCopies::new(gpu, 0, 0, 0).into(),
            allocations: Mutex::default(),
            state: ManuallyDrop::new(state),
            gpu,
            queue,
            index,
            host_memory: HostMemory::new(has(READ_WRITE | CONCURRENT), has(CONCURRENT_ATOMIC)),
        })
    }

    /// Keeps an allocation until finalize, and returns its address.
    fn keep(&self, memory: Memory) -> usize {
        let start = memory.start();
        self.allocations.lock().push(memory);
        start
    }
}

// SAFETY: the state is never freed, and `allocations` keeps the rest until it drops.
unsafe impl Runtime for LevelZero {
    fn state(&self) -> usize {
        self.state.start()
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        let memory = Memory::on_device(self.gpu, bytes).map_err(Error::Device)?;
        let zeroed = self.copier.lock().zero(&memory, bytes);
        let start = self.keep(memory);
        zeroed.map(|()| start).map_err(Error::Device)
    }

    fn allocate_shared(&self, bytes: usize) -> Result<NonNull<u8>> {
        let start = self.keep(Memory::on_host(self.gpu, bytes).map_err(Error::Device)?) as *mut u8;
        // SAFETY: it is host memory that has just been allocated with that size.
        unsafe { start.write_bytes(0, bytes) };
        Ok(NonNull::new(start).expect("an allocation is not null"))
    }

    fn write(&self, to: Region, words: &[u64]) -> Result<()> {
        self.copier.lock().write(to, words).map_err(Error::Device)
    }

    fn read(&self, from: Region) -> Result<u64> {
        self.copier.lock().read(from).map_err(Error::Device)
    }

    fn host_memory(&self) -> HostMemory {
        self.host_memory
    }

    fn drain(&self) -> Result<()> {
        self.queue.drain().map_err(Error::Device)
    }
}

impl ServiceBackend for LevelZero {
    fn stream(&self) -> &dyn ServiceQueue {
        &self.queue
    }

    fn second_context(&self) -> driver::Result<Box<dyn ServiceQueue>> {
        Err(ONE_CONTEXT.into())
    }

    fn require_shared(&self, _: usize) -> driver::Result<()> {
        Err(ONE_CONTEXT.into())
    }

    fn flush_network_writes(&self) -> driver::Result<()> {
        // Level Zero has no such call, short of a barrier that waits for every kernel. The signal
        // that follows the data crosses the same bus after it.
        Ok(())
    }
}

/// Waiting for the attached queues would not do, since work on any other queue can end a wait too.
impl IdleCheck for LevelZero {
    fn register_idle_check(&self, pe: &Pe) {
        pe.platforms.add_gpu(self.gpu.synchronizer().map(|synchronize| Arc::new(synchronize) as _));
    }
}

impl Drop for LevelZero {
    fn drop(&mut self) {
        // The last service kernel may still be reading the inbox.
        self.queue.stop_serving();
    }
}
