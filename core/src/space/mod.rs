//! Spaces: the symmetric memory of a PE and of its neighbours, and addresses within it.
//!
//! The library's host spaces on a node live in one memory file, which each of its PEs maps. A space
//! has one copy for each PE, `stride` bytes apart. The GPU heap is a space too, once it is open.
//! A space that the program creates has memory of its own.

mod allocator;
mod create;
mod created;
pub mod executable;
mod mapping;
mod programs;
mod share;
pub mod statics;
mod table;
mod untouched;

use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::mman::MmapAdvise;
use nix::sys::resource::{Resource, getrlimit};
use once_cell::sync::OnceCell;
use symheap_proxy::descriptor::{Place, SpaceId};
use symheap_proxy::{Located, Memory, Side};

pub use self::allocator::Allocator;
pub use self::created::Created;
use self::mapping::Mapping;
pub use self::programs::Program;
pub use self::share::Share;
use self::statics::Image;
use self::table::Table;
use crate::error::{Error, Result};
use crate::gpu::GpuMemory;
use crate::layout::Layout;
use crate::team::KERNEL_BYTES;

const HEAP: SpaceId = 0;
pub const STATICS: SpaceId = 1;
/// The library's own words: the teams' areas.
pub const SYSTEM: SpaceId = 2;
const GPU_HEAP: SpaceId = 3;

/// A multiple of every page size, so that sizes agree between unlike machines.
pub const PAGE: usize = 64 << 10;
/// The most alignment that a block can ask for.
const MAX_ALIGNMENT: usize = 1 << 30;

/// The most bytes that each space can have on one PE. They are the same on every PE.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub statics: usize,
    pub system: usize,
    pub heap: usize,
}

/// A space, for a platform that describes it to kernels.
#[derive(Clone, Copy, Debug)]
pub struct SpaceView<'a> {
    pub id: SpaceId,
    pub side: Side,
    /// Where this PE's program sees its own copy.
    pub base: usize,
    /// The bytes that are valid now.
    pub size: usize,
    /// By PE: where its copy is mapped here, or 0.
    pub copies: &'a [usize],
}

pub struct Space {
    id: SpaceId,
    name: &'static str,
    side: Side,
    base: usize,
    /// Relaxed throughout: it changes beside a barrier, which orders it against every user.
    size: AtomicUsize,
    /// By PE: where its copy is mapped here, or 0 if it is far.
    copies: Box<[usize]>,
    /// By PE: whether it has no copy. Empty if all have one.
    outsiders: Box<[bool]>,
    /// The bytes that are mapped at `base`.
    reach: AtomicUsize,
    stride: usize,
    /// Where this PE's copy is in the file.
    file_offset: usize,
}

impl Space {
    #[inline(always)]
    fn offset_of(&self, address: usize, len: usize) -> Option<usize> {
        let offset = address.wrapping_sub(self.base);
        (len <= self.size.load(Relaxed).checked_sub(offset)?).then_some(offset)
    }

    #[inline]
    fn has_member(&self, pe: u32) -> bool {
        self.outsiders.get(pe as usize) != Some(&true)
    }

    fn view(&self) -> SpaceView<'_> {
        let Self { id, side, base, ref copies, .. } = *self;
        SpaceView { id, side, base, size: self.size.load(Relaxed), copies }
    }
}

/// A checked symmetric range.
#[derive(Clone, Copy)]
pub struct Symmetric<'a> {
    space: &'a Space,
    offset: usize,
}

impl Symmetric<'_> {
    #[inline(always)]
    pub fn place(self) -> Place {
        Place { space: self.space.id, offset: self.offset as u64 }
    }

    #[inline(always)]
    #[must_use]
    pub fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset.wrapping_add(bytes), ..self }
    }

    /// Where the range of `pe` is mapped here, if it is.
    #[inline(always)]
    pub fn mapped(self, pe: u32) -> Option<Located> {
        let copy = *self.space.copies.get(pe as usize)?;
        (copy != 0).then(|| Located { address: (copy + self.offset) as *mut u8, side: self.side() })
    }

    /// As `mapped`, but only if the CPU can touch it.
    #[inline(always)]
    pub fn near(self, pe: u32) -> Option<*mut u8> {
        self.mapped(pe).filter(|at| at.side == Side::Host).map(|at| at.address)
    }

    #[inline(always)]
    pub fn side(self) -> Side {
        self.space.side
    }

    /// Checks that a PE of the job has a copy.
    #[inline]
    pub fn require_member(self, pe: u32) -> Result<()> {
        if self.space.has_member(pe) { Ok(()) } else { Err(self.missing_on(pe)) }
    }

    /// The first PE with a copy, going round from `pe`.
    pub fn member_from(self, pe: u32) -> u32 {
        (pe..self.space.copies.len() as u32)
            .chain(0..pe)
            .find(|pe| self.space.has_member(*pe))
            .unwrap_or(pe)
    }

    pub fn space_name(self) -> &'static str {
        self.space.name
    }

    /// This PE's own.
    #[inline(always)]
    pub fn local(self) -> *mut u8 {
        (self.space.base + self.offset) as *mut u8
    }
}

