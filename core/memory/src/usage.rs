//! Which parts of a host space may hold memory, and when a freed part should be released.
//!
//! A space is divided into *chunks*. A chunk that no block overlaps any more is released, unless
//! blocks of about that size have been freed from it twice before. The program then allocates in a
//! loop, and would fault every page in again on each iteration, so the chunk is *kept*. PEs that
//! make the same calls decide alike. This module only decides, and `Store` does the releasing.

use std::ops::Range;

pub const CHUNK: usize = 1 << 20;

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Free,
    InUse,
    /// Free, but not released. It has been so for this many of the hang monitor's ticks.
    Kept(u16),
}

#[derive(Clone, Copy, Default)]
struct Chunk {
    state: State,
    /// Beyond this many bytes the chunk is all zeros, and has no memory.
    dirty: u32,
    /// A bit for each power of two: whether a block of about that many chunks has been freed from
    /// this chunk once, and twice.
    once: u32,
    twice: u32,
}

#[derive(Default)]
pub struct Usage {
    /// The chunks up to the highest that has ever been used.
    chunks: Vec<Chunk>,
    dirty_bytes: usize,
    kept_chunks: usize,
}

/// Adds a range to a sorted list, as part of the last if it follows on.
fn append(ranges: &mut Vec<Range<usize>>, range: Range<usize>) {
    match ranges.last_mut() {
        Some(last) if last.end == range.start => last.end = range.end,
        _ => ranges.push(range),
    }
}

fn bytes_of(index: usize) -> Range<usize> {
    index * CHUNK..(index + 1) * CHUNK
}

impl Usage {
    /// The chunks that overlap a range and have ever been used.
    fn indices(&self, range: &Range<usize>) -> Range<usize> {
        range.start / CHUNK..range.end.div_ceil(CHUNK).min(self.chunks.len())
    }

    pub fn dirty_bytes(&self) -> usize {
        self.dirty_bytes
    }

    /// The end of the highest chunk that is dirty.
    pub fn end(&self) -> usize {
        self.chunks.iter().rposition(|chunk| chunk.dirty != 0).map_or(0, |last| bytes_of(last).end)
    }

    /// The parts of a range that may not be zero.
    pub fn dirty_in(&self, range: &Range<usize>) -> Vec<Range<usize>> {
        let mut parts = Vec::new();
        for index in self.indices(range) {
            let (start, dirty) = (index * CHUNK, self.chunks[index].dirty as usize);
            let part = start.max(range.start)..(start + dirty).min(range.end);
            if !part.is_empty() {
                append(&mut parts, part);
            }
        }
        parts
    }

    pub fn is_in_use(&self, range: &Range<usize>) -> bool {
        self.indices(range).any(|index| self.chunks[index].state == State::InUse)
    }

    /// The parts of a range, in whole chunks, that are neither in use nor kept.
    pub fn free_in(&self, range: &Range<usize>) -> Vec<Range<usize>> {
        let mut parts = Vec::new();
        let indices = range.start / CHUNK..range.end.div_ceil(CHUNK);
        indices
            .filter(|index| self.chunks.get(*index).is_none_or(|chunk| chunk.state == State::Free))
            .for_each(|index| append(&mut parts, bytes_of(index)));
        parts
    }

    /// Notes a new block. Returns whether the space has never reached so far.
    pub fn take(&mut self, block: &Range<usize>) -> bool {
        let count = block.end.div_ceil(CHUNK);
        let grows = count > self.chunks.len();
        if grows {
            self.chunks.resize(count, Chunk::default());
        }
        for index in self.indices(block) {
            let chunk = &mut self.chunks[index];
            let dirty = chunk.dirty.max((block.end - index * CHUNK).min(CHUNK) as u32);
            self.dirty_bytes += (dirty - chunk.dirty) as usize;
            self.kept_chunks -= usize::from(matches!(chunk.state, State::Kept(_)));
            (chunk.state, chunk.dirty) = (State::InUse, dirty);
        }
        grows
    }

