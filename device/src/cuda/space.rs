//! A node's copies of one space in GPU memory: the heap, or a created space. One reserved range of
//! addresses holds this PE's copy and its neighbours', so each can grow in place, piece by piece.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED as RDMA,
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED as RDMA_FLAG,
    CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED as DESCRIPTORS,
};
use cudarc::driver::sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY;
use parking_lot::Mutex;
use symheap_base::{Error, Result};
use symheap_memory::{Share, Slab};

use super::driver::{Context, Device, Failure, PhysicalMemory, Reservation, Stream};
use super::gdrcopy::Mapping;

/// A GPU's large page. The driver maps only whole ones, and neighbours must agree on the size.
pub const PAGE: usize = 2 << 20;

/// The addresses that every live `SpaceCopies` has reserved.
static RESERVED: Mutex<Vec<Range<usize>>> = Mutex::new(Vec::new());

/// Whether the address is in GPU memory that the library has mapped, or has reserved to map.
pub fn is_reserved(address: usize) -> bool {
    RESERVED.lock().iter().any(|range| range.contains(&address))
}

/// Neighbour `i`'s copy starts `i * capacity` bytes into the reservation. Dropping it unmaps them
/// all.
pub struct SpaceCopies {
    context: Context,
    /// The CPU's mappings of this PE's own pieces, by offset. They drop before the pieces do.
    cpu_mappings: Mutex<BTreeMap<usize, Mapping>>,
    reservation: Reservation,
    capacity: usize,
    own_index: usize,
    has_neighbours: bool,
    has_rdma: bool,
    neighbour_atomics: AtomicBool,
}

fn cannot_share(cause: impl std::fmt::Display) -> Error {
    Error::Device(format!(
        "cannot share GPU memory within the node: {cause}; let every PE see all of the node's \
         GPUs, with peer access among them, or set SYMHEAP_PES_PER_NODE=1"
    ))
}

impl SpaceCopies {
    /// Reserves addresses for `copies` of `capacity` bytes, which is a multiple of `alignment`.
    pub fn reserve(
        context: &Context,
        (capacity, alignment): (usize, usize),
        own_index: usize,
        copies: usize,
    ) -> Result<Self> {
        let has_neighbours = copies > 1;
        if has_neighbours && !context.device.has(DESCRIPTORS)? {
            return Err(cannot_share("this GPU cannot export memory as a file descriptor"));
        }
        let has_rdma = context.device.has(RDMA)? && context.device.has(RDMA_FLAG)?;
        let reservation =
            context.enter(|| Reservation::new(context, capacity * copies, alignment))?;
        RESERVED.lock().push(reservation.addresses().clone());
        Ok(Self {
            context: context.clone(),
            cpu_mappings: Mutex::default(),
            reservation,
            capacity,
            own_index,
            has_neighbours,
            has_rdma,
            neighbour_atomics: true.into(),
        })
    }

    /// Backs a piece of this PE's copy with memory, and zeroes it if given a stream to do so on.
    /// Returns what a neighbour needs to map it.
    pub fn create(&self, piece: Range<usize>, zeroing: Option<&Stream>) -> Result<Share> {
        let range = self.addresses_of(self.own_index, &piece);
        self.context.enter(|| -> Result<Share> {
            let bytes = self.context.device.uuid()?.into();
            let memory = self.physical_memory(piece.len())?;
            let fd =
                self.has_neighbours.then(|| memory.export()).transpose().map_err(cannot_share)?;
            self.reservation.map(range.clone(), &memory, zeroing)?;
            let mapping = self.has_rdma.then(|| Mapping::new(range)).flatten();
            self.cpu_mappings.lock().extend(mapping.map(|mapping| (piece.start, mapping)));
            Ok(Share { bytes, fd })
        })
    }

    /// Undoes `create`, for a piece that was never given out.
    pub fn abandon(&self, piece: Range<usize>) -> Result<()> {
        self.cpu_mappings.lock().remove(&piece.start);
        self.context.enter(|| self.reservation.unmap(self.addresses_of(self.own_index, &piece)))
    }

    /// Maps a piece that a neighbour's `create` has made.
    pub fn map_piece(&self, neighbour: usize, piece: Range<usize>, share: Share) -> Result<()> {
        let fd = share.fd.ok_or_else(|| cannot_share("a neighbour's GPU is not CUDA's"))?;
        let range = self.addresses_of(neighbour, &piece);
        let map = || self.reservation.map(range, &PhysicalMemory::import(&fd)?, None);
        self.context.enter(|| map().map_err(cannot_share))?;
        // Relaxed: only the thread that maps reads it.
        self.neighbour_atomics.fetch_and(self.has_atomics_on(&share.bytes)?, Relaxed);
        Ok(())
    }

    fn addresses_of(&self, neighbour: usize, piece: &Range<usize>) -> Range<usize> {
        self.address(neighbour) + piece.start..self.address(neighbour) + piece.end
    }

    fn physical_memory(&self, bytes: usize) -> Result<PhysicalMemory, Failure> {
        let create = |for_rdma| {
            PhysicalMemory::new(self.context.device, bytes, self.has_neighbours, for_rdma)
        };
        match create(self.has_rdma) {
            // Memory that no network card can reach still works within a node, and through staging.
            Err(failure) if self.has_rdma && failure.status != CUDA_ERROR_OUT_OF_MEMORY => {
                create(false)
            }
            other => other,
        }
    }

    /// As `Device::has_atomics_on`, for the GPU with that UUID. False if this process cannot see
    /// it.
    fn has_atomics_on(&self, owner: &[u8]) -> Result<bool> {
        for device in Device::all()? {
            if device.uuid()? == owner {
                return self.context.device.has_atomics_on(device);
            }
        }
        Ok(false)
    }
}

impl Drop for SpaceCopies {
    fn drop(&mut self) {
        RESERVED.lock().retain(|range| range != self.reservation.addresses());
    }
}

/// A created space's copies have one piece each.
// SAFETY: the addresses are those of copies that this owns, and unmaps only when it is dropped.
unsafe impl Slab for SpaceCopies {
    fn map(&mut self, neighbour: usize, share: Share) -> Result<()> {
        self.map_piece(neighbour, 0..self.capacity, share)
    }

    fn address(&self, neighbour: usize) -> usize {
        self.reservation.addresses().start + neighbour * self.capacity
    }

    fn has_neighbour_atomics(&self) -> bool {
        self.neighbour_atomics.load(Relaxed)
    }
}
