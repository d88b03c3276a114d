//! Tracks which host pages have been registered with a GPU's driver, and decides which to add.
//!
//! Registering pins the pages and is slow, so it follows a space's growth. The driver may refuse,
//! and kernels then reach the rest of the space through the proxy.

use std::collections::HashMap;
use std::ops::Range;

use symheap_memory::{STATICS, SpaceView};

use crate::state::{PIECE_COUNT, SPACE_COUNT};
use crate::variables::{pieces, variables};

/// The bytes of static data to try once the driver has refused all of it.
const SMALL_STATICS: usize = 8 << 20;

/// What kernels can reach of one of the library's spaces.
#[derive(Clone)]
pub struct Reach {
    /// How many bytes from the space's start are pinned in every PE's copy on this node.
    pub everywhere: usize,
    /// The ranges that are pinned in this PE's own copy.
    pub own: Vec<Range<usize>>,
}

/// The registered part of each copy of a space, which grows at its end. Each growth is registered
/// as a piece of its own, because pieces must not overlap and cannot be merged while kernels run.
pub struct Pinned {
    page: usize,
    /// For the copy that starts at each address, the end of its registered part.
    ends: HashMap<usize, usize>,
    /// Likewise, the fewest bytes that were refused. No more is tried, since a refusal can take
    /// seconds.
    refused: HashMap<usize, usize>,
    /// The most static data to pin, and what was pinned of it, which is decided once.
    static_limit: usize,
    statics: Option<Reach>,
}

impl Pinned {
    pub fn new(page: usize, static_limit: usize) -> Self {
        Self { page, ends: HashMap::new(), refused: HashMap::new(), static_limit, statics: None }
    }

    /// Has `register` add whatever is missing from the first `bytes` of the copy at `start`.
    pub fn cover<E>(
        &mut self,
        start: usize,
        bytes: usize,
        register: impl FnOnce(Range<usize>) -> Result<(), E>,
    ) -> Result<(), E> {
        let end = self.ends.entry(start).or_insert(start - start % self.page);
        let missing = *end..(start + bytes).next_multiple_of(self.page);
        if !missing.is_empty() {
            register(missing.clone())?;
            *end = missing.end;
        }
        Ok(())
    }

    /// As `cover`, but a refusal is no error. Returns how many of the bytes are registered.
    pub fn try_cover<E>(
        &mut self,
        start: usize,
        bytes: usize,
        register: impl FnOnce(Range<usize>) -> Result<(), E>,
    ) -> usize {
        let may_succeed = self.refused.get(&start).is_none_or(|refused| bytes < *refused);
        if may_succeed && self.cover(start, bytes, register).is_err() {
            self.refused.insert(start, bytes);
        }
        self.ends.get(&start).map_or(0, |end| end.saturating_sub(start).min(bytes))
    }

    /// Registers what it can of one of the library's host spaces, this PE's own copy first.
    pub fn reach<E>(
        &mut self,
        view: SpaceView,
        register: impl Fn(Range<usize>) -> Result<(), E>,
    ) -> Reach {
        if view.id != STATICS {
            return self.prefix(view, true, &register);
        }
        let reach = self.statics.take().unwrap_or_else(|| self.choose_statics(view, &register));
        self.statics.insert(reach).clone()
    }

    /// Registers as long a prefix as it can of this PE's copy, and then of its neighbours'.
    fn prefix<E>(
        &mut self,
        view: SpaceView,
        with_neighbours: bool,
        register: &impl Fn(Range<usize>) -> Result<(), E>,
    ) -> Reach {
        let own = self.try_cover(view.base, view.size, register);
        let neighbours = view.copies.iter().filter(|copy| ![0, view.base].contains(copy));
        let everywhere = neighbours.fold(own, |bytes, copy| {
            self.try_cover(*copy, if with_neighbours { bytes } else { 0 }, register)
        });
        Reach { everywhere, own: Vec::from_iter(Some(view.base..view.base + own)) }
    }

    /// Registers all of the static data if it can, and otherwise the pieces with small variables.
    fn choose_statics<E>(
        &mut self,
        view: SpaceView,
        register: &impl Fn(Range<usize>) -> Result<(), E>,
    ) -> Reach {
        let mut limit = self.static_limit;
        if view.size <= limit {
            let copies = view.copies.iter().filter(|copy| **copy != 0).count();
            let reach = self.prefix(view, view.size * copies <= limit, register);
            if reach.own[0].len() == view.size {
                return reach;
            }
            limit = SMALL_STATICS;
        }
        // Leave room in the kernels' list for a piece of each other space, and for the closing
        // zeros.
        let most = PIECE_COUNT - SPACE_COUNT;
        let mut own =
            pieces(view.base..view.base + view.size, variables(), (limit, most), self.page);
        own.retain(|piece| self.try_cover(piece.start, piece.len(), register) != 0);
        Reach { everywhere: 0, own }
    }

    /// Forgets the copy at `start`, which is page-aligned. Returns whether any of it was
    /// registered.
    pub fn forget(&mut self, start: usize) -> bool {
        self.refused.remove(&start);
        self.ends.remove(&start).is_some_and(|end| end > start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn added(pinned: &mut Pinned, start: usize, bytes: usize) -> Option<Range<usize>> {
        let mut added = None;
        let record = |pages| {
            added = Some(pages);
            Ok::<_, ()>(())
        };
        pinned.cover(start, bytes, record).unwrap();
        added
    }

    #[test]
    fn a_region_is_registered_once_in_whole_pages_as_it_grows() {
        let mut pinned = Pinned::new(0x1000, 0);
        assert_eq!(added(&mut pinned, 0x10000, 0), None);
        assert_eq!(added(&mut pinned, 0x10000, 1), Some(0x10000..0x11000));
        assert_eq!(added(&mut pinned, 0x10000, 0x2001), Some(0x11000..0x13000));
        for no_larger in [0x3000, 8] {
            assert_eq!(added(&mut pinned, 0x10000, no_larger), None);
        }
        assert_eq!(added(&mut pinned, 0x80010, 0x1000), Some(0x80000..0x82000));
    }

    #[test]
    fn only_less_is_tried_after_a_refusal() {
        let mut pinned = Pinned::new(0x1000, 0);
        assert_eq!(pinned.try_cover(0x10000, 0x1000, |_| Ok::<_, ()>(())), 0x1000);
        assert_eq!(pinned.try_cover(0x10000, 0x8000, Err), 0x1000);
        assert_eq!(pinned.try_cover(0x10000, 0x9000, |_| Ok::<_, ()>(())), 0x1000);
        assert_eq!(pinned.try_cover(0x10000, 0x2000, |_| Ok::<_, ()>(())), 0x2000);
    }

    #[test]
    fn a_failed_piece_is_asked_for_again() {
        let mut pinned = Pinned::new(0x1000, 0);
        assert_eq!(pinned.cover(0x10000, 1, Err), Err(0x10000..0x11000));
        assert_eq!(added(&mut pinned, 0x10000, 1), Some(0x10000..0x11000));
    }
}
