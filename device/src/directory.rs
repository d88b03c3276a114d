//! Builds the hash table in which a kernel finds a created space from an address, in a few loads
//! however many spaces there are. `find`, in the headers' `call.hpp`, reads it.

use std::ops::Range;

use crate::state::{DIRECTORY_SLOTS, EXTENT_BYTES, SLOT_BYTES};

/// The value of a space's word in `SpaceTable::extents`.
pub fn extent(bytes: &Range<usize>) -> u64 {
    let (start, end) = (bytes.start / EXTENT_BYTES, bytes.end.div_ceil(EXTENT_BYTES));
    u64::from(start as u32) | ((end - start) as u64) << 32
}

/// The host's copy of `SpaceTable::directory`.
pub struct Directory(Vec<u64>);

impl Default for Directory {
    fn default() -> Self {
        Self(vec![0; DIRECTORY_SLOTS])
    }
}

/// The slot for the addresses whose quotient by `SLOT_BYTES` is `unit`.
fn slot(unit: usize) -> usize {
    unit as u32 as usize % DIRECTORY_SLOTS
}

impl Directory {
    /// Rebuilds the directory for these spaces, which come by rising index. Returns the first slot
    /// that has changed, and the words from there to the last slot that has.
    pub fn list(&mut self, spaces: impl Iterator<Item = (usize, Range<usize>)>) -> (usize, &[u64]) {
        let old = std::mem::take(self).0;
        for (index, bytes) in spaces {
            for unit in bytes.start / SLOT_BYTES..bytes.end.div_ceil(SLOT_BYTES) {
                let word = &mut self.0[slot(unit)];
                let first = if *word == 0 { index as u64 } else { *word & 0xffff };
                *word = first | (index as u64 + 1) << 16;
            }
        }
        let differs = |slot: &usize| old[*slot] != self.0[*slot];
        let start = (0..DIRECTORY_SLOTS).find(differs).unwrap_or(0);
        let end = (0..DIRECTORY_SLOTS).rfind(differs).map_or(0, |last| last + 1);
        (start, &self.0[start..end])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spaces_that_share_a_slot_widen_it_until_they_go() {
        let lap = DIRECTORY_SLOTS * SLOT_BYTES;
        let near = (4, 7 * SLOT_BYTES + 100..8 * SLOT_BYTES + 1);
        let far = (9, lap + 8 * SLOT_BYTES..lap + 9 * SLOT_BYTES);
        let mut directory = Directory::default();
        let mut list = |spaces: &[&(usize, Range<usize>)]| {
            let (start, words) = directory.list(spaces.iter().map(|space| (*space).clone()));
            (start, words.to_vec())
        };
        assert_eq!(list(&[&near]), (7, vec![0x5_0004; 2]));
        assert_eq!(list(&[&near, &far]), (8, vec![0xa_0004]));
        assert_eq!(list(&[&near, &far]), (0, vec![]));
        assert_eq!(list(&[&far]), (7, vec![0, 0xa_0009]));
    }
}