pub struct Spaces {
    /// It may have pinned the others, so it drops first.
    gpu: OnceCell<(Space, Arc<dyn GpuMemory>)>,
    /// By id. The table points into them.
    spaces: Vec<Space>,
    /// The executable's constants. They are the same on every PE, so this PE's own copy stands for
    /// all, and no descriptor ever names them.
    constants: Space,
    table: Table,
    _windows: Vec<Mapping>,
    /// By PE: its index on this node, or -1.
    neighbours: Box<[i32]>,
    node_size: usize,
}

/// Grows the node's file to hold `len` bytes. Neighbours race to do so, so it never truncates.
fn reserve(file: &OwnedFd, len: usize) -> nix::Result<()> {
    // Past the limit the kernel would kill the process, and say nothing.
    if len as u64 >= getrlimit(Resource::RLIMIT_FSIZE)?.0 {
        return Err(nix::Error::EFBIG);
    }
    fallocate(file, FallocateFlags::empty(), len as i64, 1)
}

impl Spaces {
    /// `image` is the executable's, if its static data has been moved into the file.
    pub fn map(
        file: &OwnedFd,
        layout: &Layout,
        me: u32,
        sizes: Sizes,
        image: Option<Image>,
    ) -> Result<Self> {
        let mut neighbours = vec![-1; layout.npes() as usize].into_boxed_slice();
        let node_size =
            layout.node(me).zip(0..).map(|(pe, index)| neighbours[pe as usize] = index).count();
        let index = neighbours[me as usize] as usize;

        let (mut end, mut windows) = (0, Vec::new());
        let mut map = |id, name, stride: usize, alignment| -> Result<Space> {
            let start = end;
            end += stride * node_size;
            let mapping = reserve(file, end)
                .and_then(|()| Mapping::new(file, start, stride * node_size, alignment))
                .map_err(Error::system("map the symmetric spaces"))?;
            let window = mapping.start;
            windows.push(mapping);
            let copy =
                |index: &i32| usize::try_from(*index).map_or(0, |index| window + index * stride);
            Ok(Space {
                id,
                name,
                base: window + index * stride,
                size: AtomicUsize::new(0),
                copies: neighbours.iter().map(copy).collect(),
                side: Side::Host,
                outsiders: Box::default(),
                reach: stride.into(),
                stride,
                file_offset: start + index * stride,
            })
        };
        // Static data comes first in the file, where `statics::share` has put it.
        let mut data = map(STATICS, statics::NAME, sizes.statics.max(PAGE), PAGE)?;
        let mut system = map(SYSTEM, "the library's space", sizes.system, PAGE)?;
        let stride = sizes.heap.max(PAGE).next_power_of_two();
        let heap = map(HEAP, "the symmetric heap", stride, stride.min(MAX_ALIGNMENT))?;
        system.size = sizes.system.into();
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
        let table = Table::new().map_err(Error::system("map the symmetric spaces"))?;
        // SAFETY: the vector never changes, and lives as long as the table.
        unsafe { table.enter(&spaces[usize::from(STATICS)]) };
        let gpu = OnceCell::new();
        Ok(Self { gpu, spaces, constants, table, _windows: windows, neighbours, node_size })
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
            file_offset: 0,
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
            mapping::advise(heap.base, size, MmapAdvise::MADV_DODUMP);
            // SAFETY: as in `map`.
            unsafe { self.table.enter(heap) };
        }
    }

    pub(crate) fn set_gpu_reach(&self, reach: usize) {
        self.heap(Side::Gpu).reach.store(reach, Relaxed);
    }

    /// Returns this PE's heap and system space to the machine, and to all zeros.
    pub(crate) fn discard(&self, file: &OwnedFd) -> Result<()> {
        let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        let mut owned = self.spaces.iter().filter(|space| space.id != STATICS);
        owned
            .try_for_each(|space| {
                fallocate(file, punch, space.file_offset as i64, space.stride as i64)
            })
            .map_err(Error::system("release the heap"))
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
