//! Finds programs: this one and its install tree, and others on `PATH`, as a shell does.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use crate::error::Error;

pub fn own_path() -> Result<PathBuf, Error> {
    std::env::current_exe().map_err(|error| {
        Error::new(format!("cannot find this program's own path: {error}; mount /proc"))
    })
}

/// The install tree whose `bin` holds this program. Fails, calling the program `name`, unless the
/// tree has the file `needed`.
pub fn own_tree(name: &str, needed: &str) -> Result<PathBuf, Error> {
    let tree = own_path()?.ancestors().nth(2).unwrap_or(Path::new("/")).to_owned();
    let needed = tree.join(needed);
    if !needed.exists() {
        return Err(Error::new(format!(
            "{needed:?} is missing; run {name} from an install tree, or through a symbolic link \
             into one"
        )));
    }
    Ok(tree)
}

/// The executables called `name`, in the order of `PATH`. A name with a slash is a path already.
pub fn candidates(name: &OsStr) -> Vec<PathBuf> {
    candidates_in(name, std::env::var_os("PATH").as_deref(), Path::new("."))
}

/// As [`candidates`], for a process with that `PATH` in that folder.
pub fn candidates_in(name: &OsStr, path: Option<&OsStr>, folder: &Path) -> Vec<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return vec![name.into()];
    }
    std::env::split_paths(path.unwrap_or("/usr/local/bin:/usr/bin:/bin".as_ref()))
        .map(|entry| folder.join(entry).join(name))
        .filter(|file| file.is_file() && access(file, AccessFlags::X_OK).is_ok())
        .map(|file| file.components().collect())
        .collect()
}

/// A shell's exit status for a program that failed to start with `error`.
pub fn failure_status(error: &io::Error) -> u8 {
    if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
}
