//! Level Zero's implementation of `GpuMemory`, through which the PE makes its GPU heap and its
//! created spaces. `space` holds their memory. The trait grows a heap piece by piece, but an
//! allocation here cannot grow, so the first piece allocates the whole heap.

use std::ops::Range;

use symheap_base::{Error, Result};
use symheap_memory::{GpuMemory, KERNEL_BYTES, Share, Slab};
use symheap_proxy::SEGMENT_BYTES;
use symheap_proxy::provider::Accelerator;

use super::backend::LevelZero;
use super::space::SpaceCopies;

const GRAIN: usize = SEGMENT_BYTES as usize;
/// The heap's default size is this or an eighth of the GPU's memory, whichever is less, since all
/// of it is taken from the program at once.
const DEFAULT_BYTES: usize = 1 << 30;

// SAFETY: the addresses are those of copies that this owns, and unmaps only when it is dropped.
unsafe impl GpuMemory for LevelZero {
    fn capacity(&self, wanted: usize) -> Result<usize> {
        let limit = self.gpu.allocation_limit().map_err(Error::Device)?;
        let most = limit.saturating_sub(1) / GRAIN * GRAIN;
        if wanted == 0 {
            let share = self.gpu.memory_size().map_err(Error::Device)? / 8;
            return Ok(DEFAULT_BYTES.min(share).min(most));
        }
        // The teams' areas take the heap's first `KERNEL_BYTES`.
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
        *self.heap.lock() = SpaceCopies::new(self.gpu, capacity, own_index, node_size);
        Ok(())
    }

    fn create(&self, piece: Range<usize>) -> Result<Share> {
        if piece.start != 0 {
            return Ok(Share::default());
        }
        self.heap.lock().create(piece.end, &mut self.copier.lock()).map_err(Error::Device)
    }

    fn abandon(&self, piece: Range<usize>) -> Result<()> {
        if piece.start == 0 {
            self.heap.lock().abandon();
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
        self.heap.lock().has_neighbour_atomics()
    }

    fn slab(&self, bytes: usize, own_index: usize, count: usize) -> Result<(Box<dyn Slab>, Share)> {
        let limit = self.gpu.allocation_limit().map_err(Error::Device)?;
        crate::gpu::check_space_size(bytes, limit.saturating_sub(1))?;
        let mut slab = SpaceCopies::new(self.gpu, bytes, own_index, count);
        let share = slab.create(0, &mut self.copier.lock()).map_err(Error::Device)?;
        Ok((Box::new(slab), share))
    }

    fn owns(&self, address: usize) -> Result<bool> {
        Ok(self.gpu.is_device_memory(address))
    }

    fn accelerator(&self) -> Accelerator {
        Accelerator::LevelZero { index: self.index }
    }
}
