//! Level Zero's allocations, and how they pass from one process to another as IPC handles.

use std::ffi::c_char;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::{process, ptr};

use bytemuck::{Pod, Zeroable};
use symheap_level_zero_sys::*;
use symheap_memory::Share;

use super::gpu::{Gpu, Uuid};
use super::loader::{Result, ze};
use crate::region::Region;

/// A page of the GPU's, and a multiple of the host's.
const ALIGNMENT: usize = 64 << 10;

/// Where Intel's driver keeps a descriptor in an IPC handle. The specification leaves that open.
const FD_AT: usize = 0;
/// Newer releases of that driver put the exporter's process id here, and fetch the descriptor
/// themselves.
const PID_AT: usize = 16;

/// The bytes of a `Share`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Export {
    handle: [c_char; 64],
    owner: Uuid,
    names_its_process: u8,
}

/// Memory that is released when dropped. Nothing may be using it then.
pub struct Memory {
    gpu: Gpu,
    start: usize,
    bytes: usize,
    /// The descriptor that it was opened from, if it is another process's.
    imported: Option<OwnedFd>,
}

impl Memory {
    pub fn on_host(gpu: Gpu, bytes: usize) -> Result<Self> {
        let stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC;
        let kind = ze_host_mem_alloc_desc_t { stype, ..Default::default() };
        let ((library, context, _), mut start) = (gpu.raw(), ptr::null_mut());
        // SAFETY: the structure names its own type.
        unsafe { ze!(library.zeMemAllocHost(context, &kind, bytes, ALIGNMENT, &mut start)) }?;
        Self { gpu, start: start as usize, bytes, imported: None }.resident()
    }

    pub fn on_device(gpu: Gpu, bytes: usize) -> Result<Self> {
        let stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC;
        let kind = ze_device_mem_alloc_desc_t { stype, ..Default::default() };
        let ((library, context, device), mut start) = (gpu.raw(), ptr::null_mut());
        // SAFETY: the structure names its own type.
        unsafe {
            ze!(library.zeMemAllocDevice(context, &kind, bytes, ALIGNMENT, device, &mut start))
        }?;
        Self { gpu, start: start as usize, bytes, imported: None }.resident()
    }

    /// Makes the memory resident. Kernels find it through pointers in the state, so the driver
    /// would not know that they need it.
    fn resident(self) -> Result<Self> {
        let ((library, context, device), start) = (self.gpu.raw(), self.start as *mut _);
        // SAFETY: the range is this allocation.
        unsafe { ze!(library.zeContextMakeMemoryResident(context, device, start, self.bytes)) }?;
        Ok(self)
    }

    pub fn start(&self) -> usize {
        self.start
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn region(&self) -> Region<'_> {
        // SAFETY: this owns the memory and lends no reference to it. Only this back end sees it.
        unsafe { Region::new(self.start, self.bytes) }
    }

    /// Returns what another process needs to open this process's device memory.
    pub fn export(&self) -> Result<Share> {
        let (library, context, _) = self.gpu.raw();
        let mut handle = ze_ipc_mem_handle_t::default();
        // SAFETY: `start` is a live allocation, and the pointer is to a local.
        unsafe { ze!(library.zeMemGetIpcHandle(context, self.start as _, &mut handle)) }?;
        let int_at = |at: usize| -> i32 {
            bytemuck::pod_read_unaligned(bytemuck::cast_slice(&handle.data[at..at + 4]))
        };
        let fd = duplicate(int_at(FD_AT)).map_err(|cause| {
            format!(
                "cannot pass on the descriptor in the handle from zeMemGetIpcHandle: {cause}; \
                 check ulimit -n, and that the driver is Intel's for Linux"
            )
        })?;
        let names_its_process = (int_at(PID_AT) as u32 == process::id()).into();
        let export = Export { handle: handle.data, owner: self.gpu.uuid()?, names_its_process };
        Ok(Share { bytes: bytemuck::bytes_of(&export).into(), fd: Some(fd) })
    }

    /// Opens `bytes` that another process exported. Also says whether this device's atomics on
    /// them are atomic against their owner's.
    pub fn import(gpu: Gpu, share: Share, bytes: usize) -> Result<(Self, bool)> {
        let (Ok(export), Some(fd)) = (bytemuck::try_from_bytes::<Export>(&share.bytes), share.fd)
        else {
            return Err("a PE of this node has another kind of GPU; use one kind in a job".into());
        };
        let access = gpu.peer_access(export.owner)?;
        if access & ZE_DEVICE_P2P_PROPERTY_FLAG_ACCESS == 0 {
            return Err("this GPU cannot reach the memory of another PE's on this node; set \
                        SYMHEAP_PES_PER_NODE=1 to go through the network instead"
                .into());
        }
        let mut handle = ze_ipc_mem_handle_t { data: export.handle };
        if export.names_its_process == 0 {
            let number = fd.as_raw_fd().to_ne_bytes();
            handle.data[FD_AT..FD_AT + 4].copy_from_slice(bytemuck::cast_slice(&number));
        }
        let ((library, context, device), mut start) = (gpu.raw(), ptr::null_mut());
        // SAFETY: the handle is one that the driver made, for memory that is still allocated.
        unsafe { ze!(library.zeMemOpenIpcHandle(context, device, handle, 0, &mut start)) }?;
        let memory = Self { gpu, start: start as usize, bytes, imported: Some(fd) }.resident()?;
        Ok((memory, access & ZE_DEVICE_P2P_PROPERTY_FLAG_ATOMICS != 0))
    }
}

/// Duplicates the driver's descriptor, which the driver itself keeps until the memory is freed.
fn duplicate(fd: RawFd) -> std::io::Result<OwnedFd> {
    if fd < 0 {
        return Err(std::io::Error::from_raw_os_error(libc::EBADF));
    }
    // SAFETY: it is only duplicated, which fails cleanly if it is not open.
    unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned()
}

impl Drop for Memory {
    fn drop(&mut self) {
        let (library, context, _) = self.gpu.raw();
        // SAFETY: each is the partner of the call that gave `start`. They fail only if the device
        // is lost, and its memory with it.
        unsafe {
            match self.imported {
                Some(_) => library.zeMemCloseIpcHandle(context, self.start as _),
                None => library.zeMemFree(context, self.start as _),
            }
        };
    }
}
