//! A window onto part of a memory file.

use std::num::NonZeroUsize;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;

use nix::sys::mman::{self, MapFlags, MmapAdvise, ProtFlags};

pub const READ_WRITE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

/// Address space is reserved at once; memory is used only as pages are touched.
pub struct Mapping {
    /// The reservation, which is larger than the window so that the window can be aligned.
    reserved: (usize, usize),
    pub start: usize,
}

fn pointer(address: usize) -> NonNull<std::ffi::c_void> {
    NonNull::new(address as *mut _).expect("a mapping at address 0")
}

impl Mapping {
    pub fn new(file: &OwnedFd, offset: usize, len: usize, alignment: usize) -> nix::Result<Self> {
        let total = NonZeroUsize::new(len.next_multiple_of(alignment) + alignment)
            .ok_or(nix::Error::EINVAL)?;
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE;
        // SAFETY: a new mapping wherever the kernel likes disturbs nothing.
        let reserved = unsafe { mman::mmap_anonymous(None, total, ProtFlags::PROT_NONE, flags) }?
            .as_ptr() as usize;
        let mapping =
            Self { reserved: (reserved, total.get()), start: reserved.next_multiple_of(alignment) };
        // SAFETY: the range lies within our own reservation.
        unsafe { map_over(mapping.start, len, file, offset) }?;
        // A core dump would touch, and so allocate, every page of the reservation.
        advise(reserved, total.get(), MmapAdvise::MADV_DONTDUMP);
        Ok(mapping)
    }

    /// Private memory.
    pub fn zeroed(len: usize) -> nix::Result<Self> {
        let total = NonZeroUsize::new(len).ok_or(nix::Error::EINVAL)?;
        // SAFETY: a new mapping wherever the kernel likes disturbs nothing.
        let start = unsafe { mman::mmap_anonymous(None, total, READ_WRITE, MapFlags::MAP_PRIVATE) }?
            .as_ptr() as usize;
        Ok(Self { reserved: (start, len), start })
    }

    /// Lets go of the file, and keeps only the addresses.
    pub fn emptied(self) -> Option<Self> {
        let (start, total) =
            (NonZeroUsize::new(self.reserved.0), NonZeroUsize::new(self.reserved.1)?);
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE | MapFlags::MAP_FIXED;
        // SAFETY: the reservation is ours, and its users are gone.
        unsafe { mman::mmap_anonymous(start, total, ProtFlags::PROT_NONE, flags) }
            .ok()
            .map(|_| self)
    }
}

/// Replaces whatever is at `start` with part of the file.
///
/// # Safety
/// Nothing relies on what was there, unless the file has the same bytes.
pub unsafe fn map_over(start: usize, len: usize, file: &OwnedFd, offset: usize) -> nix::Result<()> {
    let len = NonZeroUsize::new(len).ok_or(nix::Error::EINVAL)?;
    let flags = MapFlags::MAP_SHARED | MapFlags::MAP_FIXED | MapFlags::MAP_NORESERVE;
    // SAFETY: passed on from the caller.
    unsafe { mman::mmap(NonZeroUsize::new(start), len, READ_WRITE, flags, file, offset as i64) }
        .map(drop)
}

/// Says whether a core dump should hold a range. Failure costs nothing but the hint.
pub fn advise(start: usize, len: usize, advice: MmapAdvise) {
    debug_assert!(matches!(advice, MmapAdvise::MADV_DONTDUMP | MmapAdvise::MADV_DODUMP));
    // SAFETY: neither advice changes the memory.
    let _ = unsafe { mman::madvise(pointer(start), len, advice) };
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the reservation is ours, and its users are gone.
        let _ = unsafe { mman::munmap(pointer(self.reserved.0), self.reserved.1) };
    }
}
