//! CUDA contexts: finding the program's, making a second one, and the calls that act on a whole
//! one.

use std::ffi::c_uint;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::result;
use cudarc::driver::sys::CUflushGPUDirectRDMAWritesScope::CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES as TO_ALL_DEVICES;
use cudarc::driver::sys::CUflushGPUDirectRDMAWritesTarget::CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX as CURRENT_CONTEXT;
use cudarc::driver::sys::CUpointer_attribute::{
    CU_POINTER_ATTRIBUTE_CONTEXT, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
    CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
};
use cudarc::driver::sys::{
    self, CUcontext, CUmemorytype, CUresult, CUstream, CUstreamCaptureMode, CUstreamCaptureStatus,
};
use symheap_base::{Error, Result};

use super::device::{Device, Version, is_installed, load};
use super::error::{Failure, call, named};

fn current() -> Result<Option<CUcontext>, Failure> {
    named("cuCtxGetCurrent", result::ctx::get_current())
}

/// Whether the calling thread has a context. It does not start the driver, which would fix the
/// choice of visible GPUs.
pub fn has_context() -> bool {
    is_installed() && matches!(current(), Ok(Some(_)))
}

struct Handle {
    raw: CUcontext,
    /// Whether the library made the context. The program keeps its own until it has finalized.
    is_owned: bool,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Handle {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handle {}

impl Handle {
    fn id(&self) -> Result<u64, Failure> {
        let mut id = 0;
        // SAFETY: the context is live, and the pointer is to a local.
        unsafe { call!(cuCtxGetId(self.raw, &mut id)) }.map(|()| id)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.is_owned {
            // SAFETY: whatever was made in the context holds a `Context`, so all of it has gone.
            unsafe { sys::cuCtxDestroy_v2(self.raw) };
        }
    }
}

/// The program's context, or a second one, which is destroyed with its last clone.
#[derive(Clone)]
pub struct Context {
    handle: Arc<Handle>,
    /// Unlike the handle, it differs after a reset of the GPU.
    pub id: u64,
    pub device: Device,
    pub driver: Version,
}

/// The GPU and the context that some device memory belongs to.
pub struct Owner {
    pub device: Device,
    context: CUcontext,
}

fn enter_primary(device: Device) -> Result<CUcontext, Failure> {
    let mut raw = ptr::null_mut();
    // SAFETY: the pointer is to a local. The context is never released, as the state is in it.
    unsafe {
        call!(cuDevicePrimaryCtxRetain(&mut raw, device.0))?;
        call!(cuCtxSetCurrent(raw))?;
    }
    Ok(raw)
}

/// Does what `cudaSetDevice` does.
pub fn choose_gpu(number: i32) -> Result<()> {
    load()?;
    let devices = Device::all()?;
    let chosen = usize::try_from(number).ok().and_then(|index| devices.get(index));
    let unknown = || {
        let count = devices.len();
        Error::Device(format!("there is no GPU {number} among this PE's {count}; count from 0"))
    };
    enter_primary(*chosen.ok_or_else(unknown)?)?;
    Ok(())
}

impl Context {
    /// The calling thread's context. If it has none, the primary context of GPU `index`, modulo
    /// their count, becomes current, as after `cudaSetDevice`.
    pub fn current_or_nth(index: usize) -> Result<Self> {
        let driver = load()?;
        let raw = match current()? {
            Some(raw) => raw,
            None => {
                let devices = Device::all()?;
                let none = Failure { call: "cuDeviceGet", status: CUresult::CUDA_ERROR_NO_DEVICE };
                enter_primary(devices[index.checked_rem(devices.len()).ok_or(none)?])?
            }
        };
        let (handle, mut device) = (Arc::new(Handle { raw, is_owned: false }), Device(0));
        let id = handle.id()?;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuCtxGetDevice(&mut device.0)) }?;
        Ok(Self { handle, id, device, driver })
    }

