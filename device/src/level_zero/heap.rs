//! The GPU heap and created spaces: one allocation for each PE. The heap's is made whole at its
//! first piece.

use std::ops::Range;

use symheap_core::{Error, GpuMemory, KERNEL_BYTES, Result, Share, Slab};
use symheap_proxy::SEGMENT_BYTES;
use symheap_proxy::provider::Accelerator;

use super::LevelZero;
use super::gpu::Gpu;
use super::loader;
use super::mapping::Mapping;
use super::memory::Memory;
use super::transfers::Transfers;

const GRAIN: usize = SEGMENT_BYTES as usize;
/// The default is this or an eighth of the GPU's memory, whichever is less, since all of it is
/// taken from the program at once.
const DEFAULT_BYTES: usize = 1 << 30;

/// A node's copies of one space.
pub struct Allocations {
    gpu: Gpu,
    capacity: usize,
    own_index: usize,
    /// The CPU's view of this PE's own copy. It drops before the copies.
    mapping: Option<Mapping>,
    /// By neighbour.
    copies: Vec<Option<Memory>>,
    has_neighbour_atomics: bool,
}

impl Allocations {
    pub fn new(gpu: Gpu, capacity: usize, own_index: usize, count: usize) -> Self {
        let copies = (0..count).map(|_| None).collect();
        Self { gpu, capacity, own_index, mapping: None, copies, has_neighbour_atomics: true }
    }

    /// Allocates this PE's whole copy, zeroes its first `zeroed` bytes, and shares it.
    fn create(&mut self, zeroed: usize, transfers: &mut Transfers) -> loader::Result<Share> {
        let own = Memory::on_device(self.gpu, self.capacity)?;
        let share = if self.copies.len() > 1 { own.export()? } else { Share::default() };
        let own = self.copies[self.own_index].insert(own);
        // SAFETY: the copy is new, and `zeroed` is within it.
        unsafe {
            self.mapping = Mapping::new(own, self.capacity, transfers);
            if zeroed > 0 {
                transfers.zero(own.start(), zeroed)?;
            }
        }
        Ok(share)
    }
}

impl Slab for Allocations {
    fn map(&mut self, seat: usize, share: Share) -> Result<()> {
        let (copy, has_atomics) =
            Memory::import(self.gpu, share, self.capacity).map_err(Error::Device)?;
        self.copies[seat] = Some(copy);
        self.has_neighbour_atomics &= has_atomics;
        Ok(())
    }

    fn address(&self, seat: usize) -> usize {
        self.copies[seat].as_ref().expect("the first piece is mapped").start()
    }

    fn has_neighbour_atomics(&self) -> bool {
        self.has_neighbour_atomics
    }
}

impl GpuMemory for LevelZero {
    fn capacity(&self, wanted: usize) -> Result<usize> {
        let limit = self.gpu.allocation_limit().map_err(Error::Device)?;
        let most = limit.saturating_sub(1) / GRAIN * GRAIN;
        if wanted == 0 {
            let share = self.gpu.memory_size().map_err(Error::Device)? / 8;
            return Ok(DEFAULT_BYTES.min(share).min(most));
        }
        // The teams' areas come first.
        let room = most.saturating_sub(KERNEL_BYTES);
        if wanted > room {
            return Err(Error::Device(format!(
                "a GPU heap of {wanted} bytes is more than the {room} that this GPU can allocate \
                 at once; lower SHMEM_SYMMETRIC_SIZE"
            )));
        }
        Ok((KERNEL_BYTES + wanted).next_multiple_of(GRAIN))
    }

    fn reserve(&self, capacity: usize, own_index: usize, node_size: usize) -> Result<()> {
        *self.heap.lock() = Allocations::new(self.gpu, capacity, own_index, node_size);
        Ok(())
    }

    fn create(&self, piece: Range<usize>) -> Result<Share> {
        if piece.start != 0 {
            return Ok(Share::default());
        }
        self.heap.lock().create(piece.end, &mut self.transfers.lock()).map_err(Error::Device)
    }

    fn abandon(&self, piece: Range<usize>) -> Result<()> {
        let heap = &mut *self.heap.lock();
        if piece.start == 0 {
            heap.mapping = None;
            heap.copies[heap.own_index] = None;
        }
        Ok(())
    }

    fn map(&self, neighbour: usize, piece: Range<usize>, share: Share) -> Result<()> {
        if piece.start == 0 { self.heap.lock().map(neighbour, share) } else { Ok(()) }
    }

    fn address(&self, neighbour: usize) -> usize {
        self.heap.lock().address(neighbour)
    }

    fn has_neighbour_atomics(&self) -> bool {
        self.heap.lock().has_neighbour_atomics
    }

    fn slab(&self, bytes: usize, seat: usize, seats: usize) -> Result<(Box<dyn Slab>, Share)> {
        let limit = self.gpu.allocation_limit().map_err(Error::Device)?;
        crate::gpu::check_slab(bytes, limit.saturating_sub(1))?;
        let mut slab = Allocations::new(self.gpu, bytes, seat, seats);
        let share = slab.create(0, &mut self.transfers.lock()).map_err(Error::Device)?;
        Ok((Box::new(slab), share))
    }

    fn owns(&self, address: usize) -> Result<bool> {
        Ok(self.gpu.is_device_memory(address))
    }

    fn accelerator(&self) -> Accelerator {
        Accelerator::LevelZero { index: self.index }
    }
}
