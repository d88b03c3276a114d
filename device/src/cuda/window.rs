//! A node's copies of the GPU heap or of a created space. One reserved range holds them all, so a
//! copy grows in place.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cudarc::driver::sys::CUdevice_P2PAttribute::CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED as LINK_ATOMICS;
use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED as RDMA,
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED as RDMA_FLAG,
    CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED as DESCRIPTORS,
};
use cudarc::driver::sys::{
    self, CUmemAccessDesc, CUmemAllocationHandleType, CUmemAllocationProp,
    CUmemGenericAllocationHandle, CUmemLocation, CUresult,
};
use parking_lot::Mutex;
use symheap_core::{Error, Result, Share, Slab};

use super::driver::{Context, Failure, call, devices, uuid};
use super::gdrcopy::Mapping;
use super::resources::{Resource, Resources, Stream};

/// A GPU's large page, of which the driver maps only whole ones. Neighbours must agree on it.
pub const PAGE: usize = 2 << 20;

const DESCRIPTOR: CUmemAllocationHandleType =
    CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// What the live windows have reserved.
static RESERVED: Mutex<Vec<Range<usize>>> = Mutex::new(Vec::new());

/// Whether some window holds the address.
pub fn holds(address: usize) -> bool {
    RESERVED.lock().iter().any(|range| range.contains(&address))
}

/// Neighbour `i`'s copy is at `start + i * capacity`. Dropping it unmaps them all.
pub struct Window {
    context: Context,
    /// The CPU's view of this PE's own pieces, by their offsets. It drops before they do.
    cpu_mappings: Mutex<BTreeMap<usize, Mapping>>,
    resources: Resources,
    start: usize,
    capacity: usize,
    own_index: usize,
    has_neighbours: bool,
    has_rdma: bool,
    neighbour_atomics: AtomicBool,
}

/// Physical memory. Its mappings keep it after the handle is dropped.
struct Handle(CUmemGenericAllocationHandle);

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the handle is valid, and is released once.
        unsafe { sys::cuMemRelease(self.0) };
    }
}

fn unshared(cause: impl std::fmt::Display) -> Error {
    Error::Device(format!(
        "cannot share GPU memory within the node: {cause}; let every PE see all of the node's \
         GPUs, with peer access among them, or set SYMHEAP_PES_PER_NODE=1"
    ))
}

impl Window {
    /// Room for `copies` of `capacity` bytes, which is a multiple of `alignment`.
    pub fn reserve(
        context: Context,
        (capacity, alignment): (usize, usize),
        own_index: usize,
        copies: usize,
    ) -> Result<Self> {
        let has_neighbours = copies > 1;
        if has_neighbours && !context.has(DESCRIPTORS)? {
            return Err(unshared("this GPU cannot export memory as a file descriptor"));
        }
        let has_rdma = context.has(RDMA)? && context.has(RDMA_FLAG)?;
        let (mut start, bytes) = (0, capacity * copies);
        // SAFETY: the pointer is to a local.
        let reserve = || unsafe { call!(cuMemAddressReserve(&mut start, bytes, alignment, 0, 0)) };
        context.enter(reserve)?;
        let (start, resources) = (start as usize, Resources::new(context));
        resources.hold(Resource::Reservation(start..start + bytes));
        RESERVED.lock().push(start..start + bytes);
        Ok(Self {
            context,
            cpu_mappings: Mutex::default(),
            resources,
            start,
            capacity,
            own_index,
            has_neighbours,
            has_rdma,
            neighbour_atomics: true.into(),
        })
    }

    /// Backs a piece of this PE's copy, and zeroes it if there is a stream to wait for.
    pub fn create(&self, piece: Range<usize>, zeroing: Option<Stream>) -> Result<Share> {
        let range = self.place(self.own_index, &piece);
        self.context.enter(|| -> Result<Share> {
            let bytes = uuid(self.context.device)?.into();
            let memory = self.physical_memory(piece.len())?;
            let fd = self.has_neighbours.then(|| export(&memory)).transpose().map_err(unshared)?;
            // SAFETY: nobody has heard of the piece.
            let zero = |stream: Stream| unsafe { stream.zero(range.start, range.len()) };
            self.map_at(range.clone(), &memory, || zeroing.map_or(Ok(()), zero))?;
            // SAFETY: the piece is whole pages, and is unmapped only after this is dropped.
            let mapping = self.has_rdma.then(|| unsafe { Mapping::new(range) }).flatten();
            self.cpu_mappings.lock().extend(mapping.map(|mapping| (piece.start, mapping)));
            Ok(Share { bytes, fd })
        })
    }

    /// Undoes `create`, for a piece that was never given out.
    pub fn abandon(&self, piece: Range<usize>) -> Result<()> {
        self.cpu_mappings.lock().remove(&piece.start);
        let mapping = Resource::Mapping(self.place(self.own_index, &piece));
        // SAFETY: as said.
        self.context.enter(|| unsafe { self.resources.release(mapping) })
    }

