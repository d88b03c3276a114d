//! Finds the pages of static data that were never touched, and so are still zeros. Reading them to
//! find that out would cost a fault for each, so it asks /proc/self/pagemap.

use std::fs::{self, File};
use std::ops::Range;
use std::os::fd::AsRawFd;

use crate::syscall;

/// In an entry of `/proc/self/pagemap`: the page is in memory, or in swap.
const IS_BACKED: u64 = 0b11 << 62;

/// The private mappings that have no file behind them.
fn anonymous() -> Option<Vec<Range<usize>>> {
    let range = |line: &str| {
        let [range, access, _, _, inode, ..] = Vec::from_iter(line.split_whitespace())[..] else {
            return None;
        };
        let (start, end) =
            range.split_once('-').filter(|_| access.ends_with('p') && inode == "0")?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    let maps = fs::read("/proc/self/maps").ok()?;
    Some(String::from_utf8_lossy(&maps).lines().filter_map(range).collect())
}

/// Reads the entries of the pages from number `first` on.
fn read(pagemap: &File, first: usize, entries: &mut [u64]) -> Option<()> {
    let bytes = bytemuck::cast_slice_mut(entries);
    let read = syscall::read_at(pagemap.as_raw_fd(), bytes, first * size_of::<u64>());
    (read == Ok(bytes.len())).then_some(())
}

/// The open file and the buffers with which `scan` examines a range of pages, without allocating.
pub struct Untouched {
    pagemap: File,
    anonymous: Vec<Range<usize>>,
    start: usize,
    page: usize,
    entries: Vec<u64>,
}

impl Untouched {
    /// Returns `None` if the kernel does not say which pages are in use.
    pub fn new(pages: Range<usize>, page: usize) -> Option<Self> {
        let pagemap = File::open("/proc/self/pagemap").ok()?;
        // A sandbox may offer the file, and fill it with zeros. So try it on a page of the stack.
        let mut stack = [0];
        read(&pagemap, &raw const stack as usize / page, &mut stack)?;
        let mut anonymous = anonymous().filter(|_| stack[0] & IS_BACKED != 0)?;
        anonymous.retain(|range| range.start < pages.end && pages.start < range.end);
        let entries = vec![0; pages.len() / page];
        Some(Self { pagemap, anonymous, start: pages.start, page, entries })
    }

    /// Returns a test of whether the page at an address is anonymous, and was untouched at this
    /// call.
    pub fn scan(&mut self) -> Option<impl Fn(usize) -> bool> {
        read(&self.pagemap, self.start / self.page, &mut self.entries)?;
        let Self { anonymous, start, page, entries, .. } = &*self;
        Some(move |address: usize| {
            entries[(address - start) / page] & IS_BACKED == 0
                && anonymous.iter().any(|range| range.contains(&address))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn only_an_anonymous_page_that_nobody_wrote_is_untouched() {
        let page = crate::mapping::page_size();
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[1]).unwrap();
        let (access, private) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE);
        // SAFETY: these are new pages of this test's own.
        let start = unsafe {
            let start =
                libc::mmap(std::ptr::null_mut(), 3 * page, access, private | libc::MAP_ANON, -1, 0);
            libc::madvise(start, 3 * page, libc::MADV_NOHUGEPAGE);
            libc::mmap(start, page, access, private | libc::MAP_FIXED, file.as_raw_fd(), 0);
            start.byte_add(page).cast::<u8>().write_volatile(1);
            start as usize
        };
        let mut untouched = Untouched::new(start..start + 3 * page, page);
        let is_untouched = untouched.as_mut().and_then(Untouched::scan);
        let found = is_untouched.map(|is| [0, 1, 2].map(|index| is(start + index * page)));
        assert!(found.is_none_or(|found| found == [false, false, true]));
    }
}