    /// Makes another context on the same GPU. It becomes the calling thread's current one.
    pub fn create_second(&self) -> Result<Self, Failure> {
        let mut raw = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuCtxCreate_v2(&mut raw, 0, self.device.0)) }?;
        let handle = Arc::new(Handle { raw, is_owned: true });
        Ok(Self { id: handle.id()?, handle, ..*self })
    }

    /// Whether the calling thread has chosen no other context.
    pub fn is_current_or_none(&self) -> Result<bool> {
        Ok(current()?.is_none_or(|current| current == self.handle.raw))
    }

    /// Runs `work` with this context current, on whichever thread calls.
    pub fn enter<T, E: Into<Error>>(&self, work: impl FnOnce() -> Result<T, E>) -> Result<T> {
        // While the program captures a graph, the default mode forbids every thread to query a
        // stream, even one that has nothing to do with the graph.
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the context is live, and the pointer is to a local.
        unsafe {
            call!(cuCtxPushCurrent_v2(self.handle.raw))?;
            call!(cuThreadExchangeStreamCaptureMode(&mut mode))?;
        }
        let result = work().map_err(Into::into);
        // SAFETY: these undo the two calls above, and the pointers are to locals.
        let restored = unsafe {
            call!(cuThreadExchangeStreamCaptureMode(&mut mode))
                .and(call!(cuCtxPopCurrent_v2(&mut ptr::null_mut())))
        };
        let value = result?;
        restored?;
        Ok(value)
    }

    /// Makes `cudaMemset` and `cudaMemcpy` finish before they return. Otherwise one that comes
    /// before a barrier can overwrite a put that comes after it. The pointer attribute that does
    /// the same is refused on the heap's kind of memory, so a driver for CUDA 12.0 has no way to
    /// ask.
    ///
    /// The context must be current.
    pub fn request_synchronous_memops(&self) -> Result<()> {
        const CU_CTX_SYNC_MEMOPS: c_uint = 0x80;
        type SetFlags = extern "C" fn(c_uint) -> CUresult;
        // SAFETY: that is the call's type, and it checks its flags. The bindings are for 12.0.
        let set_flags = unsafe { sys::culib().get::<SetFlags>(b"cuCtxSetFlags\0") }.ok();
        let Some(set_flags) = set_flags.filter(|_| self.driver >= Version(12_010)) else {
            return Ok(());
        };
        let mut flags = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuCtxGetFlags(&mut flags)) }?;
        // The call replaces every flag, so the program's are passed again.
        Ok(named("cuCtxSetFlags", set_flags(flags | CU_CTX_SYNC_MEMOPS).result())?)
    }

    /// Waits for every stream, with its graphs and host functions. The context must be current.
    pub fn synchronize(&self) -> Result<(), Failure> {
        named("cuCtxSynchronize", result::ctx::synchronize())
    }

    /// Fails, harmlessly, while a blocking stream captures a graph. The context must be current.
    pub fn require_no_capture(&self) -> Result<(), Failure> {
        const CU_STREAM_LEGACY: CUstream = 1 as CUstream;
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: every context has that stream, and the pointer is to a local.
        unsafe { call!(cuStreamIsCapturing(CU_STREAM_LEGACY, &mut status)) }
    }

    /// Makes what a network card has written to the GPU's memory visible to running kernels.
    pub fn flush_network_writes(&self) -> Result<()> {
        // SAFETY: the call takes no pointer.
        self.enter(|| unsafe { call!(cuFlushGPUDirectRDMAWrites(CURRENT_CONTEXT, TO_ALL_DEVICES)) })
    }

    /// Returns `None` for host memory, and also for managed memory, which the CPU touches faster
    /// than it could stage it.
    pub fn owner_of(&self, address: usize) -> Option<Owner> {
        let (mut kind, mut is_managed) = (0u32, 0u32);
        let mut owner = Owner { device: Device(0), context: ptr::null_mut() };
        let mut asked = [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_IS_MANAGED,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            CU_POINTER_ATTRIBUTE_CONTEXT,
        ];
        let mut answers = [
            (&raw mut kind).cast(),
            (&raw mut is_managed).cast(),
            (&raw mut owner.device.0).cast(),
            (&raw mut owner.context).cast(),
        ];
        // SAFETY: each answer has room. For memory that it does not know the driver leaves zeros.
        unsafe {
            sys::cuPointerGetAttributes(4, asked.as_mut_ptr(), answers.as_mut_ptr(), address as u64)
        };
        (kind == CUmemorytype::CU_MEMORYTYPE_DEVICE as u32 && is_managed == 0).then_some(owner)
    }

    /// Lets this context's kernels reach another GPU's memory. The context must be current.
    pub fn enable_peer_access(&self, owner: &Owner) -> Result<(), Failure> {
        // SAFETY: the driver gave the handle, and checks it.
        match unsafe { call!(cuCtxEnablePeerAccess(owner.context, 0)) } {
            Err(Failure { status: CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, .. }) => Ok(()),
            other => other,
        }
    }
}
