//! `shmem_malloc`, `shmem_realloc` and `shmem_free`, on the host heap and on the GPU heap.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use symheap_base::{Error, Result, Site};
use symheap_job::Settings;
use symheap_memory::{Allocator, KERNEL_BYTES, PAGE, Spaces};
use symheap_proxy::Side;

use super::backing::{Allocation, pinning};
use super::gpu::{GpuBacking, GpuParts};
use crate::blocks::Blocks;
use crate::call::Call;
use crate::collective::{Kind, Reductions, Signature, barrier_with, gather_words};
use crate::local;
use crate::platform::{Change, Platforms};
use crate::team::Team;
use crate::trigger::cancel_on_block;

/// What every GPU aligns its allocations to.
const GPU_ALIGNMENT: usize = 64 << 10;

struct Heap {
    allocator: Allocator,
    /// The allocator's offsets count from here in the space. What comes before is the library's.
    start: usize,
    /// No block has ever reached past this offset, so GPU memory there is still zero.
    used: usize,
}

impl Heap {
    fn new(capacity: usize, start: usize) -> Self {
        Self { allocator: Allocator::new(capacity - start), start, used: 0 }
    }

    /// The end of the highest block, in its space.
    fn top(&self) -> usize {
        self.start + self.allocator.top()
    }

    fn exhausted(&self, asked: u128, alignment: usize) -> Error {
        let (free, capacity) = (self.allocator.free_bytes(), self.allocator.capacity());
        Error::OutOfMemory { asked, alignment, free, capacity }
    }
}

struct State {
    host: Heap,
    gpu: Option<(Heap, GpuBacking)>,
}

/// A PE's two heaps.
pub struct Heaps {
    /// Held through each call, barriers included.
    state: Mutex<State>,
    host_capacity: usize,
    /// `SHMEM_SYMMETRIC_SIZE`, or 0.
    wanted: usize,
    world: Arc<Team>,
    blocks: Arc<Blocks>,
    platforms: Arc<Platforms>,
}

impl Heaps {
    pub(crate) fn new(
        host_capacity: usize,
        wanted: usize,
        world: Arc<Team>,
        blocks: Arc<Blocks>,
        platforms: Arc<Platforms>,
    ) -> Self {
        let state = Mutex::new(State { host: Heap::new(host_capacity, 0), gpu: None });
        Self { state, host_capacity, wanted, world, blocks, platforms }
    }

    /// The addresses that the host heap may grow to.
    pub fn host_range(&self, spaces: &Spaces) -> Range<usize> {
        let base = spaces.heap_base(Side::Host);
        base..base + self.host_capacity
    }

    /// The most static data to pin. Pinning commits pages that the program might never touch, but a
    /// kernel's own loads and stores need it, so only data that would crowd the machine is left
    /// out.
    pub fn pinnable_statics(&self, spaces: &Spaces) -> usize {
        let share = spaces.stores().budget().share().unwrap_or(usize::MAX).min(self.host_capacity);
        Settings::usable().pinned_statics.map_or(share / 4, |size| size.0)
    }

    /// Collective. Whether every PE is ready to open its GPU.
    pub fn all_ready_for_gpu(&self, call: Call, is_ready: bool) -> Result<bool> {
        // A size of 1 tells this call from the other `Kind::GpuHeap` calls, whose sizes are 0 or a
        // whole number of segments.
        let (world, signature) = (&*self.world, Signature::new(Kind::GpuHeap, 1));
        let answers = call.block_on(async |waiter| {
            gather_words(waiter, world.into(), signature, is_ready.into()).await
        })?;
        Ok(!answers.contains(&0))
    }

    /// Opens the GPU heap, once. It is collective. If any PE has no parts to give, all get
    /// `Error::Refused`.
    pub fn open_gpu(
        &self,
        call: Call,
        reductions: &Reductions,
        parts: Result<GpuParts>,
    ) -> Result<()> {
        let backing = GpuBacking::open(call, &self.world, reductions, self.wanted, parts)?;
        self.state.lock().gpu = Some((Heap::new(backing.capacity, KERNEL_BYTES), backing));
        Ok(())
    }

