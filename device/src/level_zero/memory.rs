//! Allocations, and how they cross from one process to another.

use std::ffi::c_char;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::{process, ptr};

use bytemuck::{Pod, Zeroable};
use symheap_core::Share;
use symheap_level_zero_sys::*;

use super::gpu::{Gpu, Uuid};
use super::loader::{Result, ze};

/// A page of the GPU's, and a multiple of the host's.
const ALIGNMENT: usize = 64 << 10;

/// Where Intel's driver keeps a descriptor in an IPC handle. The specification leaves that open.
const FD_AT: usize = 0;
/// Its newer releases put the exporter's process id here, and fetch the descriptor themselves.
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
    /// What it was opened from, if it is another process's.
    imported: Option<OwnedFd>,
}

impl Memory {
    pub fn on_host(gpu: Gpu, bytes: usize) -> Result<Self> {
        let stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC;
        let kind = ze_host_mem_alloc_desc_t { stype, ..Default::default() };
        let (context, mut start) = (gpu.handles.context, ptr::null_mut());
        // SAFETY: the structure names its own type.
        unsafe { ze!(gpu.library.zeMemAllocHost(context, &kind, bytes, ALIGNMENT, &mut start)) }?;
        Self { gpu, start: start as usize, imported: None }.resident(bytes)
    }

    pub fn on_device(gpu: Gpu, bytes: usize) -> Result<Self> {
        let stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC;
        let kind = ze_device_mem_alloc_desc_t { stype, ..Default::default() };
        let (context, device, mut start) =
            (gpu.handles.context, gpu.handles.device, ptr::null_mut());
        // SAFETY: the structure names its own type.
        unsafe {
            ze!(gpu.library.zeMemAllocDevice(context, &kind, bytes, ALIGNMENT, device, &mut start))
        }?;
        Self { gpu, start: start as usize, imported: None }.resident(bytes)
    }

    /// Kernels find this memory through pointers in the state, which the driver does not follow.
    fn resident(self, bytes: usize) -> Result<Self> {
        let Gpu { library, handles } = self.gpu;
        let start = self.start as *mut _;
        // SAFETY: the range is this allocation.
        unsafe {
            ze!(library.zeContextMakeMemoryResident(handles.context, handles.device, start, bytes))
        }?;
        Ok(self)
    }

    pub fn start(&self) -> usize {
        self.start
    }

    /// It is device memory of this process's.
    pub fn export(&self) -> Result<Share> {
        let Gpu { library, handles } = self.gpu;
        let mut handle = ze_ipc_mem_handle_t::default();
        // SAFETY: `start` is what `zeMemAllocDevice` gave.
        unsafe { ze!(library.zeMemGetIpcHandle(handles.context, self.start as _, &mut handle)) }?;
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
        let (context, device, mut start) =
            (gpu.handles.context, gpu.handles.device, ptr::null_mut());
        // SAFETY: the handle is one that the driver made, for memory that is still allocated.
        unsafe { ze!(gpu.library.zeMemOpenIpcHandle(context, device, handle, 0, &mut start)) }?;
        let memory = Self { gpu, start: start as usize, imported: Some(fd) }.resident(bytes)?;
        Ok((memory, access & ZE_DEVICE_P2P_PROPERTY_FLAG_ATOMICS != 0))
    }
}

/// The driver keeps its own descriptor until the memory is freed.
fn duplicate(fd: RawFd) -> std::io::Result<OwnedFd> {
    if fd < 0 {
        return Err(std::io::Error::from_raw_os_error(libc::EBADF));
    }
    // SAFETY: it is only duplicated, which fails cleanly if it is not open.
    unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned()
}

impl Drop for Memory {
    fn drop(&mut self) {
        let Gpu { library, handles } = self.gpu;
        // SAFETY: each is the partner of the call that gave `start`. They fail only if the device
        // is lost, and its memory with it.
        unsafe {
            match self.imported {
                Some(_) => library.zeMemCloseIpcHandle(handles.context, self.start as _),
                None => library.zeMemFree(handles.context, self.start as _),
            }
        };
    }
}
