//! The heap's memory. One reserved range holds every neighbour's copy, so a copy grows in place.

use std::ffi::c_void;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cudarc::driver::sys::CUdevice_P2PAttribute::CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED as LINK_ATOMICS;
use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED as RDMA,
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED as RDMA_FLAG,
    CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED as DESCRIPTORS,
    CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED as VIRTUAL_MEMORY,
};
use cudarc::driver::sys::CUpointer_attribute::{
    CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
};
use cudarc::driver::sys::{
    self, CUmemAccessDesc, CUmemAllocationHandleType, CUmemAllocationProp,
    CUmemGenericAllocationHandle, CUmemLocation, CUmemorytype, CUresult,
};
use symheap::raw::{Error, GpuMemory, Result, Share};
use symheap_proxy::provider::Accelerator;

use super::Cuda;
use super::driver::{Context, Failure, call, devices, uuid};
use super::resources::Resource;

/// Pieces are multiples of this.
const PIECE: usize = 32 << 20;
const DESCRIPTOR: CUmemAllocationHandleType =
    CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

pub struct Heap {
    window: OnceLock<Window>,
    has_rdma: bool,
    neighbour_atomics: AtomicBool,
}

/// Neighbour `i`'s copy is at `start + i * capacity`.
struct Window {
    start: usize,
    capacity: usize,
    own_index: usize,
    has_neighbours: bool,
}

impl Heap {
    pub fn new(context: &Context) -> Result<Self> {
        if !context.has(VIRTUAL_MEMORY)? {
            return Err(Error::Device(
                "this GPU lacks CUDA's virtual memory management, which the heap needs; choose \
                 another with CUDA_VISIBLE_DEVICES, or on a vGPU enable unified memory"
                    .into(),
            ));
        }
        let has_rdma = context.has(RDMA)? && context.has(RDMA_FLAG)?;
        Ok(Self { window: OnceLock::new(), has_rdma, neighbour_atomics: true.into() })
    }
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
        "cannot share the GPU heap within the node: {cause}; let every PE see all of the node's \
         GPUs, with peer access among them, or set SYMHEAP_PES_PER_NODE=1"
    ))
}

impl Cuda {
    fn window(&self) -> &Window {
        self.heap.window.get().expect("the heap is reserved first")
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
            requestedHandleTypes: if self.window().has_neighbours { DESCRIPTOR } else { unshared },
            location: self.location(),
            win32HandleMetaData: ptr::null_mut(),
            allocFlags: sys::CUmemAllocationProp_st__bindgen_ty_1 {
                compressionType: 0,
                gpuDirectRDMACapable: self.heap.has_rdma.into(),
                usage: 0,
                reserved: [0; 4],
            },
        };
        let mut handle = 0;
        // SAFETY: the pointers are to locals.
        match unsafe { call!(cuMemCreate(&mut handle, bytes, &properties, 0)) } {
            // Memory that no network card can reach still serves a node, and staging.
            Err(failure)
                if self.heap.has_rdma && failure.status != CUresult::CUDA_ERROR_OUT_OF_MEMORY =>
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

impl GpuMemory for Cuda {
    fn capacity(&self, wanted: usize) -> Result<usize> {
        let mut total = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuDeviceTotalMem_v2(&mut total, self.context.device)) }?;
        let most = total - total % PIECE;
        Ok(if wanted == 0 { most } else { wanted.min(most).next_multiple_of(PIECE) })
    }

    fn reserve(&self, capacity: usize, own_index: usize, node_size: usize) -> Result<()> {
        let has_neighbours = node_size > 1;
        if has_neighbours && !self.context.has(DESCRIPTORS)? {
            return Err(unshared("this GPU cannot export memory as a file descriptor"));
        }
        let (mut start, bytes) = (0, capacity * node_size);
        // SAFETY: the pointer is to a local.
        let reserve = || unsafe { call!(cuMemAddressReserve(&mut start, bytes, PIECE, 0, 0)) };
        self.context.enter(reserve)?;
        let start = start as usize;
        self.resources.hold(Resource::Reservation(start..start + bytes));
        let window = Window { start, capacity, own_index, has_neighbours };
        assert!(self.heap.window.set(window).is_ok(), "a second reservation");
        Ok(())
    }

    fn create(&self, piece: Range<usize>) -> Result<Share> {
        let Window { own_index, has_neighbours, .. } = *self.window();
        let range = self.place(own_index, &piece);
        self.context.enter(|| -> Result<Share> {
            let bytes = uuid(self.context.device)?.into();
            let memory = self.physical_memory(piece.len())?;
            let fd = has_neighbours.then(|| export(&memory)).transpose().map_err(unshared)?;
            // SAFETY: nobody has heard of the piece.
            let zero = || unsafe { self.control.stream.zero(range.start, range.len()) };
            self.map_at(range.clone(), &memory, zero)?;
            Ok(Share { bytes, fd })
        })
    }

    fn abandon(&self, piece: Range<usize>) -> Result<()> {
        let mapping = Resource::Mapping(self.place(self.window().own_index, &piece));
        // SAFETY: the piece was never given out.
        self.context.enter(|| unsafe { self.resources.release(mapping) })
    }

    fn map(&self, neighbour: usize, piece: Range<usize>, share: Share) -> Result<()> {
        let fd = share.fd.ok_or_else(|| unshared("a neighbour's GPU is not CUDA's"))?;
        let map = || self.map_at(self.place(neighbour, &piece), &import(&fd)?, || Ok(()));
        self.context.enter(|| map().map_err(unshared))?;
        // Relaxed: the thread that maps is the one that asks.
        self.heap.neighbour_atomics.fetch_and(self.has_atomics_on(&share.bytes)?, Relaxed);
        Ok(())
    }

    fn address(&self, neighbour: usize) -> usize {
        self.window().start + neighbour * self.window().capacity
    }

    fn has_neighbour_atomics(&self) -> bool {
        self.heap.neighbour_atomics.load(Relaxed)
    }

    fn owns(&self, address: usize) -> bool {
        let (mut kind, mut is_managed) = (0u32, 0u32);
        let mut asked = [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED];
        let mut answers = [(&raw mut kind).cast(), (&raw mut is_managed).cast()];
        // SAFETY: each answer has room. For memory that it does not know the driver leaves zeros.
        unsafe {
            sys::cuPointerGetAttributes(2, asked.as_mut_ptr(), answers.as_mut_ptr(), address as u64)
        };
        // The CPU can touch managed memory, and does so faster than it could stage it.
        kind == CUmemorytype::CU_MEMORYTYPE_DEVICE as u32 && is_managed == 0
    }

    fn accelerator(&self) -> Accelerator {
        Accelerator::Cuda { ordinal: self.context.device }
    }
}
