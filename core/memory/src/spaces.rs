//! Spaces: the symmetric memory of a PE and of its neighbours, and addresses within it.
//!
//! The library's host spaces on a node live in one memory file, which each of its PEs maps, unless
//! `ulimit -f` forbids that. A space has one copy for each PE, `stride` bytes apart. The GPU heap is a
//! space too, once it is open. A space that the program creates has memory of its own.

mod allocator;
mod budget;
mod copies;
mod create;
mod created;
pub mod executable;
mod files;
mod mapping;
mod pins;
mod programs;
mod registered;
mod runs;
mod share;
pub mod snapshot;
pub mod spill;
pub mod statics;
mod store;
mod table;
mod untouched;
mod usage;
mod window;

use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::resource::{Resource, getrlimit};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use symheap_proxy::descriptor::{Place, SpaceId};
use symheap_proxy::{Located, Memory, Side};

pub use self::allocator::Allocator;
pub use self::budget::Budget;
use self::copies::Copies;
pub use self::created::Created;
use self::files::Files;
pub use self::files::largest_file;
pub use self::programs::Program;
pub use self::share::Share;
use self::spill::Spill;
use self::statics::Image;
pub(crate) use self::store::{Collective, Store};
use self::table::Table;
use self::usage::CHUNK;
use self::window::Window;
use crate::error::{Error, Result};
use crate::gpu::GpuMemory;
use crate::layout::Layout;
use crate::team::{FIRST_AREAS_END, KERNEL_BYTES};

const HEAP: SpaceId = 0;
pub const STATICS: SpaceId = 1;
/// The library's own words: the teams' areas.
pub const SYSTEM: SpaceId = 2;
const GPU_HEAP: SpaceId = 3;

/// A multiple of every page size, so that sizes agree between unlike machines.
pub const PAGE: usize = 64 << 10;
/// The most alignment that a block can ask for.
const MAX_ALIGNMENT: usize = 1 << 30;

pub struct Spaces {
    /// It may have pinned the others, so it drops first.
    gpu: OnceCell<(Space, Arc<dyn GpuMemory>)>,
    /// By id. The table points into them.
    spaces: Vec<Space>,
    /// The executable's constants. They are the same on every PE, so this PE's own copy stands for
    /// all, and no descriptor ever names them.
    constants: Space,
    table: Table,
    /// The neighbours' static data.
    _statics: Window,
    system: Mutex<Copies>,
    heap_store: Arc<Store>,
    /// Those of the live spaces that the program has created on the host.
    created: Mutex<Vec<Arc<Store>>>,
    pub(crate) budget: Budget,
    largest_file: usize,
    /// By PE: its index on this node, or -1.
    neighbours: Box<[i32]>,
    node_size: usize,
}

