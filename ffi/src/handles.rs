//! The values of `shmem_team_t`, `shmem_ctx_t` and a created space's handle, and the table that
//! finds the object behind one.
//!
//! A handle is an index and a serial number rather than an address, so one that has been
//! destroyed is recognised, even after its place is reused.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use parking_lot::Mutex;

pub type Handle = usize;

/// `SHMEM_TEAM_INVALID` and `SHMEM_CTX_INVALID`.
pub const INVALID: Handle = 0;
/// The most live handles of one kind.
pub const CAPACITY: usize = 1 << 14;

struct Slot<T> {
    /// The live handle with this index, or `INVALID`.
    handle: AtomicUsize,
    value: AtomicPtr<T>,
}

struct Ledger {
    serial: usize,
    /// Indices from here on have never been used.
    fresh: usize,
    spare: Vec<usize>,
}

pub struct Handles<T> {
    slots: [Slot<T>; CAPACITY],
    ledger: Mutex<Ledger>,
}

impl<T: Send + Sync> Handles<T> {
    pub const fn new() -> Self {
        Self {
            slots: [const {
                Slot { handle: AtomicUsize::new(INVALID), value: AtomicPtr::new(ptr::null_mut()) }
            }; CAPACITY],
            ledger: Mutex::new(Ledger { serial: 0, fresh: 0, spare: Vec::new() }),
        }
    }

    /// Makes the value only if there is room for it.
    pub fn insert(&self, make: impl FnOnce() -> T) -> Option<Handle> {
        let ledger = &mut *self.ledger.lock();
        let index = ledger.spare.pop().unwrap_or(ledger.fresh);
        self.fill(ledger, index, make)
    }

    /// As `insert`, at an index that the caller chooses and no live handle has. A table must use
    /// only one of the two.
    pub fn insert_at(&self, index: usize, value: T) -> Option<Handle> {
        let ledger = &mut *self.ledger.lock();
        ledger.spare.clear();
        self.fill(ledger, index, || value)
    }

    fn fill(&self, ledger: &mut Ledger, index: usize, make: impl FnOnce() -> T) -> Option<Handle> {
        let slot = self.slots.get(index)?;
        ledger.fresh = ledger.fresh.max(index + 1);
        ledger.serial += 1;
        let handle = ledger.serial * CAPACITY + index;
        slot.value.store(Box::into_raw(Box::new(make())), Relaxed);
        // Release pairs with the acquire in `get`.
        slot.handle.store(handle, Release);
        Some(handle)
    }

    /// Takes no lock. The specification forbids destroying a handle that another thread is using,
    /// so the value outlives the call that looks it up.
    #[inline]
    pub fn get(&self, handle: Handle) -> Option<&T> {
        let slot = &self.slots[handle % CAPACITY];
        // SAFETY: the value was stored before the handle, and is freed only by `take`.
        (handle != INVALID && slot.handle.load(Acquire) == handle)
            .then(|| unsafe { &*slot.value.load(Relaxed) })
    }

    /// The live handle with this index.
    pub fn at(&self, index: usize) -> Option<Handle> {
        Some(self.slots.get(index)?.handle.load(Relaxed)).filter(|handle| *handle != INVALID)
    }

    fn take(&self, ledger: &mut Ledger, handle: Handle) -> Option<T> {
        self.get(handle)?;
        let slot = &self.slots[handle % CAPACITY];
        slot.handle.store(INVALID, Relaxed);
        ledger.spare.push(handle % CAPACITY);
        // SAFETY: `insert` made the box, and the ledger's lock lets only one caller get here.
        Some(*unsafe { Box::from_raw(slot.value.load(Relaxed)) })
    }

    pub fn remove(&self, handle: Handle) -> Option<T> {
        self.take(&mut self.ledger.lock(), handle)
    }

    pub fn remove_if(&self, doomed: impl Fn(&T) -> bool) -> Vec<(Handle, T)> {
        let ledger = &mut *self.ledger.lock();
        let handles = self.slots[..ledger.fresh].iter().map(|slot| slot.handle.load(Relaxed));
        let handles = handles.filter(|handle| self.get(*handle).is_some_and(&doomed));
        handles.filter_map(|handle| Some((handle, self.take(ledger, handle)?))).collect()
    }
}
