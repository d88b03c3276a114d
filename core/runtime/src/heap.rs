//! The collective calls of the symmetric heap, and of the GPU heap.

use std::ops::Range;
use std::ptr::NonNull;

use symheap_proxy::Side;

use crate::collective::{Kind, Signature};
use crate::error::{Error, Result};
use crate::gpu::GpuHeap;
use crate::kernels::Change;
use crate::pe::Pe;
use crate::routine::Routine;
use crate::space::{Allocator, Collective, PAGE};
use crate::watch::Site;

/// How much of a block is moved or zeroed at a time, through host memory.
const PART_BYTES: usize = 4 << 20;
/// What every GPU aligns its allocations to.
const GPU_ALIGNMENT: usize = 64 << 10;

pub(crate) struct Heap {
    allocator: Allocator,
    /// Blocks start here. What comes before is the library's.
    start: usize,
    /// A GPU's heap has never reached past this, so the memory there is still zero.
    used: usize,
}

impl Heap {
    pub fn new(capacity: usize) -> Self {
        Self { allocator: Allocator::new(capacity), start: 0, used: 0 }
    }

    pub fn on_gpu(capacity: usize, start: usize) -> Self {
        Self { start, ..Self::new(capacity - start) }
    }

    /// The end of the highest block, in its space.
    pub fn top(&self) -> usize {
        self.start + self.allocator.top()
    }

    fn exhausted(&self, asked: u128, alignment: usize) -> Error {
        let (free, capacity) = (self.allocator.free_bytes(), self.allocator.capacity());
        Error::OutOfMemory { asked, alignment, free, capacity }
    }
}

/// What a report says of a live block.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub size: usize,
    pub site: Site,
}

pub(crate) struct Heaps {
    pub host: Heap,
    pub gpu: Option<GpuHeap>,
}

/// One collective call on one heap.
struct Visit<'a> {
    pe: &'a Pe,
    routine: Routine,
    heaps: parking_lot::MutexGuard<'a, Heaps>,
    side: Side,
}

impl Visit<'_> {
    fn heap(&mut self) -> &mut Heap {
        match self.side {
            Side::Host => &mut self.heaps.host,
            Side::Gpu => &mut self.heaps.gpu.as_mut().expect("the GPU heap is open").heap,
        }
    }

    fn address(&mut self, offset: usize) -> *mut u8 {
        self.pe.spaces().in_heap(self.side, self.heap().start + offset).local()
    }

    /// The offset and the size of the block at an address.
    fn block(&mut self, address: usize) -> Result<(usize, usize)> {
        let offset = address.wrapping_sub(self.address(0) as usize);
        let size = self.heap().allocator.size_of(offset);
        size.map(|size| (offset, size)).ok_or(Error::NotABlock { address })
    }

    fn meet(&self, kind: Kind, size: usize, alignment: usize) -> Result<()> {
        let signature = Signature::of_heap(kind, size, alignment, self.side);
        Ok(self.pe.block_on(self.routine, async |call| call.barrier(signature).await)?)
    }

    /// Tells everything that checks addresses where the heap now ends.
    fn publish(&mut self) -> Result<()> {
        let heap = self.heap();
        heap.used = heap.used.max(heap.allocator.top().next_multiple_of(PAGE));
        let top = heap.top();
        self.pe.publish_heap(self.side, top)
    }

    /// Backs a new block of the host heap, and ends with a barrier. `undo` takes the block back.
    fn back_on_host(
        &mut self,
        block: Range<usize>,
        alignment: usize,
        zeroed: bool,
        undo: impl FnOnce(&mut Allocator),
    ) -> Result<()> {
        let (pe, routine, top) = (self.pe, self.routine, self.heap().top());
        let signature = Signature::of_heap(Kind::Allocate, block.len(), alignment, Side::Host);
        let (call, store) =
            (Collective { pe, routine, team: pe.world(), signature }, pe.spaces().heap_store());
        store.back(call, &block, zeroed, || pe.publish_heap(Side::Host, top)).or_else(|error| {
            undo(&mut self.heap().allocator);
            self.publish()?;
            store.abandon(pe, &self.heap().allocator, &block);
            Err(error)
        })
    }

    /// Puts memory behind the GPU heap's blocks. `undo` takes the new one back.
    fn back_on_gpu(&mut self, undo: impl FnOnce(&mut Allocator)) -> Result<()> {
        let gpu = self.heaps.gpu.as_mut().expect("the GPU heap is open");
        gpu.grow(self.pe, self.routine).inspect_err(|_| undo(&mut gpu.heap.allocator))
    }

    /// Lets go of a range that a block has left, once the heap's new end is published.
    fn vacate(&self, range: Range<usize>) {
        if self.side == Side::Host {
            self.pe.spaces().heap_store().free(self.pe, &self.heaps.host.allocator, &range);
        }
    }

    /// Fills a block on the GPU from another, which may overlap it, or with zeros.
    fn fill_on_gpu(&mut self, to: usize, from: Option<usize>, len: usize) {
        let (dest, source) = (self.address(to), from.map(|from| self.address(from)));
        let mut part = vec![0; len.min(PART_BYTES)];
        let mut starts = Vec::from_iter((0..len).step_by(PART_BYTES));
        if from.is_some_and(|from| from < to) {
            starts.reverse();
        }
        self.pe.block_on(self.routine, async |call| {
            for start in starts {
                let len = (len - start).min(PART_BYTES);
                // SAFETY: both ranges are in the heap, no peer uses them before the barrier, and
                // `part` has room.
                unsafe {
                    if let Some(source) = source {
                        call.copy(part.as_mut_ptr(), source.wrapping_add(start), len).await;
                    }
                    call.copy(dest.wrapping_add(start), part.as_ptr(), len).await;
                }
            }
        });
    }
}

