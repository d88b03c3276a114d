//! A host space's copies on one node: their `Files`, mapped in a `Window`. A `Store` decides when
//! to map, zero or release a range, and this module does it.

use std::ops::Range;

use crate::files::{Files, Part};
use crate::mapping::{self, PAGE};
use crate::usage::CHUNK;
use crate::window::{Reclaim, Window};

/// The most bytes that `first_extent` examines in one call.
const LONGEST_EXTENT: usize = 1 << 20;

/// The copies lie one after another in the files, as they do in the window.
pub struct Copies {
    pub files: Files,
    pub window: Window,
    /// The index of this PE's copy.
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

    /// How much of a copy to map: `own` bytes of this PE's, and `others` of a neighbour's.
    fn length(&self, copy: usize, own: usize, others: usize) -> usize {
        self.window.stride().min(if copy == self.own { own } else { others })
    }

    /// Maps at least `own` bytes of this PE's copy, and `others` of each other. The files are open.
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

    /// Unmaps all but the first `own` bytes of this PE's copy, and the first `others` of each
    /// other.
    pub fn shrink(&mut self, own: usize, others: usize) {
        for copy in 0..self.window.copies() {
            self.window.truncate(copy, self.length(copy, own, others));
        }
    }

    /// The first stretch of bytes that are in no hole, within a mapped range of this PE's copy.
    fn first_extent(&self, range: Range<usize>) -> Option<Range<usize>> {
        let (bytes, page) = (self.bytes(self.own, range.clone()), mapping::page_size());
        let start = range.start + (self.files.first_data(bytes.clone())? - bytes.start);
        // Asking the file where the data ends could walk all the rest of it, so this counts the
        // pages in memory instead. A page in swap only ends the extent early, and starts the next.
        let next = (start + 1).next_multiple_of(page).min(range.end);
        let (address, len) =
            (self.window.address(self.own) + next, LONGEST_EXTENT.min(range.end - next));
        let pages = mapping::residence(address..address + len).take_while(|is| *is).count();
        Some(start..range.end.min(next + pages * page))
    }

    /// Zeroes the parts of a mapped range that are not holes, and so takes no new memory.
    fn zero_data(&self, mut range: Range<usize>) {
        while let Some(extent) = self.first_extent(range.clone()) {
            range.start = extent.end;
            self.window.zero(self.own, extent);
        }
    }

    /// Zeroes a range of this PE's copy. Unless the range is small, its holes stay holes.
    pub fn zero(&self, range: Range<usize>) {
        // What is not mapped was never used, or has been released.
        let range = self.window.mapped_part(self.own, &range);
        if range.len() > PAGE { self.zero_data(range) } else { self.window.zero(self.own, range) }
    }

    /// Copies a range to another place in this PE's copy. Both are mapped. Unless the range is
    /// small, its holes take no memory in either place.
    pub fn copy(&self, from: Range<usize>, to: usize) {
        // The loop goes upwards, so it would overwrite what it has yet to read.
        assert!(to <= from.start || from.end <= to, "a block moves up over itself");
        let (moved, mut done) = (|offset: usize| to + (offset - from.start), from.start);
        while done < from.end {
            let rest = done..from.end;
            let extent = if from.len() > PAGE { self.first_extent(rest) } else { Some(rest) };
            let Range { start, end } = extent.unwrap_or(from.end..from.end);
            // A hole reads as zeros, and its new place may hold an earlier block's bytes.
            self.zero_data(moved(done)..moved(start));
            self.window.copy_within(self.own, start..end, moved(start));
            done = end;
        }
    }

    /// Returns a range of this PE's copy to the machine. Returns false if it is locked in memory.
    /// Unlike a hole punched in the file, this invalidates libfabric's and MPI's cached
    /// registrations.
    pub fn release(&self, range: &Range<usize>) -> bool {
        self.window.drop_pages(self.own, range, Reclaim::Memory).is_ok()
    }

    /// Invalidates this process's cached registrations of a range of the neighbours' copies, which
    /// those may be releasing. It has some if the program has sent from a result of `shmem_ptr`.
    pub fn invalidate_neighbours(&self, range: &Range<usize>) {
        for copy in (0..self.window.copies()).filter(|copy| *copy != self.own) {
            let _ = self.window.drop_pages(copy, range, Reclaim::PageTables);
        }
    }

    /// Makes this PE's whole copy a hole.
    pub fn discard(&self) -> nix::Result<()> {
        self.files.punch(self.bytes(self.own, 0..self.window.stride()))
    }
}
