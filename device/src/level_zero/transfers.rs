//! The blocking copies of the program's threads, on a list apart from the engine's.

use std::ptr;

use super::copies::Copies;
use super::gpu::Gpu;
use super::loader::Result;
use super::memory::Memory;

const BOUNCE_WORDS: usize = 8192;

pub struct Transfers {
    copies: Copies,
    /// The specification lets a copy use only memory that the device can reach.
    bounce: Memory,
}

impl Transfers {
    pub fn new(gpu: Gpu) -> Result<Self> {
        let bounce = Memory::on_host(gpu, BOUNCE_WORDS * size_of::<u64>())?;
        Ok(Self { copies: Copies::new(gpu)?, bounce })
    }

    /// # Safety
    /// The device can reach the range, and it may be overwritten.
    pub unsafe fn zero(&mut self, start: usize, len: usize) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.copies.zero(start, len) }?;
        self.copies.wait()
    }

    /// # Safety
    /// As for `zero`.
    pub unsafe fn write(&mut self, to: usize, words: &[u64]) -> Result<()> {
        let bounce = self.bounce.start();
        let places = (to..).step_by(BOUNCE_WORDS * size_of::<u64>());
        for (to, part) in places.zip(words.chunks(BOUNCE_WORDS)) {
            // SAFETY: the part fits the bounce buffer, which is idle; the caller vouches for `to`.
            unsafe {
                ptr::copy_nonoverlapping(part.as_ptr(), bounce as *mut u64, part.len());
                self.copies.copy(to, bounce, size_of_val(part))?;
            }
            self.copies.wait()?;
        }
        Ok(())
    }

    /// # Safety
    /// The device can reach the word.
    pub unsafe fn read(&mut self, from: usize) -> Result<u64> {
        // SAFETY: passed on from the caller, and the bounce buffer is idle.
        unsafe { self.copies.copy(self.bounce.start(), from, size_of::<u64>()) }?;
        self.copies.wait()?;
        // SAFETY: it is aligned host memory, and the copy has finished.
        Ok(unsafe { (self.bounce.start() as *const u64).read() })
    }
}
