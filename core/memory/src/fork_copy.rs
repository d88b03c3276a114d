//! The copy of static data that a forked child gets. The parent takes it before the fork, since
//! afterwards it may write again.

use std::ffi::c_int;
use std::ops::Range;
use std::{io, ptr, slice};

use crate::mapping::{READ_WRITE, page_size};
use crate::runs::protect;
use crate::statics::Statics;

type Run = (Range<usize>, c_int);

/// One private mapping: the copy, and behind that room for a run for each page. It refers to no
/// static, since the child may have none until it has put this in place.
#[derive(Clone, Copy)]
pub struct ForkCopy {
    copy: usize,
    /// Where the copy belongs.
    home: usize,
    len: usize,
    mapped: usize,
    runs: usize,
}

impl ForkCopy {
    /// An empty one, or `None` if there is no memory for it.
    pub fn new(statics: &Statics) -> Option<Self> {
        let span = statics.span();
        let mapped = span.len() + span.len() / page_size() * size_of::<Run>();
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new mapping wherever the kernel likes disturbs nothing.
        let copy = unsafe { libc::mmap(ptr::null_mut(), mapped, READ_WRITE.bits(), flags, -1, 0) };
        let (home, len) = (span.start, span.len());
        (copy != libc::MAP_FAILED).then_some(Self {
            copy: copy as usize,
            home,
            len,
            mapped,
            runs: 0,
        })
    }

    fn first_run(&self) -> *mut Run {
        (self.copy + self.len) as *mut Run
    }

    /// Copies the data and notes its protections. It does not allocate, and may be done again.
    pub fn fill(&mut self, statics: &Statics) -> io::Result<()> {
        self.runs = 0;
        statics.for_each_run(|run, access| {
            // SAFETY: runs are whole pages that do not overlap, so there is room.
            unsafe { self.first_run().add(self.runs).write((run, access)) };
            self.runs += 1;
            Ok(())
        })?;
        // SAFETY: the copy is as long as the span.
        unsafe { statics.copy_to(self.copy) }
    }

    /// # Safety
    /// No copy of this value is used afterwards.
    pub unsafe fn discard(self) {
        // SAFETY: passed on from the caller.
        unsafe { libc::munmap(self.copy as *mut _, self.mapped) };
    }

    /// Makes it this process's static data. Returns false if some of that may still be shared.
    ///
    /// # Safety
    /// This is the child of the fork that it was filled for, and it is used just once.
    pub unsafe fn install(self) -> bool {
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        let install = |(run, access): &Run| {
            let (from, len) = (self.copy + (run.start - self.home), run.len());
            // SAFETY: the copy has the run's bytes, and the run had that protection.
            unsafe {
                libc::syscall(libc::SYS_mremap, from, len, len, flags, run.start) != -1
                    && (*access == READ_WRITE.bits() || protect(run, *access).is_ok())
            }
        };
        // SAFETY: `fill` wrote that many.
        let runs = unsafe { slice::from_raw_parts(self.first_run(), self.runs) };
        let is_whole = runs.iter().all(install);
        // SAFETY: what is left of the mapping is no longer needed.
        unsafe { libc::syscall(libc::SYS_munmap, self.copy, self.mapped) };
        is_whole
    }
}
