//! Finds buffers that are registered with io_uring. The kernel keeps their pages, so it would go on
//! using the old ones after static data has moved.

use std::fs;
use std::ops::Range;
use std::path::Path;

/// Parses a buffer's line in a ring's fdinfo, such as `0: 0x5000/4096`.
fn buffer(line: &str) -> Option<Range<usize>> {
    let (start, len) = line.split_once(": 0x")?.1.split_once('/')?;
    let start = usize::from_str_radix(start, 16).ok()?;
    Some(start..start + len.parse::<usize>().ok()?)
}

/// The address of a registered buffer that overlaps `pages`, if there is one.
pub fn buffer_among(pages: Range<usize>) -> Option<usize> {
    let is_ring = |file: &fs::DirEntry| {
        fs::read_link(file.path()).is_ok_and(|to| to.as_os_str() == "anon_inode:[io_uring]")
    };
    fs::read_dir("/proc/self/fd").ok()?.flatten().filter(is_ring).find_map(|ring| {
        let info = fs::read(Path::new("/proc/self/fdinfo").join(ring.file_name())).ok()?;
        let info = String::from_utf8_lossy(&info);
        let mut buffers = info.split_once("\nUserBufs:")?.1.lines().filter_map(buffer);
        buffers.find(|it| it.start < pages.end && pages.start < it.end).map(|it| it.start)
    })
}