    fn lock<'a>(&'a self, call: Call<'a>, side: Side) -> LockedHeap<'a> {
        LockedHeap { heaps: self, call, state: self.state.lock(), side }
    }

    /// Allocates `size` bytes, not 0, and ends with a barrier. Every PE gets the same answer,
    /// `Error::OutOfMemory`, `Error::OverAligned` and `Error::Refused` included. The side's heap
    /// is open.
    pub fn allocate(
        &self,
        (call, site): (Call, Site),
        side: Side,
        size: u128,
        alignment: usize,
        zeroed: bool,
    ) -> Result<NonNull<u8>> {
        if !alignment.is_power_of_two() {
            return Err(Error::Alignment(alignment));
        }
        let mut locked = self.lock(call, side);
        let bytes = usize::try_from(size).unwrap_or(usize::MAX);
        let most = if side == Side::Gpu { GPU_ALIGNMENT } else { call.spaces().heap_alignment() };
        let offset =
            (alignment <= most).then(|| locked.heap().allocator.allocate(bytes, alignment));
        let Some(offset) = offset.flatten() else {
            locked.barrier(Kind::Allocate, bytes, alignment)?;
            if alignment > most {
                return Err(Error::OverAligned { alignment, most });
            }
            return Err(locked.heap().exhausted(size, alignment));
        };
        let undo = |allocator: &mut Allocator| _ = allocator.free(offset);
        if side == Side::Host {
            locked.back_on_host(offset..offset + bytes, alignment, zeroed, undo)?;
        } else {
            locked.back_on_gpu(undo)?;
            if zeroed {
                let dirty = locked.heap().used.saturating_sub(offset);
                locked.fill_on_gpu(offset, None, bytes.min(dirty));
            }
            locked.publish()?;
            locked.barrier(Kind::Allocate, bytes, alignment)?;
        }
        Ok(locked.record(offset, bytes, site))
    }

    /// Frees a block, after a barrier.
    ///
    /// # Safety
    /// Nothing uses the block after that barrier, on any PE.
    pub unsafe fn free(&self, call: Call, address: usize) -> Result<()> {
        let mut locked = self.lock(call, call.transport.side_of(address));
        let (offset, size) = locked.block(address)?;
        locked.barrier(Kind::Free, offset, 1)?;
        cancel_on_block(call, &self.blocks, address, size);
        locked.heap().allocator.free(offset);
        self.blocks.remove(address);
        locked.publish().map(|()| locked.release(offset..offset + size))
    }

    /// Resizes a block to `size` bytes, not 0, between two barriers. On failure it is unchanged.
    ///
    /// # Safety
    /// As for `free`, unless it fails.
    pub unsafe fn reallocate(
        &self,
        (call, site): (Call, Site),
        address: usize,
        size: usize,
    ) -> Result<NonNull<u8>> {
        let mut locked = self.lock(call, call.transport.side_of(address));
        let (offset, old_size) = locked.block(address)?;
        locked.barrier(Kind::Reallocate, offset, 1)?;
        cancel_on_block(call, &self.blocks, address, old_size);
        let Some(moved) = locked.heap().allocator.resize(offset, size) else {
            locked.barrier(Kind::Allocate, size, 1)?;
            return Err(locked.heap().exhausted(size as u128, 1));
        };
        let undo = |allocator: &mut Allocator| allocator.undo_resize(moved, offset, old_size);
        let len = old_size.min(size);
        if locked.side == Side::Gpu {
            locked.back_on_gpu(undo)?;
            if moved != offset {
                locked.fill_on_gpu(moved, Some(offset), len);
            }
            locked.publish()?;
        } else {
            locked.back_on_host(moved..moved + size, 1, false, undo)?;
            if moved != offset {
                // No peer uses either range before the next barrier.
                call.spaces().stores().heap().copy(offset..offset + len, moved);
            }
            locked.release(offset..offset + old_size);
        }
        // Backing a block on the host ends with a barrier, which is enough if it has not moved.
        if (locked.side, moved) != (Side::Host, offset) {
            locked.barrier(Kind::Allocate, size, 1)?;
        }
        self.blocks.remove(address);
        Ok(locked.record(moved, size, site))
    }

