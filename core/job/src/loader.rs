//! Finds symbols in what the program has loaded already: its MPI, PMI or C++ library. It loads
//! nothing, so the library depends on none of them.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::NonNull;

/// The paths of the shared objects that are loaded.
fn libraries() -> Vec<CString> {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, out: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and the list that `libraries` gave it.
        let (name, names) =
            unsafe { (CStr::from_ptr((*info).dlpi_name), &mut *out.cast::<Vec<CString>>()) };
        names.push(name.into());
        0
    }
    let mut names = Vec::<CString>::new();
    // SAFETY: `note` treats the pointer as the list that it is.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut names).cast()) };
    names
}

/// A symbol's address in one loaded library, which then stays loaded, or else in the default scope.
pub fn symbol(library: Option<&CStr>, name: &CStr) -> Option<NonNull<c_void>> {
    let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
    // SAFETY: both names are C strings, and `RTLD_NOLOAD` runs no code. If the library has gone,
    // the handle is null, which is `RTLD_DEFAULT`.
    NonNull::new(unsafe {
        let scope = library.map_or(libc::RTLD_DEFAULT, |path| libc::dlopen(path.as_ptr(), flags));
        libc::dlsym(scope, name.as_ptr())
    })
}

/// Whether a loaded library has `name` in its path.
pub fn has(name: &str) -> bool {
    libraries().iter().any(|path| path.to_string_lossy().contains(name))
}

/// A symbol of MPI or PMI. This also looks into each library that may be one of those, since
/// Python's modules load theirs outside the global scope.
pub fn find(name: &CStr) -> Option<NonNull<c_void>> {
    symbol(None, name).or_else(|| {
        let is_likely = |path: &CString| {
            ["/libmpi", "/libpmi2.so"].iter().any(|name| path.to_string_lossy().contains(name))
        };
        libraries().into_iter().filter(is_likely).find_map(|path| symbol(Some(&path), name))
    })
}
