//! The addresses where a PE sees the copies of a space on its node.
//!
//! A copy grows in place, and is mapped only as far as it is used, because `mlockall` and valgrind
//! touch all that is mapped. Its further addresses are usually reserved. But a reservation counts
//! against `ulimit -v` and `ulimit -l`, so under those the window is put far from all other mappings
//! instead, where the kernel will place nothing.

use std::fs;
use std::num::NonZeroUsize;
use std::os::fd::OwnedFd;

use nix::sys::mman::{self, MapFlags, ProtFlags};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use crate::allocator::Allocator;
use crate::mapping::{self, MAX_ALIGNMENT, Mapping, READ_WRITE};

/// Linux maps nothing above this unasked.
const HIGHEST_ADDRESS: usize = 1 << 48;

/// The addresses for windows that are not reserved. They are the process's, and not one PE's.
static FAR: OnceCell<(usize, Mutex<Allocator>)> = OnceCell::new();

/// The middle half of the largest gap between the process's mappings, which grow from its ends.
fn far_addresses() -> nix::Result<(usize, Mutex<Allocator>)> {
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

pub struct Window {
    start: usize,
    stride: usize,
    /// By copy: how many of its bytes are mapped.
    mapped: Box<[usize]>,
    /// `None` if the addresses are `FAR`'s.
    reservation: Option<Mapping>,
}

impl Window {
    /// No other window shares an aligned range with it. Nothing is mapped yet.
    pub fn new(stride: usize, copies: usize, alignment: usize) -> nix::Result<Self> {
        let len = (stride * copies).next_multiple_of(alignment);
        // valgrind refuses a large reservation, and so does `mlockall` under a limit.
        let reservation = (!are_addresses_limited()).then(|| Mapping::reserve(len, alignment).ok());
        let reservation = reservation.flatten();
        let start = match &reservation {
            Some(reservation) => reservation.start,
            None => {
                let (start, far) = FAR.get_or_try_init(far_addresses)?;
                start + far.lock().allocate(len, alignment).ok_or(nix::Error::ENOMEM)?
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
    pub fn extend(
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
    ///
    /// # Safety
    /// Nothing uses the rest.
    pub unsafe fn truncate(&mut self, copy: usize, len: usize) {
        let Some(rest) = NonZeroUsize::new(self.mapped[copy].saturating_sub(len)) else { return };
        let start = mapping::pointer(self.address(copy) + len);
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE | MapFlags::MAP_FIXED;
        // SAFETY: the range is our own mapping, and the caller vouches for its users.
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

    /// Lets go of the files, and keeps only the addresses.
    ///
    /// # Safety
    /// Nothing uses the copies.
    pub unsafe fn empty(&mut self) {
        // SAFETY: passed on from the caller.
        (0..self.copies()).for_each(|copy| unsafe { self.truncate(copy, 0) });
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if let Some((start, far)) = FAR.get().filter(|_| self.reservation.is_none()) {
            // SAFETY: its users are gone.
            unsafe { self.empty() };
            far.lock().free(self.start - start);
        }
    }
}
