//! Modules of GPU code: compiling PTX, finding a module's kernels and variables, and launching.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::CUjit_option::{
    CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
};
use cudarc::driver::sys::{CUfunction, CUstream};

use super::error::{Failure, call};
use super::resources::{Resource, Resources};
use crate::region::Region;

/// A `CUmodule` or a `CUlibrary`. Its methods need its context to be current.
#[derive(Clone)]
pub struct Module {
    raw: *mut c_void,
    is_library: bool,
    /// `None` if the program has loaded it.
    _owner: Option<Arc<Resources>>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Module {}
// SAFETY: as for `Send`.
unsafe impl Sync for Module {}

impl Module {
    /// Wraps a module that the program has loaded.
    ///
    /// # Safety
    /// `raw` is a `CUlibrary` if `is_library`, and otherwise a `CUmodule` of the attached context.
    /// It stays loaded while this lives.
    pub unsafe fn from_raw(raw: *mut c_void, is_library: bool) -> Self {
        Self { raw, is_library, _owner: None }
    }

    /// Has the driver compile and load PTX. A failure comes with the compiler's log.
    pub(crate) fn compile(owner: &Arc<Resources>, ptx: &CStr) -> Result<Self, (Failure, String)> {
        let (mut raw, mut log) = (ptr::null_mut(), [0u8; 512]);
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), (log.len() - 1) as *mut c_void];
        let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
        // SAFETY: the pointers are to locals, and the log's size is passed in place of a pointer.
        let loaded =
            unsafe { call!(cuModuleLoadDataEx(&mut raw, ptx.as_ptr().cast(), 2, options, values)) };
        loaded.map_err(|failure| {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            (failure, log.trim().into())
        })?;
        owner.hold(Resource::Module(raw));
        Ok(Self { raw: raw.cast(), is_library: false, _owner: Some(owner.clone()) })
    }

    /// Finds a kernel. Under lazy loading this is what loads it, which may wait for running
    /// kernels.
    pub(crate) fn function(&self, name: &CStr) -> Result<Function, Failure> {
        assert!(!self.is_library, "a library's kernels are the program's to find");
        let mut raw = ptr::null_mut();
        // SAFETY: the module is loaded, and the pointer is to a local.
        unsafe { call!(cuModuleGetFunction(&mut raw, self.raw.cast(), name.as_ptr())) }?;
        Ok(Function { raw, _module: self.clone() })
    }

    /// Finds a variable.
    pub(crate) fn global(&self, name: &CStr) -> Result<Global, Failure> {
        let (mut address, mut bytes, name) = (0, 0, name.as_ptr());
        // SAFETY: the handle is live and of that kind, and the pointers are to locals.
        unsafe {
            match self.is_library {
                true => call!(cuLibraryGetGlobal(&mut address, &mut bytes, self.raw.cast(), name)),
                false => {
                    call!(cuModuleGetGlobal_v2(&mut address, &mut bytes, self.raw.cast(), name))
                }
            }
        }?;
        Ok(Global { address: address as usize, bytes, _module: self.clone() })
    }
}

/// A module's variable, in the GPU's memory.
pub struct Global {
    address: usize,
    bytes: usize,
    _module: Module,
}

impl Global {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn region(&self) -> Region<'_> {
        // SAFETY: the module keeps the variable, and only the CUDA back end sees a `Global`.
        unsafe { Region::new(self.address, self.bytes) }
    }
}

/// A module's kernel.
pub struct Function {
    raw: CUfunction,
    _module: Module,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Function {}
// SAFETY: as for `Send`.
unsafe impl Sync for Function {}

impl Function {
    /// Queues the kernel, and makes no other call, so a graph can capture it.
    ///
    /// # Safety
    /// The kernel has one parameter, and `argument` is a valid value of it, whose addresses stay
    /// valid until the kernel ends. `stream` is a live stream of the current context.
    pub unsafe fn launch(
        &self,
        argument: &[u8],
        (blocks, threads): (u32, u32),
        stream: CUstream,
    ) -> Result<(), Failure> {
        let mut parameter = argument.as_ptr() as *mut c_void;
        let (list, extra) = (&raw mut parameter, ptr::null_mut());
        // SAFETY: the caller vouches for the argument, which the driver copies before it returns.
        unsafe {
            call!(cuLaunchKernel(self.raw, blocks, 1, 1, threads, 1, 1, 0, stream, list, extra))
        }
    }
}
