//! A host space's copies on one node: their files, mapped in a window.

use std::ops::Range;

use nix::sys::mman::{self, MmapAdvise};

use super::PAGE;
use super::files::{Files, Part};
use super::mapping;
use super::usage::CHUNK;
use super::window::Window;

/// The most that is zeroed after one look for data.
const LONGEST_RUN: usize = 1 << 20;

/// The copies lie one after another in the files, as they do in the window.
pub struct Copies {
    pub files: Files,
    pub window: Window,
    /// Which is this PE's.
    pub own: usize,
}

impl Copies {
    /// Where a range of one copy is in the files.
    fn bytes(&self, copy: usize, range: Range<usize>) -> Range<usize> {
        let start = copy * self.window.stride();
        start + range.start..start + range.end
    }

    /// The files that the first `len` bytes of each copy need, and that are not open.
    pub fn missing_files(&self, len: usize) -> Vec<usize> {
        let len = len.min(self.window.stride());
        self.files.missing((0..self.window.copies()).map(|copy| self.bytes(copy, 0..len)))
    }

    /// The end of the last chunk that has any of this PE's copy mapped.
    pub fn mapped_chunks(&self) -> usize {
        self.window.mapped(self.own).next_multiple_of(CHUNK)
    }

    fn length(&self, copy: usize, own: usize, others: usize) -> usize {
        self.window.stride().min(if copy == self.own { own } else { others })
    }

    /// Maps at least so many bytes of this PE's copy, and of each other. The files are open.
    pub fn grow(&mut self, own: usize, others: usize) -> nix::Result<()> {
        for copy in 0..self.window.copies() {
            let missing = self.window.mapped(copy)..self.length(copy, own, others);
            for Part { bytes, file, offset } in self.files.parts(self.bytes(copy, missing)) {
                let start = self.window.address(copy) + self.window.mapped(copy);
                self.window.extend(copy, bytes.len(), file, offset)?;
                if copy != self.own {
                    mapping::leave_out_of_dumps(start, bytes.len());
                }
            }
        }
        Ok(())
    }

    /// Unmaps what is beyond so many bytes.
    ///
    /// # Safety
    /// Nothing uses that.
    pub unsafe fn shrink(&mut self, own: usize, others: usize) {
        for copy in 0..self.window.copies() {
            // SAFETY: passed on from the caller.
            unsafe { self.window.truncate(copy, self.length(copy, own, others)) };
        }
    }

    /// Zeroes a range of this PE's copy, and leaves its holes as they are.
    ///
    /// # Safety
    /// Nothing else uses the range.
    pub unsafe fn zero(&self, range: Range<usize>) {
        // What is not mapped was never used, or has been released.
        let range = range.start..range.end.min(self.window.mapped(self.own));
        let (Range { mut start, end }, mut run) = (self.bytes(self.own, range), PAGE);
        while start < end {
            let (data, len) = if end - start <= PAGE {
                (start, end - start)
            } else {
                let Some(data) = self.files.first_data(start..end) else { return };
                // Asking where the data ends could walk all the rest of the file.
                run = if data == start { LONGEST_RUN.min(2 * run) } else { mapping::page_size() };
                (data, run.min(end - data))
            };
            // SAFETY: it is mapped, and the caller vouches for its users.
            unsafe { ((self.window.address(0) + data) as *mut u8).write_bytes(0, len) };
            start = data + len;
        }
    }

    /// Gives advice on the mapped part of a range of one copy.
    ///
    /// # Safety
    /// As for `madvise`.
    unsafe fn advise(
        &self,
        copy: usize,
        range: &Range<usize>,
        advice: MmapAdvise,
    ) -> nix::Result<()> {
        let len = range.end.min(self.window.mapped(copy)).saturating_sub(range.start);
        let start = mapping::pointer(self.window.address(copy) + range.start);
        // SAFETY: passed on from the caller.
        if len == 0 { Ok(()) } else { unsafe { mman::madvise(start, len, advice) } }
    }

    /// Returns a range of this PE's copy to the machine, unless it is locked in memory. Unlike a
    /// hole that is punched in the file, this shows to libfabric's and MPI's caches of registrations.
    ///
    /// # Safety
    /// Nothing uses the range, and nothing else has pinned it.
    pub unsafe fn release(&self, range: &Range<usize>) -> bool {
        // SAFETY: passed on from the caller.
        unsafe { self.advise(self.own, range, MmapAdvise::MADV_REMOVE) }.is_ok()
    }

    /// Tells those caches that the neighbours may be releasing a range. They hold it here if the
    /// program has sent from `shmem_ptr`.
    pub fn invalidate_neighbours(&self, range: &Range<usize>) {
        for copy in (0..self.window.copies()).filter(|copy| *copy != self.own) {
            // SAFETY: on a shared mapping it changes no byte. It fails only where that is locked.
            let _ = unsafe { self.advise(copy, range, MmapAdvise::MADV_DONTNEED) };
        }
    }

    /// Makes this PE's whole copy a hole.
    pub fn discard(&self) -> nix::Result<()> {
        self.files.punch(self.bytes(self.own, 0..self.window.stride()))
    }
}
