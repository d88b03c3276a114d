//! Finds a space from an address with one load, and a created space from its id.
//!
//! A created host space is mapped on whole *granules* of the address space, which nothing else
//! shares. So one load finds it from an address, and a thread that is not using a space never looks
//! at it. The heap and the static data are entered too, so that all cost the same to find. A space
//! in the program's own pages gets only the granules that are free, and is otherwise searched for.

use std::collections::VecDeque;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use parking_lot::{Mutex, RwLock};
use symheap_proxy::Side;
use symheap_proxy::descriptor::SpaceId;

use crate::mapping::Mapping;
use crate::space::{GRANULE, Space};
use crate::store::Store;

/// This many granules cover 47 bits, which is more than the span that Linux maps in.
const GRANULES: usize = 1 << 20;
/// The indices below this are the library's own spaces.
pub const FIRST_INDEX: usize = 4;
/// A created space's id is a generation, times this, plus an index.
pub const INDICES: usize = 256;
/// How many destroyed spaces keep their addresses reserved, so that a stale pointer is recognised.
const REMEMBERED: usize = 64;

type Destroyed = (Arc<Space>, Option<Arc<Store>>);

/// The indices that this PE's spaces use, or that a creation under way has claimed.
pub struct Claims {
    /// A bit for each index.
    pub taken: [u8; INDICES / 8],
    /// By index: the lowest generation that no space with that index has had.
    pub generations: [u64; INDICES],
}

pub struct Table {
    /// `GRANULES` pointers, most of which are never touched.
    by_granule: Mapping,
    by_index: [AtomicPtr<Space>; INDICES],
    /// Owns the created spaces that the two tables above point to.
    live: RwLock<Vec<Arc<Space>>>,
    /// The latest destroyed spaces, oldest first, with the stores that reserve host ones' addresses.
    destroyed: Mutex<VecDeque<Destroyed>>,
    pub claims: Mutex<Claims>,
}

pub fn index_of(id: SpaceId) -> usize {
    usize::from(id) % INDICES
}

impl Claims {
    /// Marks an index as taken or free, and returns whether it was not so already.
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
            &*(self.by_granule.start() as *const AtomicPtr<Space>).add(address / GRANULE % GRANULES)
        }
    }

    #[inline(always)]
    fn load<'a>(&'a self, entry: &AtomicPtr<Space>) -> Option<&'a Space> {
        // SAFETY: an entry is cleared before its space is freed. The program may not destroy a
        // space that it is using, and the engine is made to forget one first. Acquire pairs with
        // the releases in `enter` and `replace`.
        unsafe { entry.load(Acquire).as_ref() }
    }

    /// The host space that was last entered for an address's granule. It may not hold the address.
    #[inline(always)]
    pub fn around(&self, address: usize) -> Option<&Space> {
        self.load(self.granule(address))
    }

    /// The live created space that has an id.
    #[inline]
    pub fn get(&self, id: SpaceId) -> Option<&Space> {
        self.load(&self.by_index[index_of(id)]).filter(|space| space.id == id)
    }

    /// The live created space that holds an address, on either side. It takes a lock.
    pub fn search(&self, address: usize) -> Option<&Space> {
        self.get(self.live.read().iter().find(|space| space.holds(address))?.id)
    }

    /// Whether an address was in one of the latest destroyed spaces.
    pub fn was_destroyed(&self, address: usize) -> bool {
        self.destroyed.lock().iter().any(|(space, _)| space.holds(address))
    }

    /// As `was_destroyed`, for a space whose addresses are still reserved, so that nothing else can
    /// be there.
    pub fn is_kept_empty(&self, address: usize) -> bool {
        let destroyed = self.destroyed.lock();
        destroyed.iter().any(|(space, kept)| kept.is_some() && space.holds(address))
    }

    /// The granules of a host space's first `len` bytes.
    fn granules(&self, space: &Space, len: usize) -> impl Iterator<Item = &AtomicPtr<Space>> {
        let end = if space.side == Side::Host && len > 0 { space.base + len } else { 0 };
        (space.base / GRANULE * GRANULE..end).step_by(GRANULE).map(|address| self.granule(address))
    }

    /// Enters one of the library's own spaces, at its present size.
    ///
    /// # Safety
    /// The space stays where it is for as long as the table is used.
    pub(crate) unsafe fn enter(&self, space: &Space) {
        for granule in self.granules(space, space.size.load(Relaxed)) {
            granule.store(ptr::from_ref(space).cast_mut(), Release);
        }
    }

    /// Points a created space's entries at `to`, except for granules that do not hold `from`.
    fn replace(&self, space: &Space, from: *const Space, to: *const Space) {
        self.by_index[index_of(space.id)].store(to.cast_mut(), Release);
        for granule in self.granules(space, space.stride) {
            _ = granule.compare_exchange(from.cast_mut(), to.cast_mut(), Release, Relaxed);
        }
    }

    pub fn insert(&self, space: &Arc<Space>) {
        self.live.write().push(space.clone());
        self.replace(space, ptr::null(), Arc::as_ptr(space));
    }

    pub fn remove(&self, space: &Arc<Space>) {
        self.replace(space, Arc::as_ptr(space), ptr::null());
        self.live.write().retain(|live| !Arc::ptr_eq(live, space));
    }

    /// Frees a removed space's index, and keeps its addresses from reuse for a while.
    pub fn remember_destroyed(&self, space: Arc<Space>, store: Option<Arc<Store>>) {
        self.claims.lock().set(index_of(space.id), false);
        let destroyed = &mut *self.destroyed.lock();
        destroyed.drain(..(destroyed.len() + 1).saturating_sub(REMEMBERED));
        destroyed.push_back((space, store));
    }
}