    pub fn map_piece(&self, neighbour: usize, piece: Range<usize>, share: Share) -> Result<()> {
        let fd = share.fd.ok_or_else(|| unshared("a neighbour's GPU is not CUDA's"))?;
        let map = || self.map_at(self.place(neighbour, &piece), &import(&fd)?, || Ok(()));
        self.context.enter(|| map().map_err(unshared))?;
        // Relaxed: the thread that maps is the one that asks.
        self.neighbour_atomics.fetch_and(self.has_atomics_on(&share.bytes)?, Relaxed);
        Ok(())
    }

    fn place(&self, neighbour: usize, piece: &Range<usize>) -> Range<usize> {
        self.address(neighbour) + piece.start..self.address(neighbour) + piece.end
    }

    fn location(&self) -> CUmemLocation {
        let type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        CUmemLocation { type_, id: self.context.device }
    }

    fn physical_memory(&self, bytes: usize) -> Result<Handle, Failure> {
        let unshared = CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE;
        let mut properties = CUmemAllocationProp {
            type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: if self.has_neighbours { DESCRIPTOR } else { unshared },
            location: self.location(),
            win32HandleMetaData: ptr::null_mut(),
            allocFlags: sys::CUmemAllocationProp_st__bindgen_ty_1 {
                compressionType: 0,
                gpuDirectRDMACapable: self.has_rdma.into(),
                usage: 0,
                reserved: [0; 4],
            },
        };
        let mut handle = 0;
        // SAFETY: the pointers are to locals.
        match unsafe { call!(cuMemCreate(&mut handle, bytes, &properties, 0)) } {
            // Memory that no network card can reach still serves a node, and staging.
            Err(failure)
                if self.has_rdma && failure.status != CUresult::CUDA_ERROR_OUT_OF_MEMORY =>
            {
                properties.allocFlags.gpuDirectRDMACapable = 0;
                // SAFETY: likewise.
                unsafe { call!(cuMemCreate(&mut handle, bytes, &properties, 0)) }
            }
            other => other,
        }?;
        Ok(Handle(handle))
    }

    /// Maps memory for this GPU and then runs `finish`. If either fails, nothing stays mapped.
    fn map_at(
        &self,
        range: Range<usize>,
        memory: &Handle,
        finish: impl FnOnce() -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let (start, bytes) = (range.start as u64, range.len());
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = CUmemAccessDesc { location: self.location(), flags };
        // SAFETY: the range is in the reservation, and the driver refuses one that is mapped.
        unsafe { call!(cuMemMap(start, bytes, 0, memory.0, 0)) }?;
        self.resources.hold(Resource::Mapping(range.clone()));
        // SAFETY: the range was just mapped, and the pointer is to a local.
        let opened = unsafe { call!(cuMemSetAccess(start, bytes, &access, 1)) };
        opened.and_then(|()| finish()).inspect_err(|_| {
            // SAFETY: nobody has heard of the mapping.
            let _ = unsafe { self.resources.release(Resource::Mapping(range)) };
        })
    }

    /// Whether this GPU's atomics on the memory of the one named are atomic against that one's.
    fn has_atomics_on(&self, owner: &[u8]) -> Result<bool> {
        let own = self.context.device;
        for device in devices()? {
            if uuid(device)? == owner {
                let mut native = 1;
                if device != own {
                    // SAFETY: the pointer is to a local.
                    unsafe {
                        call!(cuDeviceGetP2PAttribute(&mut native, LINK_ATOMICS, own, device))
                    }?;
                }
                return Ok(native != 0);
            }
        }
        Ok(false)
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        RESERVED.lock().retain(|range| range.start != self.start);
    }
}

/// A created space's copies have one piece each.
impl Slab for Window {
    fn map(&mut self, seat: usize, share: Share) -> Result<()> {
        self.map_piece(seat, 0..self.capacity, share)
    }

    fn address(&self, seat: usize) -> usize {
        self.start + seat * self.capacity
    }

    fn has_neighbour_atomics(&self) -> bool {
        self.neighbour_atomics.load(Relaxed)
    }
}

fn export(memory: &Handle) -> Result<OwnedFd, Failure> {
    let mut fd = -1;
    // SAFETY: for this kind of handle the driver writes an int.
    unsafe { call!(cuMemExportToShareableHandle((&raw mut fd).cast(), memory.0, DESCRIPTOR, 0)) }?;
    // SAFETY: the descriptor is new, and the caller's to close.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

fn import(fd: &OwnedFd) -> Result<Handle, Failure> {
    let (mut handle, number) = (0, fd.as_raw_fd() as usize as *mut c_void);
    // SAFETY: the driver takes the descriptor itself in place of a pointer, and leaves it open.
    unsafe { call!(cuMemImportFromShareableHandle(&mut handle, number, DESCRIPTOR)) }?;
    Ok(Handle(handle))
}
