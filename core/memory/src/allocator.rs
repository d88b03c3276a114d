//! Places blocks in a space. It is deterministic, so PEs that make the same calls get the same
//! offsets. Its records live outside the space, which a GPU may own and a stray put may hit.
//!
//! A *gap* is the free range between two blocks or above the highest, and a *hole* is a gap below
//! the highest block. A block goes in the smallest hole that fits it, or else on top.
//!
//! Aligned blocks leave many holes that are large enough for the next block, but not once it is
//! aligned. So only a few such holes are tried, and then one that is large enough at any alignment.
//! Only when there is no room on top does an alignment get an index of its own, which finds any fit
//! but slows every later call.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Blocks start and end on cache lines, so that unrelated flags do not slow each other.
const GRAIN: usize = 64;
/// How many holes are tried that may turn out too small once the block is aligned.
const TRIES: usize = 8;

/// The holes that have room at one alignment.
struct Index {
    alignment: usize,
    /// For each hole: the bytes from its first aligned offset to its end, and that offset.
    holes: BTreeSet<(usize, usize)>,
}

/// An entry of an `Index`, if the range has room at that alignment.
fn room_in(free: &Range<usize>, alignment: usize) -> Option<(usize, usize)> {
    let offset = free.start.checked_add(alignment - 1)? & !(alignment - 1);
    (offset < free.end).then(|| (free.end - offset, offset))
}

/// Where an entry of `Allocator::blocks` ends, with its padding.
fn end_of((offset, size): (&usize, &usize)) -> usize {
    offset + size.next_multiple_of(GRAIN)
}

pub struct Allocator {
    capacity: usize,
    free_bytes: usize,
    /// The size asked for, by offset.
    blocks: BTreeMap<usize, usize>,
    /// Sorted by alignment.
    indices: Vec<Index>,
}

