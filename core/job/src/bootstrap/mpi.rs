//! Whether the program also uses MPI, which then shares the launcher with us.
//!
//! Only `MPI_Initialized` and `MPI_Finalized` are called. Any thread may call them at any time,
//! and they are the same in every MPI's ABI.

use std::ffi::{CStr, CString, c_int, c_void};
use std::mem;

/// The names of the loaded libraries that may be MPI's or its PMI client's.
fn libraries() -> Vec<CString> {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, out: *mut c_void) -> c_int {
        // SAFETY: the loader describes an object, and `libraries` passed the list.
        let (name, names) =
            unsafe { (CStr::from_ptr((*info).dlpi_name), &mut *out.cast::<Vec<CString>>()) };
        if name.to_string_lossy().contains("/libmpi") {
            names.push(name.into());
        }
        0
    }
    let mut names = Vec::new();
    // SAFETY: `note` treats the pointer as the list that it is.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut names).cast()) };
    names
}

/// Also looks where Python's modules put an MPI: outside the global scope.
fn find(symbol: &CStr) -> Option<*mut c_void> {
    let loaded = libraries().into_iter().map(|name| {
        // SAFETY: this loads nothing. The handle is kept, so the library stays.
        unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }
    });
    let scopes = [libc::RTLD_DEFAULT].into_iter().chain(loaded);
    // SAFETY: each is a scope, and the name is a C string.
    scopes.map(|scope| unsafe { libc::dlsym(scope, symbol.as_ptr()) }).find(|at| !at.is_null())
}

fn ask(question: &CStr) -> bool {
    let mut answer = 0;
    if let Some(function) = find(question) {
        // SAFETY: both questions have this type.
        let function: extern "C" fn(&mut c_int) -> c_int = unsafe { mem::transmute(function) };
        function(&mut answer);
    }
    answer != 0
}

/// Whether an MPI is loaded, or this is Python, where the next import may load one.
pub fn is_likely() -> bool {
    [c"MPI_Initialized", c"Py_IsInitialized"].into_iter().any(|symbol| find(symbol).is_some())
}

pub fn has_started() -> bool {
    ask(c"MPI_Initialized")
}

pub fn has_finalized() -> bool {
    ask(c"MPI_Finalized")
}

pub fn is_running() -> bool {
    has_started() && !has_finalized()
}

/// Whether MPI has opened `PMI_FD` in version 2 of the protocol, which then allows no other.
pub fn speaks_pmi2() -> bool {
    find(c"PMI2_Initialized").is_some_and(|function| {
        // SAFETY: that is its type.
        unsafe { mem::transmute::<*mut c_void, extern "C" fn() -> c_int>(function)() != 0 }
    })
}
