//! Generates the C API's headers, and the C functions that call the entry points of `symheap-ffi`.
//!
//! `table` has a row for each `family` of routines, and `types` a row for each element type. `emit`
//! turns them into text, which goes into the files of `templates/`. `compat` does the same for the
//! headers of NVSHMEM and Intel SHMEM. `sandia` has Sandia OpenSHMEM's extensions, and `observed`
//! adds what a profile needs.

mod compat;
mod emit;
pub mod family;
pub mod fortran;
mod observed;
pub mod sandia;
pub mod table;
pub mod types;

use std::path::Path;
use std::{fs, io};

pub use compat::nvshmem_routines;

/// The constants that also have a deprecated spelling, with a leading underscore.
const OLD_CONSTANTS: &str = "SYNC_VALUE BCAST_SYNC_SIZE REDUCE_SYNC_SIZE BARRIER_SYNC_SIZE COLLECT_SYNC_SIZE \
    ALLTOALL_SYNC_SIZE ALLTOALLS_SYNC_SIZE REDUCE_MIN_WRKDATA_SIZE MAJOR_VERSION MINOR_VERSION \
    MAX_NAME_LEN VENDOR_STRING CMP_EQ CMP_NE CMP_GT CMP_GE CMP_LT CMP_LE";

/// Writes `include/shmem.h`, `include/pshmem.h`, other libraries' names in `include/symheap/`,
/// and `api.c`, which defines the functions whose names are `wanted`.
pub fn write(folder: &Path, wanted: impl Fn(&str) -> bool) -> io::Result<()> {
    let families: Vec<_> = table::families().collect();
    let functions: Vec<_> = families.iter().flat_map(family::Family::functions).collect();
    let (yielding, standard): (Vec<_>, Vec<_>) = functions.iter().partition(|each| each.yields);
    let taken = standard
        .iter()
        .map(|function| (function.name.clone(), function.parameters.clone()))
        .collect();
    let prototypes = String::from_iter(standard.iter().map(|each| emit::prototype(each, "")));
    let profiled = String::from_iter(functions.iter().map(|each| emit::prototype(each, "p")));
    let old_constants =
        OLD_CONSTANTS.split(' ').map(|name| format!("#define _SHMEM_{name} SHMEM_{name}\n"));

    let shmem = include_str!("../templates/shmem.h")
        .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
        .replace("@OLD_CONSTANTS@", &String::from_iter(old_constants))
        .replace("@PROTOTYPES@", &prototypes)
        .replace("@OLD@", &String::from_iter(yielding.into_iter().map(emit::yielding_prototype)))
        .replace(
            "@OVERLOADS@",
            &String::from_iter(families.iter().map(|family| emit::overloads(family, &taken))),
        )
        .replace("@GENERICS@", &String::from_iter(families.iter().map(emit::generic)));
    let pshmem = include_str!("../templates/pshmem.h").replace("@PROTOTYPES@", &profiled);
    let defined = functions.iter().filter(|function| wanted(&function.name));
    let definitions = String::from_iter(defined.map(emit::definition))
        + &sandia::definitions(&wanted)
        + &compat::named::definitions(&wanted);
    let api = include_str!("../templates/api.c")
        .replace("@OBSERVED@", &observed::definitions())
        .replace("@DEFINITIONS@", &definitions);

    let vendors = folder.join("include/symheap/compat");
    for (name, text) in compat::headers() {
        let file = vendors.join(name);
        fs::create_dir_all(file.parent().expect("a folder"))?;
        fs::write(file, text)?;
    }
    fs::write(folder.join("include/symheap/sandia.h"), sandia::header())?;
    fs::write(folder.join("include/shmem.h"), shmem)?;
    fs::write(folder.join("include/pshmem.h"), pshmem)?;
    fs::write(folder.join("api.c"), api)
}
