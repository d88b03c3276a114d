//! A host space's copies on one node: their files, mapped in a window.

use std::ops::Range;

use nix::sys::mman::{self, MmapAdvise};

use crate::files::{Files, Part};
use crate::mapping;
use crate::mapping::PAGE;
use crate::usage::CHUNK;
use crate::window::Window;

/// The most data that one look finds.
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

    fn own_pointer(&self, offset: usize) -> *mut u8 {
        (self.window.address(self.own) + offset) as *mut u8
    }

    /// The first run of bytes that are in no hole, within a mapped range of this PE's copy.
    fn first_run(&self, range: Range<usize>) -> Option<Range<usize>> {
        let (bytes, page) = (self.bytes(self.own, range.clone()), mapping::page_size());
        let start = range.start + (self.files.first_data(bytes.clone())? - bytes.start);
        // Asking the file where the data ends could walk all the rest of it. A page in swap only
        // ends the run early, and starts the next.
        let next = (start + 1).next_multiple_of(page).min(range.end);
        let (address, len) = (self.own_pointer(next) as usize, LONGEST_RUN.min(range.end - next));
        let pages = mapping::residence(address..address + len).take_while(|is| *is).count();
        Some(start..range.end.min(next + pages * page))
    }

    /// # Safety
    /// The range is mapped, and nothing else uses it.
    unsafe fn zero_data(&self, mut range: Range<usize>) {
        while let Some(run) = self.first_run(range.clone()) {
            // SAFETY: passed on from the caller.
            unsafe { self.own_pointer(run.start).write_bytes(0, run.len()) };
            range.start = run.end;
        }
    }

    /// Zeroes a range of this PE's copy. Unless that is small, its holes stay as they are.
    ///
    /// # Safety
    /// Nothing else uses the range.
    pub unsafe fn zero(&self, range: Range<usize>) {
        // What is not mapped was never used, or has been released.
        let range = range.start..range.end.min(self.window.mapped(self.own));
        if range.len() > PAGE {
            // SAFETY: it is mapped, and the caller vouches for its users.
            unsafe { self.zero_data(range) };
        } else if !range.is_empty() {
            // SAFETY: as above.
            unsafe { self.own_pointer(range.start).write_bytes(0, range.len()) };
        }
    }

    /// Copies a range to another place in this PE's copy. Unless the range is small, its holes take
    /// no memory in either place.
    ///
    /// # Safety
    /// Both places are mapped, and nothing else uses them.
    pub unsafe fn copy(&self, from: Range<usize>, to: usize) {
        // It goes upwards, so it would overwrite what it has yet to read.
        assert!(to <= from.start || from.end <= to, "a block moves up over itself");
        let (moved, mut done) = (|offset: usize| to + (offset - from.start), from.start);
        while done < from.end {
            let rest = done..from.end;
            let run = if from.len() > PAGE { self.first_run(rest) } else { Some(rest) };
            let run = run.unwrap_or(from.end..from.end);
            let (source, dest) = (self.own_pointer(run.start), self.own_pointer(moved(run.start)));
            // SAFETY: passed on from the caller.
            unsafe {
                // A hole reads as zeros, and its new place may hold an earlier block's bytes.
                self.zero_data(moved(done)..moved(run.start));
                dest.copy_from(source, run.len());
            }
            done = run.end;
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
