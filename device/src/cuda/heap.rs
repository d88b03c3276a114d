//! CUDA's implementation of `GpuMemory`, through which the PE makes its GPU heap and its created
//! spaces. The heap grows by *pieces*, each one physical allocation. `space` holds the memory.

use std::ops::Range;

use symheap_base::{Error, Result};
use symheap_memory::{GpuMemory, KERNEL_BYTES, Share, Slab};
use symheap_proxy::provider::Accelerator;

use super::backend::Cuda;
use super::space::{self, PAGE, SpaceCopies};

/// The heap's pieces are multiples of this.
const PIECE: usize = 32 << 20;

fn heap(cuda: &Cuda) -> &SpaceCopies {
    cuda.heap.get().expect("the heap is reserved first")
}

// SAFETY: the addresses are those of copies that this owns, and unmaps only when it is dropped.
unsafe impl GpuMemory for Cuda {
    fn capacity(&self, wanted: usize) -> Result<usize> {
        let most = self.context.device.total_memory()? / PIECE * PIECE;
        // The teams' areas take the heap's first `KERNEL_BYTES`.
        Ok(if wanted == 0 {
            most
        } else {
            (KERNEL_BYTES + wanted).next_multiple_of(PIECE).min(most)
        })
    }

    fn reserve(&self, capacity: usize, own_index: usize, node_size: usize) -> Result<()> {
        let copies = SpaceCopies::reserve(&self.context, (capacity, PIECE), own_index, node_size)?;
        assert!(self.heap.set(copies).is_ok(), "a second reservation");
        Ok(())
    }

    fn create(&self, piece: Range<usize>) -> Result<Share> {
        let zeroing = (piece.start == 0).then_some(self.copier.stream());
        heap(self).create(piece, zeroing)
    }

    fn abandon(&self, piece: Range<usize>) -> Result<()> {
        heap(self).abandon(piece)
    }

    fn map(&self, neighbour: usize, piece: Range<usize>, share: Share) -> Result<()> {
        heap(self).map_piece(neighbour, piece, share)
    }

    fn address(&self, neighbour: usize) -> usize {
        heap(self).address(neighbour)
    }

    fn has_neighbour_atomics(&self) -> bool {
        heap(self).has_neighbour_atomics()
    }

    fn slab(&self, bytes: usize, own_index: usize, count: usize) -> Result<(Box<dyn Slab>, Share)> {
        crate::gpu::check_space_size(bytes, self.context.device.total_memory()?)?;
        let capacity = bytes.next_multiple_of(PAGE);
        let copies = SpaceCopies::reserve(&self.context, (capacity, PAGE), own_index, count)?;
        let share = copies.create(0..capacity, None)?;
        Ok((Box::new(copies), share))
    }

    fn owns(&self, address: usize) -> Result<bool> {
        let context = &self.context;
        let Some(owner) = context.owner_of(address) else { return Ok(false) };
        // This GPU's kernels do the jobs, and reach another GPU's memory only with peer access.
        if owner.device != context.device && !space::is_reserved(address) {
            context.enter(|| {
                context.enable_peer_access(&owner).map_err(|failure| {
                    Error::Device(format!(
                        "{address:#x} is on GPU {}, which this PE's GPU cannot reach ({failure}); \
                         copy the data to GPU {} or to the host first",
                        owner.device.0, context.device.0
                    ))
                })
            })?;
        }
        Ok(true)
    }

    fn accelerator(&self) -> Accelerator {
        Accelerator::Cuda { ordinal: self.context.device.0 }
    }
}
