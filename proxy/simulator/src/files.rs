//! Temporary file trees, which other crates' tests use in place of `/sys` and `/proc`.

use std::fs;

/// A temporary folder that holds these files, each given as its path and its text.
pub fn file_tree(files: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let file = root.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
    root
}