    /// Notes that a block has been freed, and returns what to release. `gaps` are the allocator's
    /// from the block on. A block counts toward a loop only if it `was_used`.
    pub fn free(
        &mut self,
        block: &Range<usize>,
        gaps: impl Iterator<Item = Range<usize>>,
        was_used: bool,
    ) -> Vec<Range<usize>> {
        let class = u32::from(was_used) << (block.len() / CHUNK).max(1).ilog2().min(31);
        let (indices, mut released) = (self.indices(block), Vec::new());
        for gap in gaps.take_while(|gap| gap.start < block.end) {
            // The first chunk is never released. Some small programs read a freed block, and they
            // work with other libraries.
            let first = gap.start.div_ceil(CHUNK).max(indices.start).max(1);
            for index in first..(gap.end / CHUNK).min(indices.end) {
                let chunk = &mut self.chunks[index];
                if chunk.twice & class != 0 {
                    chunk.state = State::Kept(0);
                    self.kept_chunks += 1;
                } else {
                    chunk.state = State::Free;
                    chunk.twice |= chunk.once & class;
                    chunk.once |= class;
                    append(&mut released, bytes_of(index));
                }
            }
        }
        released
    }

    pub fn kept_bytes(&self) -> usize {
        self.kept_chunks * CHUNK
    }

    /// Counts a tick for each kept chunk, and returns those that had waited `ticks` already.
    pub fn expire(&mut self, ticks: u16) -> Vec<Range<usize>> {
        let mut released = Vec::new();
        let count = if self.kept_chunks == 0 { 0 } else { self.chunks.len() };
        for (index, chunk) in self.chunks[..count].iter_mut().enumerate() {
            match &mut chunk.state {
                State::Kept(age) if *age < ticks => *age += 1,
                State::Kept(_) => {
                    *chunk = Chunk { dirty: chunk.dirty, ..Chunk::default() };
                    self.kept_chunks -= 1;
                    append(&mut released, bytes_of(index));
                }
                State::Free | State::InUse => {}
            }
        }
        released
    }

    /// Notes that some free chunks have lost their memory.
    pub fn clean(&mut self, range: &Range<usize>) {
        for index in self.indices(range) {
            self.dirty_bytes -= std::mem::take(&mut self.chunks[index].dirty) as usize;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Allocator;

    struct Heap(Allocator, Usage);

    impl Heap {
        fn new() -> Self {
            Self(Allocator::new(1 << 30), Usage::default())
        }

        fn allocate(&mut self, size: usize) -> usize {
            let offset = self.0.allocate(size, 1).unwrap();
            self.1.take(&(offset..offset + size));
            offset
        }

        /// Returns how many chunks that released.
        fn free(&mut self, offset: usize) -> usize {
            let block = offset..offset + self.0.free(offset).unwrap();
            let released = self.1.free(&block, self.0.gaps_from(offset), true);
            released.iter().for_each(|range| self.1.clean(range));
            released.iter().map(|range| range.len() / CHUNK).sum()
        }

        fn cycle(&mut self, chunks: usize) -> usize {
            let block = self.allocate(chunks * CHUNK);
            self.free(block)
        }
    }

    #[test]
    fn a_chunk_goes_with_the_last_block_that_overlaps_it() {
        let mut heap = Heap::new();
        let blocks = [CHUNK + 64, 3 * CHUNK, 64].map(|size| heap.allocate(size));
        assert_eq!([1, 2, 0].map(|index| heap.free(blocks[index])), [2, 1, 1]);
        assert_eq!((heap.1.dirty_bytes(), heap.1.end()), (CHUNK, CHUNK));
    }

    #[test]
    fn a_loop_keeps_its_chunks_until_it_has_ended() {
        let mut heap = Heap::new();
        let released = [9, 40, 9, 40, 9, 40, 10, 41, 20].map(|chunks| heap.cycle(chunks));
        assert_eq!(released, [8, 39, 8, 39, 0, 0, 1, 1, 19]);
        assert_eq!(heap.1.kept_bytes(), 20 * CHUNK);
        assert_eq!([(); 3].map(|()| heap.1.expire(2).len()), [0, 0, 1]);
        assert_eq!((heap.1.kept_bytes(), heap.cycle(40)), (0, 20));
    }

    #[test]
    fn only_what_was_allocated_is_dirty() {
        let mut usage = Usage::default();
        usage.take(&(0..CHUNK + 100));
        usage.take(&(3 * CHUNK..3 * CHUNK + 7));
        assert_eq!(usage.dirty_in(&(50..9 * CHUNK)), [50..CHUNK + 100, 3 * CHUNK..3 * CHUNK + 7]);
    }
}
