//! The CPU's own stores to GPU memory, and its loads from there, through a mapping over the bus.
//!
//! Such a mapping combines writes and is not cached. So stores need a fence to stay in order, and
//! each load crosses the bus. A read-modify-write through it is not atomic.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use bytemuck::{Pod, bytes_of_mut};

use super::job::HostBytes;
use crate::buffer::Dest;

/// The most bytes that the CPU loads for one job. The GPU is quicker to send more.
pub const MOST_LOADED: usize = 128;

/// The most bytes that the CPU stores for one job, since the engine stands still meanwhile.
pub const MOST_STORED: usize = 1 << 20;

/// Calls `access(offset, width)` for the widest aligned words of a range, so that a kernel never
/// sees part of one.
pub fn each_word(start: usize, len: usize, mut access: impl FnMut(usize, usize)) {
    let mut offset = 0;
    while offset < len {
        let width = 1 << ((start + offset) | 8).trailing_zeros().min((len - offset).ilog2());
        access(offset, width);
        offset += width;
    }
}

/// A range of GPU memory, at an address where the CPU can load and store it.
#[derive(Clone, Copy, Debug)]
pub struct CpuMapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to the process, and any thread may use it.
unsafe impl Send for CpuMapping {}
// SAFETY: it is `Copy`, so sharing one gives no more than sending one.
unsafe impl Sync for CpuMapping {}

impl CpuMapping {
    /// # Safety
    /// The `len` bytes at `start` stay mapped for as long as this is used. The queue uses the
    /// result of `Device::mapping` until the job on that GPU memory has finished.
    pub unsafe fn new(start: NonNull<u8>, len: usize) -> Self {
        Self { start, len }
    }

    pub(super) fn len(self) -> usize {
        self.len
    }

    /// The address of the word at `offset`. Panics unless it is aligned and within the mapping.
    #[inline(always)]
    fn word<T: Pod>(self, offset: usize) -> *mut T {
        let word = self.start.as_ptr().wrapping_add(offset).cast::<T>();
        assert!(offset < self.len && size_of::<T>() <= self.len - offset && word.is_aligned());
        word
    }

    #[inline(always)]
    fn store_word<T: Pod>(self, offset: usize, bytes: HostBytes) {
        let mut value = T::zeroed();
        bytes.read(offset, bytes_of_mut(&mut value));
        // SAFETY: `word` has checked the address, and the range is mapped.
        unsafe { self.word::<T>(offset).write_volatile(value) };
    }

    #[inline(always)]
    fn load_word<T: Pod>(self, offset: usize) -> T {
        // SAFETY: `word` has checked the address, and the range is mapped.
        unsafe { self.word::<T>(offset).read_volatile() }
    }

    /// Fills the range. Later stores, and the inbox's later orders, come after these stores.
    pub(super) fn store(self, bytes: HostBytes) {
        // This may be the signal for data in host memory. On x86 the queue's lock has kept that ahead.
        if cfg!(target_arch = "aarch64") {
            device_fence();
        }
        each_word(self.start.addr().get(), self.len, |offset, width| match width {
            8 => self.store_word::<u64>(offset, bytes),
            4 => self.store_word::<u32>(offset, bytes),
            2 => self.store_word::<u16>(offset, bytes),
            _ => self.store_word::<u8>(offset, bytes),
        });
        device_fence();
    }

    /// Copies the range to the host.
    pub(super) fn load(self, dest: Dest) {
        each_word(self.start.addr().get(), self.len, |offset, width| {
            let dest = dest.slice(offset, width);
            match width {
                8 => dest.write(&self.load_word::<u64>(offset).to_ne_bytes()),
                4 => dest.write(&self.load_word::<u32>(offset).to_ne_bytes()),
                2 => dest.write(&self.load_word::<u16>(offset).to_ne_bytes()),
                _ => dest.write(&[self.load_word(offset)]),
            }
        });
        // This may have read a signal, so no later load may come before it.
        device_fence();
    }

    /// Returns when the writes so far have reached the GPU. It reads the range's first byte,
    /// because on the bus a read cannot pass a write.
    pub fn flush(self) {
        device_fence();
        self.load_word::<u8>(0);
        device_fence();
    }
}

/// A full fence that also covers device memory, which the language's fences need not.
fn device_fence() {
    if cfg!(miri) {
        return fence(SeqCst);
    }
    // SAFETY: the instruction is only a fence, and every processor of its architecture has it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::x86_64::_mm_mfence();
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("dmb sy");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_aligned_word_is_split() {
        let mut words = Vec::new();
        each_word(0x1001, 22, |offset, width| words.push((offset, width)));
        assert_eq!(words, [(0, 1), (1, 2), (3, 4), (7, 8), (15, 4), (19, 2), (21, 1)]);
    }
}
