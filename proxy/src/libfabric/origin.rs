//! Where the process's libfabric comes from: the site, or symheap's own tree. Only the wheel's tree
//! has one, which `python/backend/` puts there.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use symheap_libfabric_sys::{Library, SONAME};

/// The bundled library's folder in the tree. No rpath names it, so it never shadows the site's.
const BUNDLED: &str = "lib/symheap/libfabric";

#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub path: PathBuf,
    /// Whether it came with symheap.
    pub is_bundled: bool,
    /// The loader's error, if the site has a libfabric that did not load.
    pub site_error: Option<String>,
}

impl Origin {
    /// `instead` is the error with which the search for the site's library failed.
    pub(super) fn of(library: &Library, instead: Option<String>) -> Self {
        let path = file_at(library.fi_version as usize).unwrap_or_default();
        // An error about a file that was found starts with its path, or with what it needs.
        let site_error = instead.filter(|error| !error.starts_with(SONAME));
        Self { is_bundled: bundled().as_ref() == Some(&path), path, site_error }
    }
}

/// The real path of the file that is mapped at an address. `dladdr` would give the name that was
/// typed, which may be relative to an earlier working folder.
fn file_at(address: usize) -> Option<PathBuf> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    maps.split(|byte| *byte == b'\n').find_map(|line| {
        let (fields, path) = line.split_at(line.iter().position(|byte| *byte == b'/')?);
        let mut bounds = str::from_utf8(fields).ok()?.split(['-', ' ']);
        let mut bound = || usize::from_str_radix(bounds.next()?, 16).ok();
        (bound()?..bound()?).contains(&address).then(|| OsStr::from_bytes(path).into())
    })
}

/// The real path of the libfabric in the tree whose `lib` or `bin` holds this code.
pub(super) fn bundled() -> Option<PathBuf> {
    let own = file_at(bundled as fn() -> _ as usize)?;
    own.ancestors().nth(2)?.join(BUNDLED).join(SONAME).canonicalize().ok()
}
