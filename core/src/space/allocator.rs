//! Hands out offsets in a space. It is deterministic, so PEs that make the same calls get the
//! same offsets; and it lives outside the space, which a GPU may own and a stray put may hit.

use std::collections::{BTreeMap, BTreeSet};

/// Blocks start and end on cache lines, so that unrelated flags do not slow each other.
const GRAIN: usize = 64;

pub struct Allocator {
    capacity: usize,
    /// The size asked for, by offset.
    blocks: BTreeMap<usize, usize>,
    /// The gaps between blocks, as (size, offset), for best fit.
    gaps: BTreeSet<(usize, usize)>,
}

impl Allocator {
    pub fn new(capacity: usize) -> Self {
        let capacity = capacity / GRAIN * GRAIN;
        Self { capacity, blocks: BTreeMap::new(), gaps: BTreeSet::from([(capacity, 0)]) }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn free_bytes(&self) -> usize {
        self.gaps.iter().map(|(size, _)| size).sum()
    }

    /// The end of the highest block.
    pub fn top(&self) -> usize {
        self.end_of_block_before(self.capacity)
    }

    pub fn size_of(&self, offset: usize) -> Option<usize> {
        self.blocks.get(&offset).copied()
    }

    fn end_of_block_before(&self, offset: usize) -> usize {
        self.blocks
            .range(..offset)
            .next_back()
            .map_or(0, |(start, size)| start + size.next_multiple_of(GRAIN))
    }

    /// The free range around `offset`, which is in no block.
    fn gap_at(&self, offset: usize) -> (usize, usize) {
        let end = self.blocks.range(offset..).next().map_or(self.capacity, |(start, _)| *start);
        (self.end_of_block_before(offset), end)
    }

    /// `size` is not 0, and `alignment` is a power of two.
    pub fn allocate(&mut self, size: usize, alignment: usize) -> Option<usize> {
        let rounded = size.checked_next_multiple_of(GRAIN)?;
        let offset = self.gaps.range((rounded, 0)..).find_map(|&(room, start)| {
            start
                .checked_next_multiple_of(alignment)
                .filter(|offset| offset - start <= room - rounded)
        })?;
        self.occupy(offset, size);
        Some(offset)
    }

    fn occupy(&mut self, offset: usize, size: usize) {
        let ((start, end), after) = (self.gap_at(offset), offset + size.next_multiple_of(GRAIN));
        self.gaps.remove(&(end - start, start));
        self.gaps.extend(
            [(offset - start, start), (end - after, after)].into_iter().filter(|gap| gap.0 > 0),
        );
        self.blocks.insert(offset, size);
    }

    /// Returns the block's size, or `None` if no block starts there.
    pub fn free(&mut self, offset: usize) -> Option<usize> {
        let size = self.blocks.remove(&offset)?;
        let ((start, end), after) = (self.gap_at(offset), offset + size.next_multiple_of(GRAIN));
        self.gaps.remove(&(offset - start, start));
        self.gaps.remove(&(end - after, after));
        self.gaps.insert((end - start, start));
        Some(size)
    }

    /// Gives a live block a new size, not 0: where it is if there is room, or else in a range
    /// that may overlap the old one. On failure the block stays as it was.
    pub fn resize(&mut self, offset: usize, size: usize) -> Option<usize> {
        let old = self.free(offset)?;
        if size <= self.gap_at(offset).1 - offset {
            self.occupy(offset, size);
            return Some(offset);
        }
        let moved = self.allocate(size, 1);
        if moved.is_none() {
            self.occupy(offset, old);
        }
        moved
    }

    /// Puts the block that `resize` has just left at `moved` back as it was.
    pub fn undo_resize(&mut self, moved: usize, offset: usize, size: usize) {
        self.free(moved);
        self.occupy(offset, size);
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

    #[test]
    fn absurd_requests_fail() {
        let mut allocator = Allocator::new(CAPACITY);
        assert_eq!(allocator.allocate(1, 1), Some(0));
        assert_eq!(allocator.allocate(usize::MAX, 1), None);
        assert_eq!(allocator.allocate(1, 1 << 63), None);
        assert_eq!((allocator.resize(0, usize::MAX), allocator.size_of(0)), (None, Some(1)));
    }
}
