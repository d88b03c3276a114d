//! The part of Level Zero that symheap uses.
//!
//! No published crate has its IPC calls under a permissive licence. This one loads the loader at
//! run time, so that one build serves machines with and without it.

#[allow(non_camel_case_types, non_snake_case, unsafe_op_in_unsafe_fn)]
#[allow(clippy::all, clippy::restriction)]
#[rustfmt::skip]
mod bindings;

pub use bindings::*;

/// The name that the dynamic linker looks for.
pub const SONAME: &str = "libze_loader.so.1";

/// The loader, with only the calls that tell whether it is new enough to have the others.
#[allow(non_snake_case)]
pub struct Loader {
    library: libloading::Library,
    pub zeInit: unsafe extern "C" fn(ze_init_flags_t) -> ze_result_t,
    pub zelLoaderGetVersions:
        unsafe extern "C" fn(*mut usize, *mut zel_component_version_t) -> ze_result_t,
}

impl Loader {
    /// # Safety
    /// Runs the loader's constructors.
    pub unsafe fn load() -> Result<Self, libloading::Error> {
        // SAFETY: the caller accepts the constructors, and each field's type is the prototype of
        // that name in the headers of `wrapper.h`.
        unsafe {
            let library = libloading::Library::new(SONAME)?;
            Ok(Self {
                zeInit: *library.get(b"zeInit")?,
                zelLoaderGetVersions: *library.get(b"zelLoaderGetVersions")?,
                library,
            })
        }
    }

    /// Finds the other calls.
    pub fn into_library(self) -> Result<Library, libloading::Error> {
        // SAFETY: the prototypes were generated from this library's headers.
        unsafe { Library::from_library(self.library) }
    }
}