impl Spaces {
    /// `image` is the executable's, if its static data has been moved into the file.
    pub fn map(
        file: &OwnedFd,
        layout: &Layout,
        me: u32,
        sizes: Sizes,
        image: Option<Image>,
        spill: Spill,
    ) -> Result<Self> {
        let mut neighbours = vec![-1; layout.npes() as usize].into_boxed_slice();
        let node_size =
            layout.node(me).zip(0..).map(|(pe, index)| neighbours[pe as usize] = index).count();
        let index = neighbours[me as usize] as usize;

        let failed = |cause| Error::system("map the symmetric spaces")(cause);
        let space = |id, name, window: &Window| {
            let copy =
                |index: &i32| usize::try_from(*index).map_or(0, |index| window.address(index));
            Space {
                id,
                name,
                base: window.address(index),
                size: AtomicUsize::new(0),
                copies: neighbours.iter().map(copy).collect(),
                side: Side::Host,
                outsiders: Box::default(),
                reach: window.stride().into(),
                stride: window.stride(),
            }
        };
        let [static_stride, system_stride, heap_stride] = sizes.strides();

        // Static data comes first in the file, where `statics::share` has put it.
        let mut statics = Window::new(static_stride, node_size, PAGE).map_err(failed)?;
        for copy in (0..node_size).filter(|copy| *copy != index) {
            let own_file = spill.statics.get(&copy).map(|file| (file, 0));
            let (file, offset) = own_file.unwrap_or((file, copy * static_stride));
            statics
                .extend(copy, static_stride, file, offset)
                .map_err(|cause| Error::cannot_map(static_stride, node_size, cause))?;
            mapping::leave_out_of_dumps(statics.address(copy), static_stride);
        }
        let mut data = space(STATICS, statics::NAME, &statics);

        let file = Arc::new(file.try_clone().map_err(Error::system("map the symmetric spaces"))?);
        let mut end = static_stride * node_size;
        let mut copies = |stride: usize, alignment, spilled: Option<Files>| -> nix::Result<_> {
            let bytes = end..end + stride * node_size;
            end = bytes.end;
            let in_node_file = || reserve(&file, end).map(|()| Files::within(&file, bytes));
            let files = spilled.map_or_else(in_node_file, Ok)?;
            Ok(Copies { files, window: Window::new(stride, node_size, alignment)?, own: index })
        };
        let system_copies = copies(system_stride, PAGE, spill.system).map_err(failed)?;
        let system = space(SYSTEM, "the library's space", &system_copies.window);
        let spilled = spill.heap.then(|| Files::new(heap_stride * node_size, sizes.file));
        let heap_copies =
            copies(heap_stride, heap_stride.min(MAX_ALIGNMENT), spilled).map_err(failed)?;
        let heap = space(HEAP, "the symmetric heap", &heap_copies.window);
        let Image { constants, variables } = image.unwrap_or_default();
        let constants = Space {
            id: SpaceId::MAX,
            base: constants.start,
            size: constants.len().into(),
            copies: neighbours.iter().map(|_| constants.start).collect(),
            reach: constants.len().into(),
            outsiders: Box::default(),
            ..data
        };
        if !variables.is_empty() {
            (data.base, data.reach, data.size) =
                (variables.start, variables.len().into(), variables.len().into());
            data.copies[me as usize] = variables.start;
        }
        let spaces = vec![heap, data, system];
        let table = Table::new().map_err(failed)?;
        // SAFETY: the vector never changes, and lives as long as the table.
        unsafe { table.enter(&spaces[usize::from(STATICS)]) };
        let spaces = Self {
            gpu: OnceCell::new(),
            spaces,
            constants,
            table,
            _statics: statics,
            system: system_copies.into(),
            heap_store: Store::new(HEAP, neighbours.len(), heap_copies, !spill.heap),
            created: Mutex::default(),
            budget: Budget::default(),
            largest_file: sizes.file,
            neighbours,
            node_size,
        };
        spaces.map_system(FIRST_AREAS_END).map(|()| spaces)
    }

    /// Maps the library's space as far as `end`. Most of it is for teams that few programs make.
    pub(crate) fn map_system(&self, end: usize) -> Result<()> {
        let (space, copies) = (&self.spaces[usize::from(SYSTEM)], &mut *self.system.lock());
        let len = end.next_multiple_of(CHUNK).min(space.stride);
        if len > space.size.load(Relaxed) {
            copies.grow(len, len).map_err(|cause| Error::cannot_map(len, self.node_size, cause))?;
            mapping::leave_out_of_dumps(space.base, len);
            space.reach.store(len, Relaxed);
            space.size.store(len, Relaxed);
        }
        Ok(())
    }

    /// What this PE's other spaces in the node's file hold.
    fn resident_beside_heap(&self) -> usize {
        let resident = |id| {
            let SpaceView { base, size, .. } = self.spaces[usize::from(id)].view();
            mapping::resident(base..base + size)
        };
        resident(STATICS) + resident(SYSTEM)
    }

    pub(crate) fn heap_store(&self) -> &Store {
        &self.heap_store
    }

    /// Makes the first `size` bytes of the host heap valid, with no other PE's help.
    #[cfg(test)]
    pub(crate) fn open_heap(&self, size: usize) {
        self.heap_store.map(size, true).unwrap();
        self.set_heap_size(Side::Host, size);
    }

