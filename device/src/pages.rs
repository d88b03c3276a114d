//! Zeroed, page-aligned host memory that takes up room only where it is touched.

use std::io;
use std::ptr::{self, NonNull};

use parking_lot::Mutex;
use symheap_core::{Error, Result};

/// Mappings that last until this is dropped. It makes no references, since kernels write to them.
#[derive(Default)]
pub struct Pages(Mutex<Vec<(usize, usize)>>);

impl Pages {
    pub fn zeroed(&self, bytes: usize) -> Result<NonNull<u8>> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping overlaps nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), bytes, access, kind, -1, 0) };
        let mapped = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED);
        let mapped = mapped.ok_or_else(|| {
            let cause = io::Error::last_os_error();
            Error::Device(format!(
                "cannot map {bytes} bytes for kernels: {cause}; free some memory"
            ))
        })?;
        self.0.lock().push((start as usize, bytes));
        Ok(mapped)
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        for (start, bytes) in self.0.get_mut().drain(..) {
            // SAFETY: this is a mapping that `zeroed` made.
            unsafe { libc::munmap(start as *mut _, bytes) };
        }
    }
}
