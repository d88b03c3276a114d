//! The stores of all of a PE's host spaces, which share one memory budget.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use symheap_base::Result;

use crate::budget::Budget;
use crate::copies::Copies;
use crate::store::{Pinning, Store};

/// The memory of a destroyed space, which is unmapped when this drops.
pub struct DestroyedStore(Arc<Store>);

impl Drop for DestroyedStore {
    fn drop(&mut self) {
        self.0.destroy();
    }
}

pub struct Stores {
    heap: Arc<Store>,
    /// The stores of the live spaces that the program has created on the host.
    created: Mutex<Vec<Arc<Store>>>,
    budget: Budget,
}

impl Stores {
    pub(crate) fn new(heap: Arc<Store>, budget: Budget) -> Self {
        Self { heap, created: Mutex::default(), budget }
    }

    pub fn heap(&self) -> &Store {
        &self.heap
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    pub fn insert(&self, store: Arc<Store>) {
        self.created.lock().push(store);
    }

    /// Removes a created space's store.
    ///
    /// # Safety
    /// Nothing uses the space's memory once the result has dropped, which is what `Space::created`
    /// was promised.
    pub unsafe fn destroy(&self, store: &Arc<Store>) -> DestroyedStore {
        self.created.lock().retain(|live| !Arc::ptr_eq(live, store));
        DestroyedStore(store.clone())
    }

    fn all(&self) -> Vec<Arc<Store>> {
        let created = self.created.lock();
        [self.heap.clone()].into_iter().chain(created.iter().cloned()).collect()
    }

    /// Maps a block of one store, if the memory limits allow it. `beside_heap` gives the bytes that
    /// this PE's other spaces hold in the node's file.
    pub(crate) fn map_block(
        &self,
        store: &Store,
        block: &Range<usize>,
        has_fabric: bool,
        beside_heap: impl Fn() -> usize,
    ) -> Result<()> {
        let check = || self.check_budget(block.len(), beside_heap);
        store.map_block(block, has_fabric, self.budget.has_limit().then_some(check))
    }

    /// Checks all the stores after an allocation of `asked` bytes, and returns how much more this
    /// PE could allocate.
    fn check_budget(&self, asked: usize, beside_heap: impl Fn() -> usize) -> Result<usize> {
        let stores = self.all();
        let demands = |touched: &dyn Fn(&Copies) -> usize| {
            Vec::from_iter(stores.iter().map(|store| store.demand(touched)))
        };
        // A file does not say whose pages it holds, so this is the mean of the node's copies.
        let touched = |copies: &Copies| {
            let others = if copies.files.is_shared() { beside_heap() } else { 0 };
            (copies.files.committed() / copies.window.copies()).saturating_sub(others)
        };
        let machine = nix::sys::sysinfo::sysinfo();
        let free_swap = machine.map_or(0, |machine| machine.swap_free() as usize);
        self.budget.check(asked, &demands(&|_| 0), || demands(&touched), free_swap)
    }

    /// Releases the memory that has been free for long. The hang monitor calls it at each tick. It
    /// does nothing in a job of several nodes, whose members must all release a segment at the same
    /// call.
    pub fn release_idle(&self, pinning: Pinning) {
        if !pinning.has_fabric {
            self.all().iter().for_each(|store| store.release_idle(pinning));
        }
    }
}