    /// Adds the GPU heap, whose first `size` of `reach` backed bytes are in use. Returns its start.
    pub(crate) fn add_gpu(
        &self,
        memory: Arc<dyn GpuMemory>,
        me: u32,
        size: usize,
        reach: usize,
    ) -> NonNull<u8> {
        let copy = |index: &i32| usize::try_from(*index).map_or(0, |index| memory.address(index));
        let copies: Box<_> = self.neighbours.iter().map(copy).collect();
        let base = copies[me as usize];
        let space = Space {
            id: GPU_HEAP,
            name: "the GPU heap",
            side: Side::Gpu,
            base,
            size: size.into(),
            copies,
            outsiders: Box::default(),
            reach: reach.into(),
            stride: 0,
        };
        assert!(self.gpu.set((space, memory)).is_ok(), "a second GPU heap");
        NonNull::new(base as *mut u8).expect("a heap at address 0")
    }

    pub fn gpu_memory(&self) -> Option<&Arc<dyn GpuMemory>> {
        self.gpu.get().map(|(_, memory)| memory)
    }

    #[inline(always)]
    fn get(&self, id: SpaceId) -> Option<&Space> {
        let gpu = || self.gpu.get().map(|(space, _)| space).filter(|_| id == GPU_HEAP);
        self.spaces.get(usize::from(id)).or_else(gpu).or_else(|| self.table.get(id))
    }

