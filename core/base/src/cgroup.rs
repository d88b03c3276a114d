//! Finds the folders of this process's control groups, v1 or v2, from which other crates read its
//! limits on memory and CPU time.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Identifies a group among the processes of a machine: the device and the inode of its folder.
pub type Id = (u64, u64);

pub fn id(group: &Path) -> Option<Id> {
    fs::metadata(group).ok().map(|folder| (folder.dev(), folder.ino()))
}

/// The folders of this process's group for `controller`, and of that group's ancestors. `root` is
/// `/`, except in tests.
pub fn folders(root: &Path, controller: &str) -> Vec<PathBuf> {
    let read = |file| fs::read_to_string(root.join("proc/self").join(file)).unwrap_or_default();
    let (groups, mounts) = (read("cgroup"), read("mountinfo"));
    let mut folders = Vec::new();
    for (mount, group) in mounts.lines().filter_map(|line| group_under(line, &groups, controller)) {
        let top = root.join(mount.trim_start_matches('/'));
        folders.extend(group.ancestors().map(|group| top.join(group)));
    }
    folders
}

/// Reads one line of mountinfo. If that mount can hold the controller, returns its mount point and
/// the path from there to this process's group.
fn group_under<'a>(mount: &'a str, groups: &str, controller: &str) -> Option<(&'a str, PathBuf)> {
    let has_it = |list: &str| list.split(',').any(|name| name == controller);
    let (place, kind) = mount.split_once(" - ")?;
    let is_v2 = match Vec::from_iter(kind.split(' '))[..] {
        ["cgroup2", ..] => true,
        ["cgroup", _, options] if has_it(options) => false,
        _ => return None,
    };
    let group = groups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        (if is_v2 { controllers.is_empty() } else { has_it(controllers) }).then_some(path)
    })?;
    // A container may have only its own part of the tree mounted.
    let [_, _, _, subtree, point, ..] = Vec::from_iter(place.split(' '))[..] else { return None };
    Some((point, Path::new(group).strip_prefix(subtree).ok()?.into()))
}
