//! Mappings that the library owns, and calls on any.

use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::ptr::NonNull;

use nix::sys::mman::{self, MapFlags, MmapAdvise, ProtFlags};

/// A multiple of every page size, so that sizes agree between unlike machines.
pub const PAGE: usize = 64 << 10;
/// The most alignment that a block can ask for.
pub const MAX_ALIGNMENT: usize = 1 << 30;

pub const READ_WRITE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

/// It is unmapped when dropped, with whatever has been mapped over it.
pub struct Mapping {
    /// It may start before `start`, so that that can be aligned.
    reserved: (usize, usize),
    pub start: usize,
}

pub fn page_size() -> usize {
    // SAFETY: `sysconf` has no conditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub fn pointer(address: usize) -> NonNull<c_void> {
    NonNull::new(address as *mut _).expect("a mapping at address 0")
}

impl Mapping {
    /// Addresses with nothing behind them.
    pub fn reserve(len: usize, alignment: usize) -> nix::Result<Self> {
        let total = NonZeroUsize::new(len + alignment).ok_or(nix::Error::EINVAL)?;
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE;
        // SAFETY: a new mapping wherever the kernel likes disturbs nothing.
        let reserved = unsafe { mman::mmap_anonymous(None, total, ProtFlags::PROT_NONE, flags) }?
            .as_ptr() as usize;
        leave_out_of_dumps(reserved, total.get());
        Ok(Self { reserved: (reserved, total.get()), start: reserved.next_multiple_of(alignment) })
    }

    /// Private memory.
    pub fn zeroed(len: usize) -> nix::Result<Self> {
        let total = NonZeroUsize::new(len).ok_or(nix::Error::EINVAL)?;
        // SAFETY: a new mapping wherever the kernel likes disturbs nothing.
        let start = unsafe { mman::mmap_anonymous(None, total, READ_WRITE, MapFlags::MAP_PRIVATE) }?
            .as_ptr() as usize;
        Ok(Self { reserved: (start, len), start })
    }
}

/// A core dump touches, and so allocates, every page that it holds. Failure costs only the hint.
pub fn leave_out_of_dumps(start: usize, len: usize) {
    // SAFETY: the advice does not change the memory.
    let _ = unsafe { mman::madvise(pointer(start), len, MmapAdvise::MADV_DONTDUMP) };
}

/// Whether each of some mapped pages is in memory.
pub fn residence(pages: Range<usize>) -> impl Iterator<Item = bool> {
    let mut flags = vec![0u8; pages.len().div_ceil(page_size())];
    // SAFETY: there is a byte for each page. After a failure they are still zeros.
    unsafe { libc::mincore(pages.start as *mut c_void, pages.len(), flags.as_mut_ptr()) };
    flags.into_iter().map(|flags| flags & 1 != 0)
}

/// How many bytes of some mapped pages are in memory.
pub fn resident(pages: Range<usize>) -> usize {
    residence(pages).filter(|is_resident| *is_resident).count() * page_size()
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the reservation is ours, and its users are gone.
        let _ = unsafe { mman::munmap(pointer(self.reserved.0), self.reserved.1) };
    }
}