    pub(crate) fn name_of(&self, id: SpaceId) -> &'static str {
        self.get(id).map_or("the executable's constants", |space| space.name)
    }

    /// The spaces that users address, the likeliest for a kernel first.
    fn of_users(&self) -> impl Iterator<Item = &Space> {
        [GPU_HEAP, HEAP, STATICS].into_iter().filter_map(|id| self.get(id))
    }

    /// The space that holds an address, the slow way.
    fn holding(&self, address: usize) -> Option<&Space> {
        let mut known = self.of_users().chain(self.table.around(address));
        known
            .find(|space| space.offset_of(address, 1).is_some())
            .or_else(|| self.table.search(address))
    }

    /// The id of the space that holds an address, if any does.
    pub(crate) fn id_at(&self, address: usize) -> Option<SpaceId> {
        self.holding(address).map(|space| space.id)
    }

    /// The error for a PE that has no copy of a live space.
    pub(crate) fn outsider(&self, place: Place, pe: u32) -> Option<Error> {
        Symmetric { space: self.get(place.space)?, offset: place.offset as usize }
            .require_member(pe)
            .err()
    }

    /// Where an address is. The driver is asked only about one that is in no space.
    pub(crate) fn side_of(&self, address: usize) -> Result<Side> {
        Ok(match (self.holding(address), self.gpu_memory()) {
            (Some(space), _) => space.side,
            (None, Some(gpu)) if gpu.owns(address)? => Side::Gpu,
            (None, _) => Side::Host,
        })
    }

    /// As `find`, but it may miss, and finds only host memory.
    #[inline(always)]
    pub(crate) fn find_quickly(&self, address: usize, len: usize) -> Option<Symmetric<'_>> {
        let space = self.table.around(address)?;
        Some(Symmetric { space, offset: space.offset_of(address, len)? })
    }

    /// Checks that `len` bytes at one of the program's addresses are symmetric.
    #[inline(always)]
    pub fn find(&self, address: usize, len: usize) -> Result<Symmetric<'_>> {
        self.find_quickly(address, len).map_or_else(|| self.find_elsewhere(address, len), Ok)
    }

    /// Finds a range on a GPU, or says what is wrong with it.
    #[cold]
    fn find_elsewhere(&self, address: usize, len: usize) -> Result<Symmetric<'_>> {
        let Some(space) = self.holding(address) else {
            let was_destroyed = self.table.was_destroyed(address);
            return Err(if was_destroyed {
                Error::Destroyed { address }
            } else {
                Error::NotSymmetric { address }
            });
        };
        let room = (space.base + space.size.load(Relaxed)).saturating_sub(address);
        let offset = space.offset_of(address, len).ok_or(Error::PastTheEnd {
            address,
            len,
            space: space.name,
            room,
        })?;
        Ok(Symmetric { space, offset })
    }

    /// As `find`, for a range that is only read, which may be a constant.
    #[inline(always)]
    pub fn find_source(&self, address: usize, len: usize) -> Result<Symmetric<'_>> {
        self.find(address, len).or_else(|error| {
            let space = &self.constants;
            space.offset_of(address, len).map(|offset| Symmetric { space, offset }).ok_or(error)
        })
    }

    /// Refuses a local buffer in a destroyed space. It is for an operation that runs later, whose
    /// crash would say nothing of the call.
    pub(crate) fn check_local(&self, address: usize) -> Result<()> {
        let is_stale = self.id_at(address).is_none() && self.table.is_kept_empty(address);
        if is_stale { Err(Error::Destroyed { address }) } else { Ok(()) }
    }

    /// As `find`, for `count` words that are accessed atomically.
    #[inline(always)]
    pub fn find_words(&self, address: usize, width: usize, count: usize) -> Result<Symmetric<'_>> {
        let words = self.find(address, crate::error::bytes(count, width)?)?;
        if address & (width - 1) == 0 {
            Ok(words)
        } else {
            Err(Error::Misaligned { address, width })
        }
    }

    fn heap(&self, side: Side) -> &Space {
        self.get(if side == Side::Gpu { GPU_HEAP } else { HEAP }).expect("the GPU heap is open")
    }

    pub(crate) fn in_heap(&self, side: Side, offset: usize) -> Symmetric<'_> {
        Symmetric { space: self.heap(side), offset }
    }

    #[inline(always)]
    pub(crate) fn in_system(&self, offset: usize) -> Symmetric<'_> {
        Symmetric { space: &self.spaces[usize::from(SYSTEM)], offset }
    }

    /// The most alignment that an offset in the heap keeps as an address, on every PE.
    pub(crate) fn heap_alignment(&self) -> usize {
        self.spaces[usize::from(HEAP)].stride.min(MAX_ALIGNMENT)
    }

    /// `size` is a multiple of `PAGE`, within the heap's capacity rounded up to one.
    pub(crate) fn set_heap_size(&self, side: Side, size: usize) {
        let heap = self.heap(side);
        if heap.size.swap(size, Relaxed) < size && side == Side::Host {
            // SAFETY: as in `map`.
            unsafe { self.table.enter(heap) };
        }
    }

    pub(crate) fn set_gpu_reach(&self, reach: usize) {
        self.heap(Side::Gpu).reach.store(reach, Relaxed);
    }

    /// Returns this PE's heap and system space to the machine, and to all zeros.
    pub(crate) fn discard(&self) -> Result<()> {
        let system = self.system.lock().discard();
        system.and_then(|()| self.heap_store.discard()).map_err(Error::system("release the heap"))
    }

    /// By PE: its index on this node, or -1.
    pub fn neighbours(&self) -> &[i32] {
        &self.neighbours
    }

    pub fn node_size(&self) -> usize {
        self.node_size
    }

    /// The spaces that users address, the likeliest for a kernel first.
    pub fn views(&self) -> impl Iterator<Item = SpaceView<'_>> {
        self.of_users().map(Space::view)
    }

    /// The space whose first `KERNEL_BYTES` are the areas of kernels that run on that side.
    pub fn kernel_areas(&self, side: Side) -> SpaceView<'_> {
        let space =
            if side == Side::Gpu { self.heap(side) } else { &self.spaces[usize::from(SYSTEM)] };
        SpaceView { size: KERNEL_BYTES, ..space.view() }
    }
}

impl Memory for Spaces {
    fn is_near(&self, pe: u32) -> bool {
        self.neighbours[pe as usize] >= 0
    }

    fn find(&self, pe: u32, place: Place, len: usize) -> Option<Located> {
        let (space, offset) = (self.get(place.space)?, place.offset as usize);
        let fits = len <= space.size.load(Relaxed).checked_sub(offset)?;
        fits.then(|| Symmetric { space, offset }.mapped(pe))?
    }

    fn is_member(&self, pe: u32, space: SpaceId) -> bool {
        self.get(space).is_some_and(|space| space.has_member(pe))
    }

    fn mapping(&self, place: Place) -> Option<NonNull<[u8]>> {
        let space = self.get(place.space)?;
        let len = space.reach.load(Relaxed).checked_sub(place.offset as usize)?;
        let start = NonNull::new(Symmetric { space, offset: place.offset as usize }.local())?;
        Some(NonNull::slice_from_raw_parts(start, len))
    }
}
