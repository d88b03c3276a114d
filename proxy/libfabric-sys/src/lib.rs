//! The part of libfabric that symheap uses.
//!
//! The published binding crates link at build time or bundle an old release. This one loads the
//! library at run time, so that one build serves a laptop without libfabric and a cluster with
//! its vendor's. libfabric exports few functions; the rest go through each object's tables.

#[allow(non_camel_case_types, non_upper_case_globals, clippy::all, clippy::restriction)]
#[rustfmt::skip]
mod bindings;

use std::ffi::{OsStr, c_char, c_int, c_void};

pub use bindings::*;

/// The name that the dynamic linker looks for. Releases 1.x and 2.x share it.
pub const SONAME: &str = "libfabric.so.1";

/// The level of an endpoint's options, for `fi_setopt`.
pub const FI_OPT_ENDPOINT: c_int = 0;
/// An endpoint's option from release 1.18, which is later than the bindings.
pub const FI_OPT_CUDA_API_PERMITTED: c_int = 10;

/// The `mr_mode` from before release 1.5 that demands nothing. opx still answers with it.
pub const FI_MR_SCALABLE: u32 = 2;

/// The exported functions.
#[derive(Debug)]
pub struct Library {
    pub fi_version: extern "C" fn() -> u32,
    pub fi_getinfo: unsafe extern "C" fn(
        version: u32,
        node: *const c_char,
        service: *const c_char,
        flags: u64,
        hints: *const fi_info,
        info: *mut *mut fi_info,
    ) -> c_int,
    pub fi_dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub fi_freeinfo: unsafe extern "C" fn(*mut fi_info),
    pub fi_fabric:
        unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int,
    pub fi_strerror: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Library {
    /// Loads libfabric for good: providers start threads and hooks that would not survive
    /// unloading. `name` is [`SONAME`], or a path.
    ///
    /// # Safety
    /// Runs the constructors of libfabric and of everything that it links.
    pub unsafe fn load(name: &OsStr) -> Result<Self, libloading::Error> {
        // SAFETY: the caller accepts the constructors.
        let library = Box::leak(Box::new(unsafe { libloading::Library::new(name) }?));
        // SAFETY: each field's type is the prototype of that name in <rdma/fabric.h>.
        unsafe {
            Ok(Self {
                fi_version: *library.get(b"fi_version")?,
                fi_getinfo: *library.get(b"fi_getinfo")?,
                fi_dupinfo: *library.get(b"fi_dupinfo")?,
                fi_freeinfo: *library.get(b"fi_freeinfo")?,
                fi_fabric: *library.get(b"fi_fabric")?,
                fi_strerror: *library.get(b"fi_strerror")?,
            })
        }
    }
}
