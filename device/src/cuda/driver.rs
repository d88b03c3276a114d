//! Loading the CUDA driver, choosing a context, and naming the call that failed.

use std::ffi::{CStr, c_int, c_uint};
use std::{fmt, ptr};

use cudarc::driver::sys::{
    self, CUcontext, CUdevice, CUdevice_attribute, CUresult, CUstreamCaptureMode,
};
use symheap_core::{Error, Result};

use crate::probe::{Inventory, text};

/// The oldest driver that has every call made here, and that takes the embedded PTX.
const OLDEST_DRIVER: Version = Version(12_000);

/// Makes a driver call, and names it in the error.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::cuda::driver::check(stringify!($name), ::cudarc::driver::sys::$name($($argument),*))
    };
}
pub(super) use call;

/// A driver call that failed.
pub struct Failure {
    call: &'static str,
    pub status: CUresult,
}

pub fn check(call: &'static str, status: CUresult) -> Result<(), Failure> {
    if status == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(Failure { call, status }) }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        // The driver may be newer than the bindings, so it names its own errors.
        let mut name = ptr::null();
        // SAFETY: the driver is loaded, and the pointer is to a local.
        unsafe { sys::cuGetErrorName(self.status, &mut name) };
        // SAFETY: the driver gives a static string, or null.
        let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
        let name = name.unwrap_or(c"an unknown error");
        write!(formatter, "{} failed with {}", self.call, name.to_string_lossy())
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let remedy = match failure.status {
            CUresult::CUDA_ERROR_NO_DEVICE => {
                "run on a machine with a GPU, and check CUDA_VISIBLE_DEVICES"
            }
            CUresult::CUDA_ERROR_STUB_LIBRARY => {
                "take the toolkit's stubs folder off LD_LIBRARY_PATH, and install the NVIDIA driver"
            }
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => "allocate less, or run fewer PEs on each GPU",
            CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED => "reset the GPU only after shmem_finalize",
            _ => "check the GPU with nvidia-smi, and earlier kernels for errors",
        };
        Self::Device(format!("{failure}; {remedy}"))
    }
}

/// A release of CUDA, in the driver's encoding.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Version(pub c_int);

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "CUDA {}.{}", self.0 / 1000, self.0 % 1000 / 10)
    }
}

/// Loads and starts the driver, and returns the newest release that it supports.
fn load() -> Result<Version> {
    // SAFETY: this only tries to load libcuda. Any other call would panic without it.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::Device(format!(
            "cannot load libcuda.so.1, the NVIDIA driver; run on a machine that has a GPU and a \
             driver for {OLDEST_DRIVER} or later"
        )));
    }
    let mut version = Version(0);
    // SAFETY: the driver is loaded, and the pointer is to a local.
    unsafe { call!(cuDriverGetVersion(&mut version.0)) }?;
    if version < OLDEST_DRIVER {
        return Err(Error::Device(format!(
            "the NVIDIA driver supports {version}, but {OLDEST_DRIVER} or later is needed; update \
             the driver"
        )));
    }
    // SAFETY: the driver is loaded.
    unsafe { call!(cuInit(0)) }?;
    Ok(version)
}

/// Whether the calling thread has a context. It does not start the driver, which would fix the
/// choice of visible GPUs.
pub fn has_context() -> bool {
    let mut current = ptr::null_mut();
    // SAFETY: the call is made only if the driver is loaded, and the pointer is to a local.
    let answered =
        unsafe { sys::is_culib_present() && call!(cuCtxGetCurrent(&mut current)).is_ok() };
    answered && !current.is_null()
}

/// The GPUs that this process can see.
pub fn devices() -> Result<Vec<CUdevice>> {
    let mut count = 0;
    // SAFETY: the pointer is to a local.
    unsafe { call!(cuDeviceGetCount(&mut count)) }?;
    let device = |ordinal| {
        let mut device = 0;
        // SAFETY: likewise.
        unsafe { call!(cuDeviceGet(&mut device, ordinal)) }?;
        Ok(device)
    };
    (0..count).map(device).collect()
}

/// The driver's version, and a line for each GPU.
pub fn inventory() -> Result<Inventory> {
    let with = if super::gdrcopy::is_available() { "with" } else { "without" };
    let version = load()?.to_string();
    let describe = |device| {
        let (mut name, mut address, mut bytes) = ([0; 256], [0; 32], 0);
        // SAFETY: the pointers are to locals, of the lengths given.
        unsafe {
            call!(cuDeviceGetName(name.as_mut_ptr(), name.len() as c_int, device))?;
            call!(cuDeviceGetPCIBusId(address.as_mut_ptr(), address.len() as c_int, device))?;
            call!(cuDeviceTotalMem_v2(&mut bytes, device))?;
        }
        Ok(format!("{}, {} MiB, at {}, {with} GDRCopy", text(&name), bytes >> 20, text(&address)))
    };
    Ok(Inventory { version, gpus: devices()?.into_iter().map(describe).collect::<Result<_>>()? })
}

