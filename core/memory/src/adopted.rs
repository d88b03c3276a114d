//! Pages that the program has allocated itself, and has made its copy of a created space.
//!
//! Neighbours can map only a file. So the pages' bytes move to the space's files, which are then
//! mapped in their place. When the space goes, the program gets private pages back, which it can
//! free.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::{fs, ptr, slice};

use nix::sys::mman::{self, MRemapFlags, MapFlags};
use symheap_base::{Error, Result};

use crate::copies::Copies;
use crate::files::Part;
use crate::mapping::{READ_WRITE, page_size, pointer};

/// Whole pages of ordinary private memory, which the program has given up for now.
pub struct Offered(Range<usize>);

/// Such pages, once they are in a space's files.
pub struct Adopted(Range<usize>);

/// Whether all of the pages are mapped, with a line in /proc/self/maps that `accepts`.
fn are_mapped(pages: &Range<usize>, accepts: impl Fn(&[&str]) -> bool) -> bool {
    let (maps, mut done) = (fs::read("/proc/self/maps").unwrap_or_default(), pages.start);
    for line in String::from_utf8_lossy(&maps).lines() {
        let fields = Vec::from_iter(line.split_whitespace());
        let ends = fields[0].split('-').filter_map(|end| usize::from_str_radix(end, 16).ok());
        if let [start, end] = ends.collect::<Vec<_>>()[..]
            && (start..end).contains(&done)
            && accepts(&fields)
        {
            done = end;
        }
    }
    done >= pages.end
}

/// Copies the pages that are not all zeros, so that the others take no memory.
///
/// # Safety
/// Both ranges are mapped and apart, and nothing else uses them.
unsafe fn copy_data(from: &Range<usize>, to: usize) {
    let page = page_size();
    for offset in (0..from.len()).step_by(page) {
        // SAFETY: the caller's promise.
        unsafe {
            let words = slice::from_raw_parts((from.start + offset) as *const u64, page / 8);
            if words.iter().any(|word| *word != 0) {
                ptr::copy_nonoverlapping(words.as_ptr(), (to + offset) as *mut u64, words.len());
            }
        }
    }
}

impl Offered {
    /// # Safety
    /// The memory is the caller's. Nothing uses it while it is being adopted, or given back.
    pub unsafe fn new(base: usize, size: usize) -> Result<Self> {
        let (page, pages) = (page_size(), base..base.saturating_add(size));
        // A part of a page would bring its other contents along, which a forked child would share.
        let fault = if size == 0 || !(base | size).is_multiple_of(page) {
            "are not whole pages"
        } else if !are_mapped(&pages, |line| line[1] == "rw-p" && line[4] == "0") {
            "are not ordinary private memory"
        } else {
            return Ok(Self(pages));
        };
        Err(Error::Argument(format!(
            "the {size} bytes at {base:#x} {fault}; allocate a multiple of {page} bytes with mmap or \
             aligned_alloc, or use shmemx_space_create"
        )))
    }

    pub fn pages(&self) -> &Range<usize> {
        &self.0
    }

    /// Makes the pages the start of this PE's copy, which is mapped that far and all zeros.
    pub(crate) fn adopt(self, copies: &Copies) -> nix::Result<Adopted> {
        let Self(pages) = self;
        let start = copies.own * copies.window.stride();
        assert!(pages.len() <= copies.window.mapped(copies.own), "a space is too small");
        // SAFETY: `new` has checked the pages, and no other PE has the space yet.
        unsafe { copy_data(&pages, copies.window.address(copies.own)) };
        for Part { bytes, file, offset } in copies.files.parts(start..start + pages.len()) {
            let address = NonZeroUsize::new(pages.start + bytes.start - start);
            let len = NonZeroUsize::new(bytes.len()).ok_or(nix::Error::EINVAL)?;
            let flags = MapFlags::MAP_SHARED | MapFlags::MAP_FIXED | MapFlags::MAP_NORESERVE;
            // SAFETY: the file has the same bytes as the pages that it replaces.
            unsafe { mman::mmap(address, len, READ_WRITE, flags, file, offset as i64) }?;
        }
        Ok(Adopted(pages))
    }
}

impl Adopted {
    pub fn pages(&self) -> &Range<usize> {
        &self.0
    }
}

impl Drop for Adopted {
    /// Without memory for a copy, the pages stay in the file.
    fn drop(&mut self) {
        let (pages, len) = (&self.0, self.0.len());
        // The program may have unmapped them already.
        let is_ours = |line: &[&str]| line[1] == "rw-s" && line.contains(&"/memfd:symheap-space");
        let Some(size) = NonZeroUsize::new(len).filter(|_| are_mapped(pages, is_ours)) else {
            return;
        };
        let flags = MRemapFlags::MREMAP_MAYMOVE | MRemapFlags::MREMAP_FIXED;
        // SAFETY: new pages disturb nothing, and have the same bytes as those that they replace.
        let _ = unsafe {
            mman::mmap_anonymous(None, size, READ_WRITE, MapFlags::MAP_PRIVATE).and_then(|copy| {
                copy_data(pages, copy.as_ptr() as usize);
                mman::mremap(copy, len, len, flags, Some(pointer(pages.start)))
            })
        };
    }
}
