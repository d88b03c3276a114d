//! Host mappings that are unmapped when dropped. They give out addresses and never references,
//! because kernels write to most of them.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{self, NonNull};

use libc::{MAP_ANONYMOUS, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE, c_int};
use nix::unistd::{SysconfVar, sysconf};
use parking_lot::Mutex;
use symheap_base::{Error, Result};

pub fn page_size() -> usize {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().expect("Linux has a page size") as usize
}

pub struct Mmap {
    start: usize,
    bytes: usize,
}

impl Mmap {
    fn new(bytes: usize, access: c_int, flags: c_int, fd: c_int) -> io::Result<Self> {
        // SAFETY: a mapping at an address that Linux chooses overlaps nothing.
        match unsafe { libc::mmap(ptr::null_mut(), bytes, access, flags, fd, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Self { start: start as usize, bytes }),
        }
    }

    pub fn read_only(file: BorrowedFd, bytes: usize) -> io::Result<Self> {
        Self::new(bytes, PROT_READ, MAP_PRIVATE, file.as_raw_fd())
    }

    pub fn shared(file: BorrowedFd, bytes: usize) -> io::Result<Self> {
        Self::new(bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.as_raw_fd())
    }

    pub fn start(&self) -> NonNull<u8> {
        NonNull::new(self.start as *mut u8).expect("Linux never chooses address 0")
    }
}

impl Drop for Mmap {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and nothing borrows from it.
        unsafe { libc::munmap(self.start as *mut _, self.bytes) };
    }
}

/// An allocator of zeroed pages, which take up room only once touched. Dropping it frees them all.
#[derive(Default)]
pub struct Pages(Mutex<Vec<Mmap>>);

impl Pages {
    pub fn zeroed(&self, bytes: usize) -> Result<NonNull<u8>> {
        let mapping = Mmap::new(bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
        let mapping = mapping.map_err(|cause| {
            Error::Device(format!(
                "cannot map {bytes} bytes for kernels: {cause}; free some memory"
            ))
        })?;
        let start = mapping.start();
        self.0.lock().push(mapping);
        Ok(start)
    }
}
