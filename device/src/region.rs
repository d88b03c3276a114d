//! A checked range of the memory that kernels use. A back end's copies take one in place of an
//! address, which is what makes them safe to call.

use std::marker::PhantomData;

/// Memory that the library may read and overwrite. It may be on a GPU, out of the CPU's reach.
#[derive(Clone, Copy)]
pub struct Region<'a> {
    start: usize,
    bytes: usize,
    owner: PhantomData<&'a ()>,
}

impl Region<'_> {
    /// # Safety
    /// The bytes stay allocated for the region's lifetime, and no Rust reference covers them except
    /// through atomics. The region is passed only to the back end whose kernels use them.
    pub unsafe fn new(start: usize, bytes: usize) -> Self {
        assert!(start.is_multiple_of(size_of::<u64>()), "a region is made of aligned words");
        Self { start, bytes, owner: PhantomData }
    }

    /// The address at which to access `count` words. It panics unless the region has that many.
    pub fn address_of_words(self, count: usize) -> usize {
        assert!(count <= self.bytes / size_of::<u64>(), "a copy overruns its region");
        self.start
    }

    /// The rest of the region, after its first `count` words.
    pub fn skip_words(self, count: usize) -> Self {
        let skipped = count * size_of::<u64>();
        Self { start: self.address_of_words(count) + skipped, bytes: self.bytes - skipped, ..self }
    }
}
