//! `symheap-generate DIR` writes `DIR/include/shmem.h`, `DIR/include/pshmem.h`, `DIR/api.c`, and
//! the vendors' headers in `DIR/include/symheap/compat/`.

mod compat;
mod emit;
mod family;
mod table;
mod types;

use std::path::PathBuf;
use std::{env, fs, io};

/// The constants that also have a deprecated spelling, with a leading underscore.
const OLD_CONSTANTS: &str = "SYNC_VALUE BCAST_SYNC_SIZE REDUCE_SYNC_SIZE BARRIER_SYNC_SIZE COLLECT_SYNC_SIZE \
    REDUCE_MIN_WRKDATA_SIZE MAJOR_VERSION MINOR_VERSION MAX_NAME_LEN VENDOR_STRING \
    CMP_EQ CMP_NE CMP_GT CMP_GE CMP_LT CMP_LE";

fn main() -> io::Result<()> {
    let folder = env::args_os()
        .nth(1)
        .map(PathBuf::from)
        .ok_or_else(|| io::Error::other("usage: symheap-generate DIR"))?;
    let families: Vec<_> = table::families().collect();
    let functions: Vec<_> = families.iter().flat_map(family::Family::functions).collect();
    let taken = functions
        .iter()
        .map(|function| (function.name.clone(), function.parameters.clone()))
        .collect();
    let prototypes = |prefix| {
        String::from_iter(functions.iter().map(|function| emit::prototype(function, prefix)))
    };
    let old_constants =
        OLD_CONSTANTS.split(' ').map(|name| format!("#define _SHMEM_{name} SHMEM_{name}\n"));

    let shmem = include_str!("../templates/shmem.h")
        .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
        .replace("@OLD_CONSTANTS@", &String::from_iter(old_constants))
        .replace("@PROTOTYPES@", &prototypes(""))
        .replace(
            "@OVERLOADS@",
            &String::from_iter(families.iter().map(|family| emit::overloads(family, &taken))),
        )
        .replace("@GENERICS@", &String::from_iter(families.iter().map(emit::generic)));
    let pshmem = include_str!("../templates/pshmem.h").replace("@PROTOTYPES@", &prototypes("p"));
    let api = include_str!("../templates/api.c")
        .replace("@DEFINITIONS@", &String::from_iter(functions.iter().map(emit::definition)));

    let vendors = folder.join("include/symheap/compat");
    fs::create_dir_all(&vendors)?;
    compat::headers().try_for_each(|(name, text)| fs::write(vendors.join(name), text))?;
    fs::write(folder.join("include/shmem.h"), shmem)?;
    fs::write(folder.join("include/pshmem.h"), pshmem)?;
    fs::write(folder.join("api.c"), api)
}
