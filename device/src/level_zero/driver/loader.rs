//! Loads Level Zero once for the process, and turns its results into messages.

use once_cell::sync::OnceCell;
use symheap_level_zero_sys::*;

/// An error is a whole message, which names the call that failed.
pub type Result<T> = std::result::Result<T, String>;

/// The oldest version of the specification that symheap is tested with.
const OLDEST: ze_api_version_t = ZE_API_VERSION_1_4;

/// `ze!(library.zeCall(arguments))` makes the call and checks its result.
macro_rules! ze {
    ($($library:ident).+ ($($argument:expr),* $(,)?)) => {
        $crate::level_zero::driver::loader::check(
            stringify!($($library).+),
            ($($library).+)($($argument),*),
        )
    };
}
pub(super) use ze;

/// `call` is what `ze!` was given, such as `self.library.zeInit`. An error names its last part.
pub fn check(call: &str, result: ze_result_t) -> Result<()> {
    if result == ZE_RESULT_SUCCESS { Ok(()) } else { Err(failure(call, result)) }
}

#[cold]
fn failure(call: &str, result: ze_result_t) -> String {
    let call = call.rsplit('.').next().unwrap_or(call).trim();
    let explanation = match result {
        ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY => {
            "the GPU is out of memory; lower SHMEM_SYMMETRIC_SIZE, or run fewer PEs on it"
        }
        ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY => "the host is out of memory; free some",
        ZE_RESULT_ERROR_DEVICE_LOST | ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET => {
            "the GPU hung or faulted; check the kernels' addresses, and the system's log"
        }
        ZE_RESULT_ERROR_UNINITIALIZED => {
            "no GPU driver is in use; install one, and check the rights to /dev/dri"
        }
        _ => "look it up under ze_result_t, and check the GPU and its driver",
    };
    format!("{call} failed with {result:#x}: {explanation}")
}

pub fn dotted(version: ze_api_version_t) -> String {
    format!("{}.{}", version >> 16, version & 0xffff)
}

/// Fails if `version` is too old. `part` is "loader" or "driver".
pub fn require_version(part: &str, version: ze_api_version_t) -> Result<()> {
    if version >= OLDEST {
        return Ok(());
    }
    let (found, needed) = (dotted(version), dotted(OLDEST));
    Err(format!(
        "the Level Zero {part} has API version {found}, but symheap needs {needed} or later; \
         install a newer one"
    ))
}

pub fn load() -> Result<&'static Library> {
    static LIBRARY: OnceCell<Library> = OnceCell::new();

    let unusable = |cause| {
        let needed = dotted(OLDEST);
        format!(
            "cannot load Level Zero: {cause}; install its loader, of API version {needed} or \
             later (libze1 in Debian)"
        )
    };
    LIBRARY.get_or_try_init(|| {
        // SAFETY: the program's SYCL runtime has run these constructors already.
        let loader = unsafe { Loader::load() }.map_err(unusable)?;
        // The loader lists itself first, and then its layers.
        let (mut count, mut own) = (1, zel_component_version_t::default());
        // SAFETY: `zeInit` may be repeated, and `own` has room for `count` versions.
        unsafe {
            ze!(loader.zeInit(ZE_INIT_FLAG_GPU_ONLY))?;
            ze!(loader.zelLoaderGetVersions(&mut count, &mut own))?;
        }
        require_version("loader", own.spec_version)?;
        loader.into_library().map_err(unusable)
    })
}