impl Pe {
    fn visit(&self, routine: Routine, side: Side) -> Visit<'_> {
        Visit { pe: self, routine, heaps: self.heaps.lock(), side }
    }

    /// A heap ends a little past its highest block, because programs that overrun one by a few bytes
    /// work on other libraries.
    fn publish_heap(&self, side: Side, top: usize) -> Result<()> {
        self.spaces().set_heap_size(side, top.next_multiple_of(PAGE));
        self.announce(Change::Spaces)
    }

    /// The block that holds an address, and how far into it that is.
    pub(crate) fn block_at(&self, address: usize) -> Option<(usize, Block)> {
        let (start, block) = self
            .blocks
            .lock()
            .range(..=address)
            .next_back()
            .map(|(start, block)| (*start, *block))?;
        Some((address - start, block)).filter(|(offset, _)| *offset < block.size)
    }

    /// Allocates `size` bytes, not 0, and ends with a barrier. Every PE gets the same answer,
    /// `Error::OutOfMemory` and `Error::Refused` included. The side's heap is open.
    pub fn allocate(
        &self,
        (routine, site): (Routine, Site),
        side: Side,
        size: u128,
        alignment: usize,
        zeroed: bool,
    ) -> Result<NonNull<u8>> {
        if !alignment.is_power_of_two() {
            return Err(Error::Alignment(alignment));
        }
        let mut visit = self.visit(routine, side);
        let bytes = usize::try_from(size).unwrap_or(usize::MAX);
        let most = if side == Side::Gpu { GPU_ALIGNMENT } else { self.spaces().heap_alignment() };
        let offset = (alignment <= most).then(|| visit.heap().allocator.allocate(bytes, alignment));
        let offset = offset.flatten();
        match (offset, side) {
            (Some(offset), Side::Host) => {
                let undo = |allocator: &mut Allocator| _ = allocator.free(offset);
                visit.back_on_host(offset..offset + bytes, alignment, zeroed, undo)?;
            }
            (Some(offset), Side::Gpu) => {
                visit.back_on_gpu(|allocator| _ = allocator.free(offset))?;
                if zeroed {
                    let dirty = visit.heap().used.saturating_sub(offset);
                    visit.fill_on_gpu(offset, None, bytes.min(dirty));
                }
                visit.publish()?;
                visit.meet(Kind::Allocate, bytes, alignment)?;
            }
            (None, _) => visit.meet(Kind::Allocate, bytes, alignment)?,
        }
        let block = offset.and_then(|offset| NonNull::new(visit.address(offset)));
        self.blocks
            .lock()
            .extend(block.map(|start| (start.addr().get(), Block { size: bytes, site })));
        block.ok_or_else(|| visit.heap().exhausted(size, alignment))
    }

    /// Frees a block, after a barrier.
    ///
    /// # Safety
    /// Nothing uses the block after that barrier, on any PE.
    pub unsafe fn free(&self, routine: Routine, address: usize) -> Result<()> {
        let mut visit = self.visit(routine, self.side_of(address as *const u8));
        let (offset, size) = visit.block(address)?;
        visit.meet(Kind::Free, offset, 1)?;
        self.cancel_triggers_on(routine, address, size);
        visit.heap().allocator.free(offset);
        self.blocks.lock().remove(&address);
        visit.publish().map(|()| visit.vacate(offset..offset + size))
    }

    /// Resizes a block to `size` bytes, not 0, between two barriers. On failure it is unchanged.
    ///
    /// # Safety
    /// As for `free`, unless it fails.
    pub unsafe fn reallocate(
        &self,
        (routine, site): (Routine, Site),
        address: usize,
        size: usize,
    ) -> Result<NonNull<u8>> {
        let mut visit = self.visit(routine, self.side_of(address as *const u8));
        let (offset, old_size) = visit.block(address)?;
        visit.meet(Kind::Reallocate, offset, 1)?;
        self.cancel_triggers_on(routine, address, old_size);
        let moved = visit.heap().allocator.resize(offset, size);
        if let Some(moved) = moved {
            let undo = |allocator: &mut Allocator| allocator.undo_resize(moved, offset, old_size);
            let len = old_size.min(size);
            if visit.side == Side::Gpu {
                visit.back_on_gpu(undo)?;
                if moved != offset {
                    visit.fill_on_gpu(moved, Some(offset), len);
                }
                visit.publish()?;
            } else {
                visit.back_on_host(moved..moved + size, 1, false, undo)?;
                if moved != offset {
                    // SAFETY: both ranges are mapped, and no peer uses them before the next barrier.
                    unsafe { self.spaces().heap_store().copy(offset..offset + len, moved) };
                }
                visit.vacate(offset..offset + old_size);
            }
        }
        // Backing a block on the host was barrier enough, if that stayed where it was.
        if (visit.side, moved) != (Side::Host, Some(offset)) {
            visit.meet(Kind::Allocate, size, 1)?;
        }
        let block = moved.and_then(|moved| NonNull::new(visit.address(moved)));
        if let Some(start) = block {
            let blocks = &mut *self.blocks.lock();
            blocks.remove(&address);
            blocks.insert(start.addr().get(), Block { size, site });
        }
        block.ok_or_else(|| visit.heap().exhausted(size as u128, 1))
    }
}
