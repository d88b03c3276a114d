//! The GPU heap: one allocation for each PE, made whole at the first piece.

use std::ops::Range;

use symheap::raw::{Error, GpuMemory, KERNEL_BYTES, Result, Share};
use symheap_proxy::SEGMENT_BYTES;
use symheap_proxy::provider::Accelerator;

use super::LevelZero;
use super::memory::Memory;

const GRAIN: usize = SEGMENT_BYTES as usize;
/// The default is this or an eighth of the GPU's memory, whichever is less, since all of it is
/// taken from the program at once.
const DEFAULT_BYTES: usize = 1 << 30;

#[derive(Default)]
pub struct Heap {
    capacity: usize,
    own_index: usize,
    /// By neighbour.
    copies: Vec<Option<Memory>>,
    has_neighbour_atomics: bool,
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
        let copies = (0..node_size).map(|_| None).collect();
        *self.heap.lock() = Heap { capacity, own_index, copies, has_neighbour_atomics: true };
        Ok(())
    }

    fn create(&self, piece: Range<usize>) -> Result<Share> {
        let heap = &mut *self.heap.lock();
        let is_shared = piece.start == 0 && heap.copies.len() > 1;
        let own = match &mut heap.copies[heap.own_index] {
            Some(own) => own,
            none => none.insert(Memory::on_device(self.gpu, heap.capacity).map_err(Error::Device)?),
        };
        // SAFETY: pieces lie within the capacity, and nobody uses this one yet.
        unsafe { self.transfers.lock().zero(own.start() + piece.start, piece.len()) }
            .and_then(|()| if is_shared { own.export() } else { Ok(Share::default()) })
            .map_err(Error::Device)
    }

    fn abandon(&self, piece: Range<usize>) -> Result<()> {
        let heap = &mut *self.heap.lock();
        if piece.start == 0 {
            heap.copies[heap.own_index] = None;
        }
        Ok(())
    }

    fn map(&self, neighbour: usize, piece: Range<usize>, share: Share) -> Result<()> {
        let heap = &mut *self.heap.lock();
        if piece.start == 0 {
            let (copy, has_atomics) =
                Memory::import(self.gpu, share, heap.capacity).map_err(Error::Device)?;
            heap.copies[neighbour] = Some(copy);
            heap.has_neighbour_atomics &= has_atomics;
        }
        Ok(())
    }

    fn address(&self, neighbour: usize) -> usize {
        self.heap.lock().copies[neighbour].as_ref().expect("the first piece is mapped").start()
    }

    fn has_neighbour_atomics(&self) -> bool {
        self.heap.lock().has_neighbour_atomics
    }

    fn owns(&self, address: usize) -> bool {
        self.gpu.is_device_memory(address)
    }

    fn accelerator(&self) -> Accelerator {
        Accelerator::LevelZero { index: self.index }
    }
}
