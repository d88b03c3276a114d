//! Spaces by address, and those that the program has created by index too.
//!
//! A created host space is mapped on whole *granules* of the address space, which nothing else
//! shares. So one load finds it from an address, and a thread that is not using a space never looks
//! at it. The heap and the static data are entered too, so that all cost the same to find.

use std::collections::VecDeque;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use parking_lot::{Mutex, RwLock};
use symheap_proxy::Side;
use symheap_proxy::descriptor::SpaceId;

use crate::mapping::Mapping;
use crate::space::Space;
use crate::window::Window;

pub const GRANULE: usize = 128 << 20;
/// They cover 47 bits, which is more than the span that Linux maps in.
const GRANULES: usize = 1 << 20;
/// The indices below this are the library's own spaces.
pub const FIRST_INDEX: usize = 4;
pub const INDICES: usize = 256;
/// Destroyed spaces whose addresses are kept from reuse, so that a stale pointer is recognised.
const REMEMBERED: usize = 64;

/// Which indices are in use here, or about to be.
pub struct Claims {
    pub taken: [u8; INDICES / 8],
    /// By index: more than that of any space that it has had.
    pub generations: [u64; INDICES],
}

pub struct Table {
    /// `GRANULES` pointers, most of which are never touched.
    by_granule: Mapping,
    by_index: [AtomicPtr<Space>; INDICES],
    live: RwLock<Vec<Arc<Space>>>,
    destroyed: Mutex<VecDeque<(Arc<Space>, Option<Window>)>>,
    pub claims: Mutex<Claims>,
}

pub fn index_of(id: SpaceId) -> usize {
    usize::from(id) % INDICES
}

impl Claims {
    /// Returns whether that changed it.
    pub fn set(&mut self, index: usize, taken: bool) -> bool {
        let (byte, bit) = (&mut self.taken[index / 8], 1 << (index % 8));
        let changes = (*byte & bit != 0) != taken;
        *byte ^= if changes { bit } else { 0 };
        changes
    }
}

impl Table {
    pub fn new() -> nix::Result<Self> {
        Ok(Self {
            by_granule: Mapping::zeroed(GRANULES * size_of::<usize>())?,
            by_index: [const { AtomicPtr::new(ptr::null_mut()) }; INDICES],
            live: RwLock::default(),
            destroyed: Mutex::default(),
            claims: Mutex::new(Claims { taken: [0; INDICES / 8], generations: [0; INDICES] }),
        })
    }

    #[inline(always)]
    fn granule(&self, address: usize) -> &AtomicPtr<Space> {
        // SAFETY: the mapping holds that many pointers, and all zeros is a null one.
        unsafe {
            &*(self.by_granule.start as *const AtomicPtr<Space>).add(address / GRANULE % GRANULES)
        }
    }

    /// The host space that probably holds an address.
    #[inline(always)]
    pub fn around(&self, address: usize) -> Option<&Space> {
        // SAFETY: the program may not destroy a space that it is using. Acquire pairs with `cover`.
        unsafe { self.granule(address).load(Acquire).as_ref() }
    }

    /// For the engine, which is made to forget a space before that is freed.
    #[inline]
    pub fn get(&self, id: SpaceId) -> Option<&Space> {
        // SAFETY: as said. Acquire pairs with `point`.
        unsafe { self.by_index[index_of(id)].load(Acquire).as_ref() }.filter(|space| space.id == id)
    }

    /// The space of either side that holds an address.
    pub fn search(&self, address: usize) -> Option<&Space> {
        let live = self.live.read();
        let found = live.iter().find(|space| space.holds(address))?;
        // SAFETY: as in `around`.
        Some(unsafe { &*Arc::as_ptr(found) })
    }

    pub fn was_destroyed(&self, address: usize) -> bool {
        self.destroyed.lock().iter().any(|(space, _)| space.holds(address))
    }

    /// As `was_destroyed`, where nothing else can have been given the address.
    pub fn is_kept_empty(&self, address: usize) -> bool {
        let destroyed = self.destroyed.lock();
        destroyed.iter().any(|(space, kept)| kept.is_some() && space.holds(address))
    }

    fn cover(&self, space: &Space, len: usize, to: *const Space) {
        let granules = (space.base / GRANULE * GRANULE..space.base + len).step_by(GRANULE);
        for address in granules.filter(|_| space.side == Side::Host && len > 0) {
            self.granule(address).store(to.cast_mut(), Release);
        }
    }

    /// Enters what one of the library's own spaces has grown to.
    ///
    /// # Safety
    /// The space stays where it is for as long as the table is used.
    pub unsafe fn enter(&self, space: &Space) {
        self.cover(space, space.size.load(Relaxed), space);
    }

    fn point(&self, space: &Space, to: *const Space) {
        self.by_index[index_of(space.id)].store(to.cast_mut(), Release);
        self.cover(space, space.stride, to);
    }

    pub fn insert(&self, space: &Arc<Space>) {
        self.live.write().push(space.clone());
        self.point(space, Arc::as_ptr(space));
    }

    pub fn remove(&self, space: &Arc<Space>) {
        self.point(space, ptr::null());
        self.live.write().retain(|live| !Arc::ptr_eq(live, space));
    }

    /// Keeps a removed space's addresses for a while, and frees its index.
    pub fn bury(&self, space: Arc<Space>, window: Option<Window>) {
        self.claims.lock().set(index_of(space.id), false);
        let destroyed = &mut *self.destroyed.lock();
        destroyed.drain(..(destroyed.len() + 1).saturating_sub(REMEMBERED));
        destroyed.push_back((space, window));
    }
}
