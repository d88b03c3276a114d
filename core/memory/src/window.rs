//! The addresses where a PE sees the copies of a space on its node.
//!
//! A copy grows in place, and is mapped only as far as it is used, because `mlockall` and valgrind
//! touch all that is mapped. Its further addresses are usually reserved. But a reservation counts
//! against `ulimit -v` and `ulimit -l`, so under those the window is put far from all other
//! mappings instead, where the kernel will place nothing.

use std::fs;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::os::fd::OwnedFd;

use nix::sys::mman::{self, MapFlags, MmapAdvise, ProtFlags};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use crate::allocator::Allocator;
use crate::mapping::{self, MAX_ALIGNMENT, Mapping, READ_WRITE};

/// Linux maps nothing above this address unless asked to.
const HIGHEST_ADDRESS: usize = 1 << 48;

/// The start of the range for windows that are not reserved, and its allocator. They belong to the
/// process, and outlive a PE.
static UNRESERVED: OnceCell<(usize, Mutex<Allocator>)> = OnceCell::new();

/// Chooses the middle half of the largest gap between the process's mappings, which grow into the
/// gap from its ends.
fn unreserved_addresses() -> nix::Result<(usize, Mutex<Allocator>)> {
    let maps = fs::read("/proc/self/maps").map_err(|_| nix::Error::ENOENT)?;
    let address = |text: &str| usize::from_str_radix(text, 16).ok();
    let range = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        address(start).zip(address(end)).filter(|(_, end)| *end <= HIGHEST_ADDRESS)
    };
    let (maps, mut below) = (String::from_utf8_lossy(&maps), 0);
    let gaps = maps.lines().filter_map(range).map(|(start, end)| {
        let gap = std::mem::replace(&mut below, end)..start;
        (gap.len(), gap.start)
    });
    let (len, start) = gaps.max().ok_or(nix::Error::ENOMEM)?;
    Ok(((start + len / 4).next_multiple_of(MAX_ALIGNMENT), Allocator::new(len / 2).into()))
}

/// Whether a reservation could make a later `mmap` or `mlockall` fail.
fn are_addresses_limited() -> bool {
    let limit = |resource| getrlimit(resource).ok().filter(|(soft, _)| *soft != RLIM_INFINITY);
    let mapped = || {
        let sizes = fs::read_to_string("/proc/self/statm").ok()?;
        Some(sizes.split(' ').next()?.parse::<u64>().ok()? * mapping::page_size() as u64)
    };
    let could_lock_all = |(soft, _)| mapped().is_some_and(|mapped| mapped <= soft);
    limit(Resource::RLIMIT_AS).is_some()
        || limit(Resource::RLIMIT_MEMLOCK).is_some_and(could_lock_all)
}

/// The ways in which `Window::drop_pages` can take pages away.
#[derive(Clone, Copy)]
pub(crate) enum Reclaim {
    /// Frees the memory, which then reads as zeros in every process.
    Memory,
    /// Clears only this process's page tables. No byte changes, since the mapping is shared.
    PageTables,
}

/// Owns the addresses of a space's copies on a node, and checks every offset into them.
///
/// Other PEs write this memory at any time, so nothing holds a plain reference to it, and a write
/// needs no proof that it is the only one. A window hands out only addresses: whoever makes a
/// `Space` of them keeps them mapped for as long as that is used.
pub struct Window {
    start: usize,
    stride: usize,
    /// By copy: how many of its bytes are mapped.
    mapped: Box<[usize]>,
    /// `None` if the addresses come from `UNRESERVED`.
    reservation: Option<Mapping>,
}

impl Window {
    /// Finds addresses for `copies` copies that are `stride` bytes apart, and maps nothing yet. No
    /// other window shares a range of `alignment` bytes with this one.
    pub fn new(stride: usize, copies: usize, alignment: usize) -> nix::Result<Self> {
        let len = (stride * copies).next_multiple_of(alignment);
        // valgrind refuses a large reservation, and so does `mlockall` under a limit.
        let reservation = (!are_addresses_limited()).then(|| Mapping::reserve(len, alignment).ok());
        let reservation = reservation.flatten();
        let start = match &reservation {
            Some(reservation) => reservation.start(),
            None => {
                let (start, allocator) = UNRESERVED.get_or_try_init(unreserved_addresses)?;
                start + allocator.lock().allocate(len, alignment).ok_or(nix::Error::ENOMEM)?
            }
        };
        Ok(Self { start, stride, mapped: vec![0; copies].into(), reservation })
    }

    pub fn stride(&self) -> usize {
        self.stride
    }

