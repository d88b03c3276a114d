//! Anonymous mappings that unmap themselves, and helpers for any mapped pages: which are in memory,
//! and keeping them out of core dumps.

use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::ptr::NonNull;

use nix::sys::mman::{self, MapFlags, ProtFlags};
use nix::unistd::{SysconfVar, sysconf};

use crate::syscall::{self, Hint};

/// A multiple of every page size, so that sizes agree between unlike machines.
pub const PAGE: usize = 64 << 10;
/// The most alignment that a block can ask for.
pub const MAX_ALIGNMENT: usize = 1 << 30;

pub const READ_WRITE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

/// A range of addresses that is unmapped when dropped, with whatever has been mapped over it.
pub struct Mapping {
    /// All that was mapped. It may begin below `start`, which is aligned.
    whole: Range<usize>,
    start: usize,
}

impl Mapping {
    fn new(len: usize, access: ProtFlags) -> nix::Result<Self> {
        let size = NonZeroUsize::new(len).ok_or(nix::Error::EINVAL)?;
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let start = unsafe { mman::mmap_anonymous(None, size, access, flags) }?.as_ptr() as usize;
        Ok(Self { whole: start..start + len, start })
    }

    /// Reserves addresses, with no memory behind them.
    pub fn reserve(len: usize, alignment: usize) -> nix::Result<Self> {
        let mut mapping = Self::new(len + alignment, ProtFlags::PROT_NONE)?;
        leave_out_of_dumps(mapping.start, len + alignment);
        mapping.start = mapping.start.next_multiple_of(alignment);
        Ok(mapping)
    }

    /// Maps private memory, which starts as zeros.
    pub fn zeroed(len: usize) -> nix::Result<Self> {
        Self::new(len, READ_WRITE)
    }

    #[inline(always)]
    pub fn start(&self) -> usize {
        self.start
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this value's own.
        let _ = unsafe { mman::munmap(pointer(self.whole.start), self.whole.len()) };
    }
}

/// This machine's page size. It clears `errno`, so the code for `fork` uses a value read earlier.
pub fn page_size() -> usize {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().expect("Linux has a page size") as usize
}

/// An address in the form that nix takes.
pub fn pointer(address: usize) -> NonNull<c_void> {
    NonNull::new(address as *mut _).expect("a mapping at address 0")
}

/// Keeps pages out of core dumps. A dump touches, and so allocates, every page that it holds.
pub fn leave_out_of_dumps(start: usize, len: usize) {
    syscall::advise(start..start + len, Hint::DontDump);
}

/// For each of some mapped pages: whether it is in memory.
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