/// The name of a GPU, which unlike its number is the same in every process.
pub fn uuid(device: CUdevice) -> Result<[u8; 16]> {
    let mut uuid = [0u8; 16];
    // SAFETY: a `CUuuid` is 16 bytes.
    unsafe { call!(cuDeviceGetUuid_v2(uuid.as_mut_ptr().cast(), device)) }?;
    Ok(uuid)
}

/// The program's own context.
#[derive(Clone, Copy)]
pub struct Context {
    handle: CUcontext,
    /// Unlike the handle, it differs after a reset of the GPU.
    pub id: u64,
    pub device: CUdevice,
    pub driver: Version,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Context {}
// SAFETY: as for `Send`.
unsafe impl Sync for Context {}

impl Context {
    /// The calling thread's context. With none, PEs take turns over the machine's GPUs, and the
    /// primary context becomes current, as after `cudaSetDevice`.
    pub fn current_or_nth(turn: usize) -> Result<Self> {
        let driver = load()?;
        let (mut handle, mut id, mut device) = (ptr::null_mut(), 0, 0);
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuCtxGetCurrent(&mut handle)) }?;
        if handle.is_null() {
            let devices = devices()?;
            let none = Failure { call: "cuDeviceGet", status: CUresult::CUDA_ERROR_NO_DEVICE };
            let chosen = devices[turn.checked_rem(devices.len()).ok_or(none)?];
            // SAFETY: likewise. It is never released, because the state lives in it.
            unsafe { call!(cuDevicePrimaryCtxRetain(&mut handle, chosen)) }?;
            // SAFETY: the context was just retained.
            unsafe { call!(cuCtxSetCurrent(handle)) }?;
        }
        // SAFETY: the pointers are to locals.
        unsafe { call!(cuCtxGetId(handle, &mut id)).and(call!(cuCtxGetDevice(&mut device))) }?;
        Ok(Self { handle, id, device, driver })
    }

    /// Makes `cudaMemset` and `cudaMemcpy` finish before they return. Otherwise one that comes before
    /// a barrier can overwrite a put that comes after it. The pointer attribute that does the same
    /// is refused on the heap's kind of memory, so a driver for CUDA 12.0 has no way to ask.
    ///
    /// The context is current.
    pub fn request_synchronous_memops(&self) -> Result<()> {
        const CU_CTX_SYNC_MEMOPS: c_uint = 0x80;
        type SetFlags = unsafe extern "C" fn(c_uint) -> CUresult;
        // SAFETY: the driver is loaded, and that is the call's type. The bindings are for 12.0.
        let set_flags = unsafe { sys::culib().get::<SetFlags>(b"cuCtxSetFlags\0") }.ok();
        let Some(set_flags) = set_flags.filter(|_| self.driver >= Version(12_010)) else {
            return Ok(());
        };
        let mut flags = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuCtxGetFlags(&mut flags)) }?;
        // SAFETY: the call takes no pointer. It replaces every flag, so the program's are kept.
        Ok(check("cuCtxSetFlags", unsafe { set_flags(flags | CU_CTX_SYNC_MEMOPS) })?)
    }

    /// Whether the calling thread has chosen no other context.
    pub fn is_current_or_none(&self) -> Result<bool> {
        let mut current = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuCtxGetCurrent(&mut current)) }?;
        Ok(current.is_null() || current == self.handle)
    }

    /// Runs `work` with this context current, on whichever thread calls.
    pub fn enter<T, E: Into<Error>>(&self, work: impl FnOnce() -> Result<T, E>) -> Result<T> {
        // While the program captures a graph, the default mode forbids every thread to query a
        // stream, even one that has nothing to do with the graph.
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the program keeps its context until it has finalized.
        unsafe { call!(cuCtxPushCurrent_v2(self.handle)) }?;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuThreadExchangeStreamCaptureMode(&mut mode)) }?;
        let result = work().map_err(Into::into);
        // SAFETY: likewise.
        let restored = unsafe { call!(cuThreadExchangeStreamCaptureMode(&mut mode)) };
        // SAFETY: this pops what was pushed, and the pointer is to a temporary.
        let popped = unsafe { call!(cuCtxPopCurrent_v2(&mut ptr::null_mut())) };
        let value = result?;
        restored.and(popped)?;
        Ok(value)
    }

    pub fn attribute(&self, attribute: CUdevice_attribute) -> Result<c_int> {
        let mut value = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, self.device)) }?;
        Ok(value)
    }

    pub fn has(&self, attribute: CUdevice_attribute) -> Result<bool> {
        Ok(self.attribute(attribute)? != 0)
    }
}

/// A context of the library's own, beside the program's. Dropping it destroys it.
pub struct SecondContext(pub Context);

impl SecondContext {
    /// It becomes the calling thread's current one.
    pub fn new(first: &Context) -> Result<Self, Failure> {
        let mut handle = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuCtxCreate_v2(&mut handle, 0, first.device)) }?;
        let mut second = Self(Context { handle, ..*first });
        // SAFETY: the context was just made.
        unsafe { call!(cuCtxGetId(handle, &mut second.0.id)) }.map(|()| second)
    }
}

impl Drop for SecondContext {
    fn drop(&mut self) {
        // SAFETY: nothing uses it again.
        unsafe { sys::cuCtxDestroy_v2(self.0.handle) };
    }
}
