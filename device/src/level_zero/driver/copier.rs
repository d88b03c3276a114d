//! Blocking copies and fills of the memory that kernels use, on a command list of the library's
//! own.

use std::ptr::null_mut;
use std::slice;

use symheap_level_zero_sys::*;

use super::gpu::Gpu;
use super::loader::{Result, ze};
use super::memory::Memory;
use crate::region::Region;

const BOUNCE_WORDS: usize = 8192;

pub struct Copier {
    library: &'static Library,
    list: ze_command_list_handle_t,
    pool: ze_event_pool_handle_t,
    event: ze_event_handle_t,
    /// A copy may use only memory that the device can reach, so the host's words pass through this.
    bounce: Memory,
}

// SAFETY: a list or an event may be used by any thread, one at a time.
unsafe impl Send for Copier {}

impl Copier {
    pub fn new(gpu: Gpu) -> Result<Self> {
        let (library, context, mut device) = gpu.raw();
        let queue = ze_command_queue_desc_t {
            stype: ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
            ordinal: gpu.copy_group()?,
            mode: ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS,
            priority: ZE_COMMAND_QUEUE_PRIORITY_PRIORITY_HIGH,
            ..Default::default()
        };
        let pool = ze_event_pool_desc_t {
            stype: ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
            flags: ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
            count: 1,
            ..Default::default()
        };
        // The host's scope includes the device's, so kernels see the copies too.
        let event = ze_event_desc_t {
            stype: ZE_STRUCTURE_TYPE_EVENT_DESC,
            signal: ZE_EVENT_SCOPE_FLAG_HOST,
            wait: ZE_EVENT_SCOPE_FLAG_HOST,
            ..Default::default()
        };
        let bounce = Memory::on_host(gpu, BOUNCE_WORDS * size_of::<u64>())?;
        let mut new =
            Self { library, list: null_mut(), pool: null_mut(), event: null_mut(), bounce };
        // SAFETY: each structure names its own type.
        unsafe {
            ze!(library.zeCommandListCreateImmediate(context, device, &queue, &mut new.list))?;
            ze!(library.zeEventPoolCreate(context, &pool, 1, &mut device, &mut new.pool))?;
            ze!(library.zeEventCreate(new.pool, &event, &mut new.event))?;
        }
        Ok(new)
    }

    /// Waits for the command that has just been appended.
    fn finish(&self) -> Result<()> {
        // SAFETY: the event is ours, and that command signals it.
        unsafe {
            ze!(self.library.zeEventHostSynchronize(self.event, u64::MAX))?;
            ze!(self.library.zeEventHostReset(self.event))
        }
    }

    /// Zeroes the first `len` bytes of an allocation.
    pub fn zero(&mut self, memory: &Memory, len: usize) -> Result<()> {
        assert!(len <= memory.bytes(), "a fill overruns its allocation");
        // Some engines take no longer pattern.
        static ZERO: u8 = 0;
        let Self { library, list, event, .. } = *self;
        let (start, zero, none) = (memory.start() as _, (&raw const ZERO).cast(), null_mut());
        // SAFETY: the bytes are in the allocation, and the pattern is static.
        unsafe {
            ze!(library.zeCommandListAppendMemoryFill(list, start, zero, 1, len, event, 0, none))
        }?;
        self.finish()
    }

    /// Copies `count` words between two regions, of which one is the bounce buffer.
    fn copy(&self, to: Region, from: Region, count: usize) -> Result<()> {
        let Self { library, list, event, .. } = *self;
        let (to, from) = (to.address_of_words(count) as _, from.address_of_words(count) as _);
        let (len, none) = (count * size_of::<u64>(), null_mut());
        // SAFETY: both regions hold the words, and the copy finishes before this returns.
        unsafe { ze!(library.zeCommandListAppendMemoryCopy(list, to, from, len, event, 0, none)) }?;
        self.finish()
    }

    fn bounce_words(&mut self) -> &mut [u64] {
        // SAFETY: it is aligned host memory of that size, and no copy is under way.
        unsafe { slice::from_raw_parts_mut(self.bounce.start() as *mut u64, BOUNCE_WORDS) }
    }

    pub fn write(&mut self, to: Region, words: &[u64]) -> Result<()> {
        for (index, part) in words.chunks(BOUNCE_WORDS).enumerate() {
            self.bounce_words()[..part.len()].copy_from_slice(part);
            self.copy(to.skip_words(index * BOUNCE_WORDS), self.bounce.region(), part.len())?;
        }
        Ok(())
    }

    pub fn read(&mut self, from: Region) -> Result<u64> {
        self.copy(self.bounce.region(), from, 1)?;
        Ok(self.bounce_words()[0])
    }
}

impl Drop for Copier {
    fn drop(&mut self) {
        // SAFETY: the list is idle, and each handle that is not null is ours.
        unsafe {
            if !self.list.is_null() {
                self.library.zeCommandListDestroy(self.list);
            }
            if !self.event.is_null() {
                self.library.zeEventDestroy(self.event);
            }
            if !self.pool.is_null() {
                self.library.zeEventPoolDestroy(self.pool);
            }
        }
    }
}
