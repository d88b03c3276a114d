//! Tells whether the program also uses MPI, which then shares the launcher's connection with us.
//!
//! Of MPI only `MPI_Initialized` and `MPI_Finalized` are called. Any thread may call them at any
//! time, and they are the same in every MPI's ABI.

use std::ffi::{CStr, c_int, c_void};
use std::mem;
use std::ptr::NonNull;

use crate::loader;

/// Also looks into each library that may be an MPI, since Python's modules load theirs outside the
/// global scope.
fn find(symbol: &CStr) -> Option<NonNull<c_void>> {
    loader::symbol(None, symbol).or_else(|| {
        let libraries = loader::libraries();
        let mut likely = libraries.iter().filter(|path| path.to_string_lossy().contains("/libmpi"));
        likely.find_map(|path| loader::symbol(Some(path), symbol))
    })
}

/// The functions that ask about MPI's state. Each is `None` unless the program has loaded it.
struct Functions {
    initialized: Option<Query>,
    finalized: Option<Query>,
    pmi2_initialized: Option<extern "C" fn() -> c_int>,
}

type Query = extern "C" fn(flag: &mut c_int) -> c_int;

fn functions() -> Functions {
    let [initialized, finalized, pmi2_initialized] =
        [c"MPI_Initialized", c"MPI_Finalized", c"PMI2_Initialized"].map(find);
    // SAFETY: each function has its field's type, by the MPI standard or by pmi2.h.
    #[expect(clippy::missing_transmute_annotations, reason = "the fields give the types")]
    unsafe {
        Functions {
            initialized: mem::transmute(initialized),
            finalized: mem::transmute(finalized),
            pmi2_initialized: mem::transmute(pmi2_initialized),
        }
    }
}

fn ask(query: Option<Query>) -> bool {
    let mut flag = 0;
    query.map(|query| query(&mut flag));
    flag != 0
}

/// Whether an MPI is loaded, or this is Python, where the next import may load one.
pub fn is_likely() -> bool {
    [c"MPI_Initialized", c"Py_IsInitialized"].into_iter().any(|symbol| find(symbol).is_some())
}

pub fn has_started() -> bool {
    ask(functions().initialized)
}

pub fn has_finalized() -> bool {
    ask(functions().finalized)
}

pub fn is_running() -> bool {
    let Functions { initialized, finalized, .. } = functions();
    ask(initialized) && !ask(finalized)
}

/// Whether MPI has opened `PMI_FD` in version 2 of the protocol, which then allows no other.
pub fn speaks_pmi2() -> bool {
    functions().pmi2_initialized.is_some_and(|initialized| initialized() != 0)
}
