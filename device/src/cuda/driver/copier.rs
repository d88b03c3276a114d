//! Blocking copies between the host and the memory that kernels use, for the program's threads.

use std::sync::Arc;

use parking_lot::Mutex;

use super::error::{Failure, call};
use super::resources::Resources;
use super::stream::Stream;
use crate::region::Region;

const BOUNCE_WORDS: usize = 8192;

/// Its methods need its context to be current.
pub struct Copier {
    /// It shares its owner with the bounce buffer, and so keeps that too.
    stream: Stream,
    /// The address of `BOUNCE_WORDS` pinned words. A copy from pageable memory may wait for
    /// kernels.
    bounce: Mutex<usize>,
}

impl Copier {
    pub fn new(owner: &Arc<Resources>) -> Result<Self, Failure> {
        let bounce = owner.host_memory(BOUNCE_WORDS * 8)?.as_ptr() as usize;
        Ok(Self { stream: Stream::new(owner)?, bounce: bounce.into() })
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    pub fn write(&self, to: Region, words: &[u64]) -> Result<(), Failure> {
        let bounce = self.bounce.lock();
        let places = (to.address_of_words(words.len())..).step_by(BOUNCE_WORDS * 8);
        for (to, part) in places.zip(words.chunks(BOUNCE_WORDS)) {
            let (bytes, stream) = (size_of_val(part), self.stream.raw());
            // SAFETY: the part fits in the region, and in the buffer, which the lock gives to this
            // thread.
            unsafe {
                (*bounce as *mut u64).copy_from_nonoverlapping(part.as_ptr(), part.len());
                call!(cuMemcpyAsync(to as u64, *bounce as u64, bytes, stream))?;
            }
            self.stream.wait()?;
        }
        Ok(())
    }

    pub fn read(&self, from: Region) -> Result<u64, Failure> {
        let (bounce, from) = (self.bounce.lock(), from.address_of_words(1));
        // SAFETY: the lock gives the buffer to this thread, which reads it once the copy has
        // finished.
        unsafe {
            call!(cuMemcpyAsync(*bounce as u64, from as u64, 8, self.stream.raw()))?;
            self.stream.wait().map(|()| (*bounce as *const u64).read())
        }
    }
}
