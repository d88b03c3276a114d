//! Zeroed, page-aligned host memory that takes up room only where it is touched.

use std::io;
use std::ptr::{self, NonNull};

use symheap::raw::Error;

/// Room for one `T`, all zeros. It never makes a reference, since kernels write to it.
pub struct Pages<T>(NonNull<T>);

impl<T> Pages<T> {
    pub fn zeroed() -> Result<Self, Error> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping overlaps nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), size_of::<T>(), access, kind, -1, 0) };
        NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED).map(Self).ok_or_else(
            || {
                let (bytes, cause) = (size_of::<T>(), io::Error::last_os_error());
                Error::Device(format!(
                    "cannot map {bytes} bytes for kernels: {cause}; free some memory"
                ))
            },
        )
    }

    pub fn start(&self) -> NonNull<T> {
        self.0
    }
}

impl<T> Drop for Pages<T> {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `zeroed` made.
        unsafe { libc::munmap(self.0.as_ptr().cast(), size_of::<T>()) };
    }
}

// SAFETY: it only hands out the address, and the mapping belongs to no one thread.
unsafe impl<T> Send for Pages<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Pages<T> {}
