//! Tells whether the program also uses MPI, which then shares the launcher's connection with us.
//!
//! Of MPI only `MPI_Initialized` and `MPI_Finalized` are called. Any thread may call them at any
//! time, and they are the same in every MPI's ABI.

use std::ffi::c_int;
use std::mem;

use symheap_base::{Error, Result};

use crate::loader::find;

/// The functions that ask about MPI's state. Each is `None` unless the program has loaded it.
struct Functions {
    initialized: Option<Query>,
    finalized: Option<Query>,
}

type Query = extern "C" fn(flag: &mut c_int) -> c_int;

fn functions() -> Functions {
    let [initialized, finalized] = [c"MPI_Initialized", c"MPI_Finalized"].map(find);
    // SAFETY: each function has its field's type, by the MPI standard.
    #[expect(clippy::missing_transmute_annotations, reason = "the fields give the types")]
    unsafe {
        Functions { initialized: mem::transmute(initialized), finalized: mem::transmute(finalized) }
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
    let Functions { initialized, finalized } = functions();
    ask(initialized) && !ask(finalized)
}

/// Under PMI the process has one connection to the launcher, which cannot be opened again.
pub fn check_connection_is_open() -> Result<()> {
    if has_finalized() {
        return Err(Error::Launch(
            "MPI_Finalize has closed the connection to the launcher; make the first shmem_init \
             before it"
                .into(),
        ));
    }
    Ok(())
}