impl Allocator {
    pub fn new(capacity: usize) -> Self {
        let capacity = capacity / GRAIN * GRAIN;
        Self { capacity, free_bytes: capacity, blocks: BTreeMap::new(), indices: Vec::new() }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn free_bytes(&self) -> usize {
        self.free_bytes
    }

    /// The end of the highest block.
    pub fn top(&self) -> usize {
        self.blocks.last_key_value().map_or(0, end_of)
    }

    pub fn size_of(&self, offset: usize) -> Option<usize> {
        self.blocks.get(&offset).copied()
    }

    /// The gaps between blocks, from the one at or after `offset`. Some are empty, and the last has
    /// no end.
    pub fn gaps_from(&self, offset: usize) -> impl Iterator<Item = Range<usize>> {
        let mut start = self.blocks.range(..offset).next_back().map_or(0, end_of);
        self.blocks.range(offset..).map(Some).chain([None]).map(move |block| {
            let (end, next) = block.map_or((usize::MAX, 0), |block| (*block.0, end_of(block)));
            std::mem::replace(&mut start, next)..end
        })
    }

    /// The gap around `offset`, which is in no block.
    fn gap_at(&self, offset: usize) -> Range<usize> {
        self.gaps_from(offset).next().expect("there is a last gap")
    }

    /// The index for an alignment, which is built at its first use.
    fn index(&mut self, alignment: usize) -> &Index {
        let found = self.indices.binary_search_by_key(&alignment, |index| index.alignment);
        if let Err(place) = found {
            let holes = self.gaps_from(0).filter(|gap| gap.end != usize::MAX);
            let holes = holes.filter_map(|hole| room_in(&hole, alignment)).collect();
            self.indices.insert(place, Index { alignment, holes });
        }
        &self.indices[found.unwrap_or_else(|place| place)]
    }

    /// Adds a gap to the indices, or removes it. The gap on top is in none.
    fn list(&mut self, gap: Range<usize>, exists: bool) {
        for Index { alignment, holes } in &mut self.indices {
            // What has no room at one alignment has none at a larger one.
            match room_in(&gap, *alignment).filter(|_| gap.end != usize::MAX) {
                Some(entry) if exists => holes.insert(entry),
                Some(entry) => holes.remove(&entry),
                None => break,
            };
        }
    }

    /// Returns the new block's offset. `size` is not 0, and `alignment` is a power of two.
    pub fn allocate(&mut self, size: usize, alignment: usize) -> Option<usize> {
        let (rounded, alignment) = (size.checked_next_multiple_of(GRAIN)?, alignment.max(GRAIN));
        let fit = |gap: Range<usize>| {
            let (room, offset) = room_in(&gap, alignment)?;
            (room >= rounded).then_some((offset, gap))
        };
        let holes = &self.index(GRAIN).holes;
        let from = |least| holes.range((least, 0)..).map(|(room, start)| *start..start + room);
        let may_fit = from(rounded).next().is_some();
        let hole = from(rounded).take(TRIES).find_map(fit);
        let hole = hole.or_else(|| from(rounded.saturating_add(alignment - GRAIN)).find_map(fit));
        let above = || fit(self.top()..self.capacity).map(|(at, gap)| (at, gap.start..usize::MAX));
        let (offset, gap) = hole.or_else(above).or_else(|| {
            let holes = may_fit.then(|| &self.index(alignment).holes)?;
            let (_, offset) = *holes.range((rounded, 0)..).next()?;
            Some((offset, self.gap_at(offset)))
        })?;
        self.occupy(gap, offset, size);
        Some(offset)
    }

    /// Puts a block at `offset` in a gap.
    fn occupy(&mut self, Range { start, end }: Range<usize>, offset: usize, size: usize) {
        let after = end_of((&offset, &size));
        self.list(start..end, false);
        self.list(start..offset, true);
        self.list(after..end, true);
        self.blocks.insert(offset, size);
        self.free_bytes -= after - offset;
    }

    /// Returns the block's size, or `None` if no block starts there.
    pub fn free(&mut self, offset: usize) -> Option<usize> {
        let size = self.blocks.remove(&offset)?;
        let (Range { start, end }, after) = (self.gap_at(offset), end_of((&offset, &size)));
        self.list(start..offset, false);
        self.list(after..end, false);
        self.list(start..end, true);
        self.free_bytes += after - offset;
        Some(size)
    }

    /// Gives a live block a new size, not 0: where it is if there is room, or else in a range
    /// that may overlap the old one. On failure the block stays as it was.
    pub fn resize(&mut self, offset: usize, size: usize) -> Option<usize> {
        let old = self.free(offset)?;
        if size <= self.gap_at(offset).end.min(self.capacity) - offset {
            self.occupy(self.gap_at(offset), offset, size);
            return Some(offset);
        }
        let moved = self.allocate(size, 1);
        if moved.is_none() {
            self.occupy(self.gap_at(offset), offset, old);
        }
        moved
    }

    /// Puts the block that `resize` has just left at `moved` back as it was.
    pub fn undo_resize(&mut self, moved: usize, offset: usize, size: usize) {
        self.free(moved);
        self.occupy(self.gap_at(offset), offset, size);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const CAPACITY: usize = 256 * GRAIN;

    /// The plain model: who owns each grain.
    struct Model(Vec<Option<usize>>);

    impl Model {
        fn is_free(&self, offset: usize, size: usize) -> bool {
            let grains = self.0.get(offset / GRAIN..(offset + size).div_ceil(GRAIN));
            grains.is_some_and(|grains| grains.iter().all(Option::is_none))
        }

        fn has_room(&self, size: usize, alignment: usize) -> bool {
            (0..CAPACITY).step_by(alignment.max(GRAIN)).any(|offset| self.is_free(offset, size))
        }

        fn take(&mut self, offset: usize, size: usize) {
            assert!(offset.is_multiple_of(GRAIN) && self.is_free(offset, size));
            self.0[offset / GRAIN..(offset + size).div_ceil(GRAIN)].fill(Some(offset));
        }

        fn release(&mut self, offset: usize) {
            self.0
                .iter_mut()
                .filter(|owner| **owner == Some(offset))
                .for_each(|owner| *owner = None);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn agrees_with_the_model(calls in prop::collection::vec((0..4, 1..3000usize, 0..12u32, 0..99usize), 1..200)) {
            let (mut allocator, mut model) = (Allocator::new(CAPACITY), Model(vec![None; CAPACITY / GRAIN]));
            let mut live: Vec<(usize, usize)> = Vec::new();
            for (call, size, shift, pick) in calls {
                if call < 2 || live.is_empty() {
                    let offset = allocator.allocate(size, 1 << shift);
                    prop_assert_eq!(offset.is_some(), model.has_room(size, 1 << shift));
                    prop_assert!(offset.unwrap_or(0).is_multiple_of(1 << shift));
                    live.extend(offset.inspect(|offset| model.take(*offset, size)).map(|offset| (offset, size)));
                } else {
                    let (offset, old) = live.swap_remove(pick % live.len());
                    model.release(offset);
                    if call == 2 {
                        prop_assert_eq!((allocator.free(offset), allocator.free(offset)), (Some(old), None));
                    } else {
                        let moved = allocator.resize(offset, size);
                        prop_assert_eq!(moved.is_some(), model.has_room(size, 1));
                        prop_assert_eq!(moved == Some(offset), model.is_free(offset, size));
                        let block = moved.map_or((offset, old), |moved| (moved, size));
                        model.take(block.0, block.1);
                        live.push(block);
                    }
                }
                prop_assert_eq!(allocator.free_bytes(), model.0.iter().filter(|owner| owner.is_none()).count() * GRAIN);
                prop_assert_eq!(allocator.top(), model.0.iter().rposition(Option::is_some).map_or(0, |last| (last + 1) * GRAIN));
            }
        }
    }

    /// Each block leaves a hole that is large enough for the next, but not at its alignment.
    #[test]
    fn the_one_hole_that_fits_is_found_among_misplaced_ones() {
        let mut allocator = Allocator::new(100 * 4096);
        for count in 0..100 {
            assert_eq!(allocator.allocate(GRAIN, 4096), Some(count * 4096));
        }
        assert_eq!(allocator.indices.len(), 1);
        while allocator.allocate(4096 - GRAIN, 1).is_some_and(|offset| offset < 50 * 4096) {}
        allocator.free(20 * 4096);
        allocator.free(20 * 4096 + GRAIN);
        assert_eq!([(); 2].map(|()| allocator.allocate(128, 4096)), [Some(20 * 4096), None]);
    }

    #[test]
    fn absurd_requests_fail() {
        let mut allocator = Allocator::new(CAPACITY);
        assert_eq!(allocator.allocate(1, 1), Some(0));
        assert_eq!(allocator.allocate(usize::MAX, 1), None);
        assert_eq!(allocator.allocate(1, 1 << 63), None);
        assert_eq!((allocator.resize(0, usize::MAX), allocator.size_of(0)), (None, Some(1)));
    }
}
