//! Records each live allocation of the heaps and the created spaces, with the place where the
//! program made it, so that reports can say what an address is.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use parking_lot::Mutex;
use symheap_base::{Site, symbols};
use symheap_memory::Spaces;

#[derive(Clone, Copy)]
struct Block {
    size: usize,
    site: Site,
}

/// The blocks by address. They have a lock of their own, because a heap's is held through a
/// barrier, which may be the very wait that is being reported.
#[derive(Default)]
pub struct Blocks(Mutex<BTreeMap<usize, Block>>);

impl Blocks {
    pub(crate) fn insert(&self, address: usize, size: usize, site: Site) {
        self.0.lock().insert(address, Block { size, site });
    }

    pub(crate) fn remove(&self, address: usize) {
        self.0.lock().remove(&address);
    }

    /// A space's destruction calls this after it has hidden the space, and before it unmaps it.
    pub(crate) fn remove_within(&self, range: Range<usize>) {
        self.0.lock().retain(|address, _| !range.contains(address));
    }

    /// Runs `look` while no space can be unmapped, unless the lock stays taken for `patience`.
    pub(crate) fn while_mapped<T>(
        &self,
        patience: Duration,
        look: impl FnOnce() -> T,
    ) -> Option<T> {
        let _held = self.0.try_lock_for(patience)?;
        Some(look())
    }

    /// The block that holds an address, and how far into it that is.
    fn at(&self, address: usize) -> Option<(usize, Block)> {
        let blocks = self.0.lock();
        let (start, block) = blocks.range(..=address).next_back()?;
        Some((address - start, *block)).filter(|(offset, _)| *offset < block.size)
    }

    pub fn holds(&self, address: usize) -> bool {
        self.at(address).is_some()
    }

    /// What a report calls an address. It is the same on every PE, so their lines can be merged.
    pub fn name(&self, spaces: &Spaces, address: usize) -> String {
        let within =
            |offset, whole| if offset == 0 { whole } else { format!("byte {offset} of {whole}") };
        if let Some((offset, block)) = self.at(address) {
            let site =
                block.site.describe().map_or(String::new(), |site| format!(" allocated {site}"));
            return within(offset, format!("a heap block of {} bytes{site}", block.size));
        }
        match (symbols::variable(address), spaces.find(address, 1)) {
            (Some((name, offset)), _) => within(offset, name),
            (None, Ok(at)) => format!("byte {} of {}", at.place().offset, at.space_name()),
            (None, Err(_)) => "memory that has been freed".into(),
        }
    }
}