    pub fn copies(&self) -> usize {
        self.mapped.len()
    }

    pub fn address(&self, copy: usize) -> usize {
        self.start + copy * self.stride
    }

    pub fn mapped(&self, copy: usize) -> usize {
        self.mapped[copy]
    }

    /// Maps `len` more bytes of a copy, which are at `offset` in a file.
    pub(crate) fn extend(
        &mut self,
        copy: usize,
        len: usize,
        file: &OwnedFd,
        offset: usize,
    ) -> nix::Result<()> {
        assert!(self.mapped[copy] + len <= self.stride, "a copy overlaps the next");
        let start = NonZeroUsize::new(self.address(copy) + self.mapped[copy]);
        let mut flags = MapFlags::MAP_SHARED | MapFlags::MAP_FIXED | MapFlags::MAP_NORESERVE;
        flags.set(MapFlags::MAP_FIXED_NOREPLACE, self.reservation.is_none());
        let size = NonZeroUsize::new(len).ok_or(nix::Error::EINVAL)?;
        // SAFETY: it replaces only part of our own reservation, or nothing.
        unsafe { mman::mmap(start, size, READ_WRITE, flags, file, offset as i64) }?;
        self.mapped[copy] += len;
        Ok(())
    }

    /// Unmaps a copy beyond its first `len` bytes. If the kernel refuses, that stays mapped.
    pub(crate) fn truncate(&mut self, copy: usize, len: usize) {
        let Some(rest) = NonZeroUsize::new(self.mapped[copy].saturating_sub(len)) else { return };
        let start = mapping::pointer(self.address(copy) + len);
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE | MapFlags::MAP_FIXED;
        // SAFETY: the range is this window's own mapping, and no reference points into it.
        let unmapped = unsafe {
            match self.reservation {
                Some(_) => {
                    mman::mmap_anonymous(Some(start.addr()), rest, ProtFlags::PROT_NONE, flags)
                        .map(drop)
                }
                None => mman::munmap(start, rest.get()),
            }
        };
        if unmapped.is_ok() {
            self.mapped[copy] = len;
        }
    }

    /// Unmaps every copy, and keeps only the addresses.
    pub(crate) fn unmap_all(&mut self) {
        (0..self.copies()).for_each(|copy| self.truncate(copy, 0));
    }

    /// The start of a range of one copy. Panics unless all of the range is mapped.
    fn pointer(&self, copy: usize, range: &Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.mapped[copy], "a range is unmapped");
        (self.address(copy) + range.start) as *mut u8
    }

    /// The part of a range that is mapped in one copy.
    pub(crate) fn mapped_part(&self, copy: usize, range: &Range<usize>) -> Range<usize> {
        let end = range.end.min(self.mapped[copy]);
        range.start.min(end)..end
    }

    /// Writes zeros to a range of one copy. Panics unless it is mapped.
    pub(crate) fn zero(&self, copy: usize, range: Range<usize>) {
        let start = self.pointer(copy, &range);
        // SAFETY: the range is mapped, and no reference points into it.
        unsafe { start.write_bytes(0, range.len()) };
    }

    /// Copies a range to the offset `to` in the same copy. Panics unless both places are mapped.
    pub(crate) fn copy_within(&self, copy: usize, from: Range<usize>, to: usize) {
        let (source, dest) =
            (self.pointer(copy, &from), self.pointer(copy, &(to..to + from.len())));
        // SAFETY: both ranges are mapped, no reference points into them, and they may overlap.
        unsafe { dest.copy_from(source, from.len()) };
    }

    /// Takes away the pages of the mapped part of a range. It fails where they are locked in
    /// memory.
    ///
    /// It calls libc's `madvise`, which libfabric and MPI hook to invalidate cached registrations.
    pub(crate) fn drop_pages(
        &self,
        copy: usize,
        range: &Range<usize>,
        reclaim: Reclaim,
    ) -> nix::Result<()> {
        let range = self.mapped_part(copy, range);
        let start = mapping::pointer(self.pointer(copy, &range) as usize);
        let advice = match reclaim {
            Reclaim::Memory => MmapAdvise::MADV_REMOVE,
            Reclaim::PageTables => MmapAdvise::MADV_DONTNEED,
        };
        // SAFETY: the range stays mapped, and at most becomes zeros, as in `zero`.
        if range.is_empty() { Ok(()) } else { unsafe { mman::madvise(start, range.len(), advice) } }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if let Some((start, allocator)) = UNRESERVED.get().filter(|_| self.reservation.is_none()) {
            self.unmap_all();
            allocator.lock().free(self.start - start);
        }
    }
}