    /// Tells everything that checks addresses where a heap now ends. That is a little past its
    /// highest block, because programs that overrun one by a few bytes work on other libraries.
    fn publish(&self, call: Call, side: Side, top: usize) -> Result<()> {
        call.spaces().set_heap_size(side, top.next_multiple_of(PAGE));
        self.platforms.announce(call.transport, Change::Spaces)
    }
}

/// One heap, for the length of one collective call.
struct LockedHeap<'a> {
    heaps: &'a Heaps,
    call: Call<'a>,
    state: MutexGuard<'a, State>,
    side: Side,
}

impl LockedHeap<'_> {
    fn heap(&mut self) -> &mut Heap {
        match self.side {
            Side::Host => &mut self.state.host,
            Side::Gpu => &mut self.state.gpu.as_mut().expect("the GPU heap is open").0,
        }
    }

    fn address(&mut self, offset: usize) -> usize {
        self.call.spaces().heap_base(self.side) + self.heap().start + offset
    }

    /// The offset and the size of the block at an address.
    fn block(&mut self, address: usize) -> Result<(usize, usize)> {
        let offset = address.wrapping_sub(self.address(0));
        let size = self.heap().allocator.size_of(offset);
        size.map(|size| (offset, size)).ok_or(Error::NotABlock { address })
    }

    /// Notes a new block for reports, and returns its address.
    fn record(&mut self, offset: usize, size: usize, site: Site) -> NonNull<u8> {
        let address = self.address(offset);
        self.heaps.blocks.insert(address, size, site);
        NonNull::new(address as *mut u8).expect("a heap at address 0")
    }

    fn barrier(&self, kind: Kind, size: usize, alignment: usize) -> Result<()> {
        barrier_with(
            self.call,
            &self.heaps.world,
            &Signature::of_heap(kind, size, alignment, self.side),
        )
    }

    fn publish(&mut self) -> Result<()> {
        let heap = self.heap();
        heap.used = heap.used.max(heap.allocator.top().next_multiple_of(PAGE));
        let top = heap.top();
        self.heaps.publish(self.call, self.side, top)
    }

    /// Backs a block of the host heap, and ends with a barrier. Only a new block is ever `zeroed`.
    /// After a failure, `undo` takes the block back from the allocator.
    fn back_on_host(
        &mut self,
        block: Range<usize>,
        alignment: usize,
        zeroed: bool,
        undo: impl FnOnce(&mut Allocator),
    ) -> Result<()> {
        let (heaps, call, top) = (self.heaps, self.call, self.heap().top());
        let signature = Signature::of_heap(Kind::Allocate, block.len(), alignment, Side::Host);
        let store = call.spaces().stores().heap();
        let allocation = Allocation { call, team: &heaps.world, signature, store };
        let publish = || heaps.publish(call, Side::Host, top);
        allocation.back(&block, zeroed, publish).or_else(|error| {
            undo(&mut self.heap().allocator);
            self.publish()?;
            store.abandon(pinning(call), &self.heap().allocator, &block);
            Err(error)
        })
    }

    /// Backs the GPU heap up to its highest block. After a failure, `undo` takes the new one back.
    fn back_on_gpu(&mut self, undo: impl FnOnce(&mut Allocator)) -> Result<()> {
        let (heap, backing) = self.state.gpu.as_mut().expect("the GPU heap is open");
        backing
            .grow(self.call, &self.heaps.world, heap.top())
            .inspect_err(|_| undo(&mut heap.allocator))
    }

    /// Lets go of the memory that a block has left, once the heap's new end is published.
    fn release(&self, range: Range<usize>) {
        if self.side == Side::Host {
            self.call.spaces().stores().heap().free(
                pinning(self.call),
                &self.state.host.allocator,
                &range,
            );
        }
    }

    /// Fills a block on the GPU from another, which may overlap it, or with zeros. No peer uses
    /// either before the call's last barrier.
    fn fill_on_gpu(&mut self, to: usize, from: Option<usize>, len: usize) {
        let (spaces, first) = (self.call.spaces(), self.heap().start);
        let block = |offset: usize| spaces.in_gpu_heap(first + offset..first + offset + len);
        let (dest, source) = (block(to).dest(), from.map(|from| block(from).source()));
        self.call.block_on(async |waiter| local::fill(waiter, dest, source).await);
    }
}
