//! The traits through which the GPU heap and created GPU spaces get their memory. `device/`
//! implements them for each kind of GPU.

use std::ops::Range;
use std::os::fd::OwnedFd;

use symheap_base::Result;
use symheap_proxy::provider::Accelerator;

/// What a neighbour needs to map some memory: a driver's handle, a descriptor, or both.
#[derive(Default)]
pub struct Share {
    /// The handle, of at most 256 bytes.
    pub bytes: Vec<u8>,
    pub fd: Option<OwnedFd>,
}

/// One PE's GPU memory. The heap grows in *pieces*, which are multiples of 32 MiB, start where the
/// last ended and stay until finalize. A `neighbour` argument is a PE's index on this node.
///
/// # Safety
/// Each `address` is that of GPU memory which is mapped as far as it has been backed, and stays so
/// until this is dropped.
pub unsafe trait GpuMemory: Send + Sync {
    /// The most that the heap may become, with the `KERNEL_BYTES` of the teams' areas at its start.
    /// `wanted` is `SHMEM_SYMMETRIC_SIZE`, or 0, and counts only the program's blocks.
    fn capacity(&self, wanted: usize) -> Result<usize>;

    /// Called once, before the first piece, with the least of all PEs' capacities.
    fn reserve(&self, capacity: usize, own_index: usize, node_size: usize) -> Result<()>;

    /// Backs a piece of this PE's copy. It zeroes only the first: the driver zeroes with a kernel,
    /// which the program's may hold up.
    fn create(&self, piece: Range<usize>) -> Result<Share>;

    /// Undoes the latest `create`, because another PE's has failed. No neighbour has mapped the
    /// piece.
    fn abandon(&self, piece: Range<usize>) -> Result<()>;

    /// Maps a piece of another neighbour's copy.
    fn map(&self, neighbour: usize, piece: Range<usize>, share: Share) -> Result<()>;

    /// Where a neighbour's copy starts, or this PE's own, once the first piece is mapped.
    fn address(&self, neighbour: usize) -> usize;

    /// Whether this GPU's atomics on every neighbour's copy are atomic against its owner's.
    fn has_neighbour_atomics(&self) -> bool;

    /// Whether the address is in GPU memory, such as the program's own allocations. It fails for
    /// another GPU's memory, if this GPU cannot reach that.
    fn owns(&self, address: usize) -> Result<bool>;

    /// Allocates a created space's memory, not zeroed, for the member at `index` among the `count`
    /// on this node.
    fn slab(&self, bytes: usize, index: usize, count: usize) -> Result<(Box<dyn Slab>, Share)>;

    /// What libfabric calls this GPU.
    fn accelerator(&self) -> Accelerator;
}

/// A created space's GPU memory: this PE's copy, and its view of the others on the node. Dropping
/// it frees them, in any order among the members.
///
/// # Safety
/// Each `address` is that of GPU memory which is mapped as far as it has been backed, and stays so
/// until this is dropped.
pub unsafe trait Slab: Send + Sync {
    /// Maps the copy of the member at `index` on this node.
    fn map(&mut self, index: usize, share: Share) -> Result<()>;

    /// Where a copy starts, once it is mapped.
    fn address(&self, index: usize) -> usize;

    /// As `GpuMemory::has_neighbour_atomics`, for this space.
    fn has_neighbour_atomics(&self) -> bool;
}
