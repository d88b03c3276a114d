//! Turns the driver's status codes into errors that name the call and a remedy.

use std::fmt;

use cudarc::driver::DriverError;
use cudarc::driver::sys::CUresult;
use symheap_base::Error;

/// Makes one of the driver's raw calls, and names it in the error.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::cuda::driver::error::named(
            stringify!($name),
            ::cudarc::driver::sys::$name($($argument),*).result(),
        )
    };
}
pub(super) use call;

/// A driver call that failed.
pub struct Failure {
    pub call: &'static str,
    pub status: CUresult,
}

/// Names the call in the error of one of cudarc's wrappers.
pub fn named<T>(call: &'static str, result: Result<T, DriverError>) -> Result<T, Failure> {
    result.map_err(|DriverError(status)| Failure { call, status })
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        // The driver may be newer than the bindings, so it names its own errors.
        let error = DriverError(self.status);
        let name = error.error_name().unwrap_or(c"an unknown error");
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
