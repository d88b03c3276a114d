//! The symmetric heap's collective calls.

use std::ptr::{self, NonNull};

use crate::collective::{Kind, Signature};
use crate::error::{Error, Result};
use crate::pe::Pe;
use crate::routine::Routine;
use crate::space::{Allocator, PAGE};

pub(crate) struct Heap {
    allocator: Allocator,
    /// The heap has never reached past this, so the memory there is still zero.
    used: usize,
}

impl Heap {
    pub fn new(capacity: usize) -> Self {
        Self { allocator: Allocator::new(capacity), used: 0 }
    }

    fn exhausted(&self, asked: u128, alignment: usize) -> Error {
        let (free, capacity) = (self.allocator.free_bytes(), self.allocator.capacity());
        Error::OutOfMemory { asked, alignment, free, capacity }
    }
}

impl Pe {
    fn offset_in_heap(&self, heap: &Heap, address: usize) -> Result<(usize, usize)> {
        let offset = address.wrapping_sub(self.spaces().in_heap(0).local() as usize);
        heap.allocator
            .size_of(offset)
            .map(|size| (offset, size))
            .ok_or(Error::NotABlock { address })
    }

    /// Tells everything that checks addresses where the heap now ends. That is a little past its
    /// highest block, because programs that overrun one by a few bytes work on other libraries.
    fn publish_heap(&self, heap: &mut Heap) -> Result<()> {
        let size = heap.allocator.top().next_multiple_of(PAGE);
        heap.used = heap.used.max(size);
        self.spaces().set_heap_size(size);
        self.refresh_platforms()
    }

    fn meet(&self, routine: Routine, kind: Kind, size: usize, detail: usize) -> Result<()> {
        self.block_on(routine, async |call| {
            call.barrier(Signature::new(kind, size).with(detail)).await
        })
    }

    /// Allocates `size` bytes, not 0, and ends with a barrier. Every PE gets the same answer,
    /// `Error::OutOfMemory` included.
    pub fn allocate(
        &self,
        routine: Routine,
        size: u128,
        alignment: usize,
        zeroed: bool,
    ) -> Result<NonNull<u8>> {
        if !alignment.is_power_of_two() {
            return Err(Error::Alignment(alignment));
        }
        let mut heap = self.heap.lock();
        let bytes = usize::try_from(size).unwrap_or(usize::MAX);
        let offset = (alignment <= self.spaces().heap_alignment())
            .then(|| heap.allocator.allocate(bytes, alignment));
        let block = offset.flatten().and_then(|offset| {
            let block = self.spaces().in_heap(offset).local();
            if zeroed {
                // SAFETY: the block is ours, and no peer uses it before the barrier.
                unsafe { block.write_bytes(0, bytes.min(heap.used.saturating_sub(offset))) };
            }
            NonNull::new(block)
        });
        self.publish_heap(&mut heap)?;
        self.meet(routine, Kind::Allocate, bytes, alignment.ilog2() as usize)?;
        block.ok_or_else(|| heap.exhausted(size, alignment))
    }

    /// Frees a block, after a barrier.
    pub fn free(&self, routine: Routine, address: usize) -> Result<()> {
        let mut heap = self.heap.lock();
        let (offset, _) = self.offset_in_heap(&heap, address)?;
        self.meet(routine, Kind::Free, offset, 0)?;
        heap.allocator.free(offset);
        self.publish_heap(&mut heap)
    }

    /// Resizes a block to `size` bytes, not 0, between two barriers. On failure it is unchanged.
    pub fn reallocate(&self, routine: Routine, address: usize, size: usize) -> Result<NonNull<u8>> {
        let mut heap = self.heap.lock();
        let (offset, old_size) = self.offset_in_heap(&heap, address)?;
        self.meet(routine, Kind::Free, offset, 0)?;
        let block = heap.allocator.resize(offset, size).and_then(|moved| {
            let block = self.spaces().in_heap(moved).local();
            if moved != offset {
                // SAFETY: both ranges are in the heap, which peers leave alone between the barriers.
                unsafe { ptr::copy(address as *const u8, block, old_size.min(size)) };
            }
            NonNull::new(block)
        });
        self.publish_heap(&mut heap)?;
        self.meet(routine, Kind::Allocate, size, 0)?;
        block.ok_or_else(|| heap.exhausted(size as u128, 1))
    }
}
