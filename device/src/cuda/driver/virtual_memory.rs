//! CUDA's virtual memory management: a range of addresses is reserved, and physical memory is
//! mapped into it piece by piece. Physical memory passes between processes as a file descriptor.

use std::ffi::c_void;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::CUmemAllocationHandleType as HandleType;
use cudarc::driver::sys::{
    self, CUmemAccessDesc, CUmemAllocationProp, CUmemGenericAllocationHandle, CUmemLocation,
};

use super::context::Context;
use super::device::Device;
use super::error::{Failure, call};
use super::resources::{Resource, Resources};
use super::stream::Stream;

const DESCRIPTOR: HandleType = HandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

fn location(device: Device) -> CUmemLocation {
    CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: device.0 }
}

/// A handle to GPU memory. The memory's mappings keep it after this is dropped.
pub struct PhysicalMemory(CUmemGenericAllocationHandle);

impl PhysicalMemory {
    /// `for_export` lets other processes map the memory, and `for_rdma` lets a network card reach
    /// it.
    pub fn new(
        device: Device,
        bytes: usize,
        for_export: bool,
        for_rdma: bool,
    ) -> Result<Self, Failure> {
        let properties = CUmemAllocationProp {
            type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: if for_export {
                DESCRIPTOR
            } else {
                HandleType::CU_MEM_HANDLE_TYPE_NONE
            },
            location: location(device),
            win32HandleMetaData: ptr::null_mut(),
            allocFlags: sys::CUmemAllocationProp_st__bindgen_ty_1 {
                compressionType: 0,
                gpuDirectRDMACapable: for_rdma.into(),
                usage: 0,
                reserved: [0; 4],
            },
        };
        let mut handle = 0;
        // SAFETY: the pointers are to locals.
        unsafe { call!(cuMemCreate(&mut handle, bytes, &properties, 0)) }.map(|()| Self(handle))
    }

    pub fn export(&self) -> Result<OwnedFd, Failure> {
        let mut fd = -1;
        // SAFETY: for this kind of handle the driver writes a new descriptor, for the caller to
        // close.
        unsafe {
            call!(cuMemExportToShareableHandle((&raw mut fd).cast(), self.0, DESCRIPTOR, 0))
                .map(|()| OwnedFd::from_raw_fd(fd))
        }
    }

    pub fn import(fd: &OwnedFd) -> Result<Self, Failure> {
        let (mut handle, number) = (0, fd.as_raw_fd() as usize as *mut c_void);
        // SAFETY: the driver takes the descriptor itself in place of a pointer, and leaves it open.
        unsafe { call!(cuMemImportFromShareableHandle(&mut handle, number, DESCRIPTOR)) }?;
        Ok(Self(handle))
    }
}

impl Drop for PhysicalMemory {
    fn drop(&mut self) {
        // SAFETY: the handle is valid, and is released once.
        unsafe { sys::cuMemRelease(self.0) };
    }
}

/// A range of the GPU's addresses. Dropping it unmaps what is mapped there, and frees the range.
/// Its methods need the context to be current.
pub struct Reservation {
    addresses: Range<usize>,
    device: Device,
    resources: Arc<Resources>,
}

impl Reservation {
    pub fn new(context: &Context, bytes: usize, alignment: usize) -> Result<Self, Failure> {
        let mut start = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuMemAddressReserve(&mut start, bytes, alignment, 0, 0)) }?;
        let (addresses, resources) =
            (start as usize..start as usize + bytes, Resources::new(context));
        resources.hold(Resource::Reservation(addresses.clone()));
        Ok(Self { addresses, device: context.device, resources })
    }

    pub fn addresses(&self) -> &Range<usize> {
        &self.addresses
    }

    /// Maps memory at `range` for this GPU, and zeroes it if given a stream to do so on. After a
    /// failure nothing stays mapped.
    pub fn map(
        &self,
        range: Range<usize>,
        memory: &PhysicalMemory,
        zeroing: Option<&Stream>,
    ) -> Result<(), Failure> {
        let is_inside = self.addresses.start <= range.start && range.end <= self.addresses.end;
        assert!(is_inside, "a mapping outside its reservation");
        let (start, bytes) = (range.start as u64, range.len());
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = CUmemAccessDesc { location: location(self.device), flags };
        // SAFETY: the range is in the reservation, and the driver refuses one that is mapped.
        unsafe { call!(cuMemMap(start, bytes, 0, memory.0, 0)) }?;
        self.resources.hold(Resource::Mapping(range.clone()));
        let zero = |stream: &Stream| {
            // SAFETY: the range has just been mapped, so nothing else uses it.
            unsafe { call!(cuMemsetD8Async(start, 0, bytes, stream.raw())) }?;
            stream.wait()
        };
        // SAFETY: the range has just been mapped, and the pointer is to a local.
        let opened = unsafe { call!(cuMemSetAccess(start, bytes, &access, 1)) };
        opened.and_then(|()| zeroing.map_or(Ok(()), zero)).inspect_err(|_| _ = self.unmap(range))
    }

    /// Undoes the `map` of exactly that range. A kernel that touches it afterwards faults.
    pub fn unmap(&self, range: Range<usize>) -> Result<(), Failure> {
        self.resources.unmap(range)
    }
}
