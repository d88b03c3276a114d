//! Which host pages are registered with the GPU. Registering pins, so it follows a space's use.

use std::collections::HashMap;
use std::ops::Range;

/// Regions that grow at their end. Each is registered in pieces, which must not overlap and cannot
/// be merged while kernels run.
pub struct Pinned {
    page: usize,
    /// By region's start: the end of its registered part.
    ends: HashMap<usize, usize>,
}

impl Pinned {
    pub fn new(page: usize) -> Self {
        Self { page, ends: HashMap::new() }
    }

    /// Has `register` add whatever is missing from the first `bytes` of the region at `start`.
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

    /// Returns whether any of the region at `start`, which is on a page's edge, was registered.
    pub fn forget(&mut self, start: usize) -> bool {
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
        let mut pinned = Pinned::new(0x1000);
        assert_eq!(added(&mut pinned, 0x10000, 0), None);
        assert_eq!(added(&mut pinned, 0x10000, 1), Some(0x10000..0x11000));
        assert_eq!(added(&mut pinned, 0x10000, 0x2001), Some(0x11000..0x13000));
        for no_larger in [0x3000, 8] {
            assert_eq!(added(&mut pinned, 0x10000, no_larger), None);
        }
        assert_eq!(added(&mut pinned, 0x80010, 0x1000), Some(0x80000..0x82000));
    }

    #[test]
    fn a_failed_piece_is_asked_for_again() {
        let mut pinned = Pinned::new(0x1000);
        assert_eq!(pinned.cover(0x10000, 1, Err), Err(0x10000..0x11000));
        assert_eq!(added(&mut pinned, 0x10000, 1), Some(0x10000..0x11000));
    }
}
