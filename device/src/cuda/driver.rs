//! The few calls that we make to the CUDA driver, which is loaded at run time.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr;

use cudarc::driver::sys::{self, CUcontext, CUdevice_attribute, CUdeviceptr, CUresult, CUstream};
use symheap::raw::Error;

/// Makes a driver call, and names it in the error.
macro_rules! call {
    ($name:ident($($argument:expr),*)) => {
        check(stringify!($name), sys::$name($($argument),*))
    };
}

fn check(call: &str, status: CUresult) -> Result<(), Error> {
    let remedy = match status {
        CUresult::CUDA_SUCCESS => return Ok(()),
        CUresult::CUDA_ERROR_NO_DEVICE => {
            "run on a machine with a GPU, and check CUDA_VISIBLE_DEVICES"
        }
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => "allocate less, since the heap is pinned for the GPU",
        _ => "check the GPU with nvidia-smi, and earlier kernels for errors",
    };
    Err(Error::Device(format!("{call} failed with {status:?}; {remedy}")))
}

/// The program's own context.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Context(CUcontext);

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Context {}
// SAFETY: as for `Send`.
unsafe impl Sync for Context {}

impl Context {
    /// The calling thread's context.
    pub fn current() -> Result<Self, Error> {
        // SAFETY: this only tries to load libcuda. Any other call would panic without it.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::Device(
                "cannot load libcuda, the NVIDIA driver; install it, or build the kernels for \
                 another platform"
                    .into(),
            ));
        }
        let mut context = ptr::null_mut();
        // SAFETY: the driver is loaded, and the pointer is to a local.
        unsafe { call!(cuInit(0)).and_then(|()| call!(cuCtxGetCurrent(&mut context))) }?;
        if context.is_null() {
            return Err(Error::Device(
                "the CUDA runtime made no context; check what cudaSetDevice returns, and that the \
                 driver is as new as the toolkit"
                    .into(),
            ));
        }
        Ok(Self(context))
    }

    /// Runs `work` with this context current, on whichever thread calls.
    pub fn enter<T>(self, work: impl FnOnce(&Current) -> Result<T, Error>) -> Result<T, Error> {
        // SAFETY: the program keeps its context until it has finalized.
        unsafe { call!(cuCtxPushCurrent_v2(self.0)) }?;
        let result = work(&Current(()));
        // SAFETY: this pops what was pushed, and the pointer is to a temporary.
        unsafe { call!(cuCtxPopCurrent_v2(&mut ptr::null_mut())) }?;
        result
    }
}

/// A stream that neither waits for the program's streams nor delays them.
#[derive(Clone, Copy)]
pub struct Stream(CUstream);

// SAFETY: as for `Context`.
unsafe impl Send for Stream {}
// SAFETY: as for `Context`.
unsafe impl Sync for Stream {}

/// Proof that a context is current.
pub struct Current(());

impl Current {
    pub fn has(&self, attribute: CUdevice_attribute) -> Result<bool, Error> {
        let (mut device, mut value) = (0, 0);
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuCtxGetDevice(&mut device)) }?;
        // SAFETY: likewise.
        unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device)) }?;
        Ok(value != 0)
    }

    pub fn stream(&self) -> Result<Stream, Error> {
        let mut stream = ptr::null_mut();
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuStreamCreate(&mut stream, flags)) }?;
        Ok(Stream(stream))
    }

    /// # Safety
    /// The stream is not used again.
    pub unsafe fn destroy(&self, stream: Stream) -> Result<(), Error> {
        // SAFETY: by the contract.
        unsafe { call!(cuStreamDestroy_v2(stream.0)) }
    }

    /// Device memory, which is zero for all that follows in the stream.
    pub fn allocate(&self, stream: Stream, bytes: usize) -> Result<CUdeviceptr, Error> {
        let mut start = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuMemAlloc_v2(&mut start, bytes)) }?;
        // SAFETY: the range was just allocated.
        unsafe { call!(cuMemsetD8Async(start, 0, bytes, stream.0)) }?;
        Ok(start)
    }

    /// # Safety
    /// `start` came from `allocate`, and no kernel uses it again.
    pub unsafe fn free(&self, start: CUdeviceptr) -> Result<(), Error> {
        // SAFETY: by the contract.
        unsafe { call!(cuMemFree_v2(start)) }
    }

    /// Copies to the device, and waits for this stream only.
    ///
    /// # Safety
    /// `to` has room for `from`.
    pub unsafe fn write<T: ?Sized>(
        &self,
        stream: Stream,
        to: CUdeviceptr,
        from: &T,
    ) -> Result<(), Error> {
        let source = ptr::from_ref(from).cast();
        // SAFETY: by the contract, and the source outlives the wait.
        unsafe { call!(cuMemcpyHtoDAsync_v2(to, source, size_of_val(from), stream.0)) }?;
        self.wait(stream)
    }

    /// Copies a word from the device, and waits for this stream only.
    pub fn read(&self, stream: Stream, from: CUdeviceptr) -> Result<u64, Error> {
        let mut word = 0u64;
        // SAFETY: the word outlives the wait, and the driver checks the device's address.
        unsafe { call!(cuMemcpyDtoHAsync_v2((&raw mut word).cast(), from, 8, stream.0)) }?;
        self.wait(stream).map(|()| word)
    }

    fn wait(&self, stream: Stream) -> Result<(), Error> {
        // SAFETY: a stream is live until `destroy`.
        unsafe { call!(cuStreamSynchronize(stream.0)) }
    }

    /// Waits for all of the program's work on the GPU.
    pub fn wait_for_all(&self) -> Result<(), Error> {
        // SAFETY: a context is current.
        unsafe { call!(cuCtxSynchronize()) }
    }

    /// Pins host pages and maps them for the GPU.
    ///
    /// # Safety
    /// The pages stay mapped while kernels use them, and none is registered already.
    pub unsafe fn register(&self, pages: Range<usize>) -> Result<(), Error> {
        let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: by the contract.
        unsafe { call!(cuMemHostRegister_v2(pages.start as *mut c_void, pages.len(), flags)) }
    }

    /// # Safety
    /// `start` begins a registered range, which no kernel uses again.
    pub unsafe fn unregister(&self, start: usize) -> Result<(), Error> {
        // SAFETY: by the contract.
        unsafe { call!(cuMemHostUnregister(start as *mut c_void)) }
    }
}
