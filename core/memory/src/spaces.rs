//! All of a PE's spaces, and the checks that turn the program's addresses into ranges of them.
//!
//! Every transfer starts at `find` or `map_quickly`, which look the address up in the `Table`. The
//! engine has a `Place` instead, which is a space's id and an offset, and finds ranges through the
//! `Memory` trait.

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use symheap_base::{Error, Layout, Result, bytes};
use symheap_proxy::descriptor::{Place, SpaceId};
use symheap_proxy::{Engine, Mapped, Memory, Side};

use crate::budget::Budget;
use crate::copies::Copies;
use crate::gpu::GpuMemory;
use crate::mapping::{self, MAX_ALIGNMENT};
use crate::node_file::{NodeFile, SeparateFiles, Sizes};
use crate::pins::PinWord;
use crate::space::{CONSTANTS, GPU_HEAP, HEAP, STATICS, SYSTEM, Space, SpaceView, Symmetric};
use crate::statics::Image;
use crate::store::{Pinning, Store};
use crate::stores::Stores;
use crate::system::{AREAS_OFFSET, KERNEL_BYTES, PINS_OFFSET};
use crate::table::Table;
use crate::usage::CHUNK;
use crate::window::Window;

/// Owns the mappings of the library's spaces, and knows the spaces that the program has created.
pub struct Spaces {
    /// The GPU's back end may have pinned the other spaces, so it drops first.
    gpu: OnceCell<(Space, Arc<dyn GpuMemory>)>,
    /// The heap, static data and the system space, by id. The table points into them.
    spaces: Box<[Space; 3]>,
    /// The executable's constants are the same on every PE, so this PE's own copy serves as all.
    constants: Space,
    table: Table,
    /// Keeps the neighbours' static data mapped.
    _statics: Window,
    system: Mutex<Copies>,
    stores: Stores,
    largest_file: usize,
    /// By PE: its index on this node, or -1.
    neighbours: Box<[i32]>,
    node_size: usize,
}

/// By PE: the address of its copy of a space, or 0 if it is on another node.
fn addresses(neighbours: &[i32], address: impl Fn(usize) -> usize) -> Box<[usize]> {
    neighbours.iter().map(|index| usize::try_from(*index).map_or(0, &address)).collect()
}

impl Spaces {
    /// Maps the library's spaces from the node's file. `image` is the executable's, if its static
    /// data has been moved into that file.
    pub fn map(
        file: &OwnedFd,
        (layout, me): (&Layout, u32),
        sizes: Sizes,
        image: Option<Image>,
        separate: SeparateFiles,
        budget: Budget,
    ) -> Result<Self> {
        let mut neighbours = vec![-1; layout.npes() as usize].into_boxed_slice();
        let node_size =
            layout.node(me).zip(0..).map(|(pe, index)| neighbours[pe as usize] = index).count();
        let own = neighbours[me as usize] as usize;
        let heap_has_files = !separate.heap;
        let NodeFile { statics, system, heap } =
            NodeFile::map(file, own, node_size, sizes, separate)?;

        let space = |id, window: &Window| Space {
            id,
            side: Side::Host,
            is_static_data: matches!(id, STATICS | CONSTANTS),
            base: window.address(own),
            size: AtomicUsize::new(0),
            copies: addresses(&neighbours, |index| window.address(index)),
            non_members: Box::default(),
            reach: window.stride().into(),
            stride: window.stride(),
        };
        let Image { constants, variables } = image.unwrap_or_default();
        let mut data = space(STATICS, &statics);
        if !variables.is_empty() {
            (data.base, data.reach, data.size) =
                (variables.start, variables.len().into(), variables.len().into());
            data.copies[me as usize] = variables.start;
        }
        let heap_space = space(HEAP, &heap.window);
        let spaces = Self {
            gpu: OnceCell::new(),
            spaces: Box::new([heap_space, data, space(SYSTEM, &system.window)]),
            constants: Space {
                base: constants.start,
                size: constants.len().into(),
                copies: neighbours.iter().map(|_| constants.start).collect(),
                reach: constants.len().into(),
                ..space(CONSTANTS, &statics)
            },
            table: Table::new().map_err(Error::system("map the symmetric spaces"))?,
            _statics: statics,
            system: system.into(),
            stores: Stores::new(Store::new(HEAP, neighbours.len(), heap, heap_has_files), budget),
            largest_file: sizes.file,
            neighbours,
            node_size,
        };
        spaces.enter(STATICS);
        spaces.map_system(AREAS_OFFSET).map(|()| spaces)
    }

    #[inline(always)]
    fn own(&self, id: SpaceId) -> &Space {
        &self.spaces[usize::from(id)]
    }

    /// Enters one of the library's own spaces in the table, at its present size.
    fn enter(&self, id: SpaceId) {
        // SAFETY: the box never changes, and lives as long as the table.
        unsafe { self.table.enter(self.own(id)) };
    }

    /// Takes the PEs that run another executable out of this one's static data and constants.
    /// `others` is by PE, or empty if there are none.
    pub fn exclude_other_programs(&mut self, others: &[bool]) {
        for space in [&mut self.spaces[usize::from(STATICS)], &mut self.constants] {
            let copies = space.copies.iter_mut().zip(others);
            copies.filter(|(_, is_other)| **is_other).for_each(|(copy, _)| *copy = 0);
            space.non_members = others.into();
        }
        // The mutable borrow above has invalidated the table's pointer to the space.
        self.enter(STATICS);
    }

    /// Maps the system space as far as `end`. Most of it is for teams that few programs make.
    pub fn map_system(&self, end: usize) -> Result<()> {
        let (space, copies) = (self.own(SYSTEM), &mut *self.system.lock());
        let len = end.next_multiple_of(CHUNK).min(space.stride);
        if len > space.size.load(Relaxed) {
            copies.grow(len, len).map_err(|cause| Error::cannot_map(len, self.node_size, cause))?;
            mapping::leave_out_of_dumps(space.base, len);
            space.reach.store(len, Relaxed);
            space.size.store(len, Relaxed);
        }
        Ok(())
    }

    /// Adds the GPU heap, of which the first `reach` bytes are backed.
    pub fn add_gpu(&self, memory: Arc<dyn GpuMemory>, me: u32, reach: usize) {
        let copies = addresses(&self.neighbours, |index| memory.address(index));
        let space = Space {
            id: GPU_HEAP,
            side: Side::Gpu,
            is_static_data: false,
            base: copies[me as usize],
            size: KERNEL_BYTES.into(),
            copies,
            non_members: Box::default(),
            reach: reach.into(),
            stride: 0,
        };
        assert!(self.gpu.set((space, memory)).is_ok(), "a second GPU heap");
    }

    pub fn gpu_memory(&self) -> Option<&Arc<dyn GpuMemory>> {
        self.gpu.get().map(|(_, memory)| memory)
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    pub fn stores(&self) -> &Stores {
        &self.stores
    }

    /// The most bytes that every PE can put in one file.
    pub fn largest_file(&self) -> usize {
        self.largest_file
    }

    /// By PE: its index on this node, or -1.
    #[inline]
    pub fn neighbours(&self) -> &[i32] {
        &self.neighbours
    }

    pub fn node_size(&self) -> usize {
        self.node_size
    }

    #[inline(always)]
    fn get(&self, id: SpaceId) -> Option<&Space> {
        let gpu = || self.gpu.get().map(|(space, _)| space).filter(|_| id == GPU_HEAP);
        self.spaces.get(usize::from(id)).or_else(gpu).or_else(|| self.table.get(id))
    }

    pub fn name_of(&self, id: SpaceId) -> &'static str {
        self.get(id).map_or("the executable's constants", Space::name)
    }

    /// The library's spaces that programs address. The one that a kernel most likely uses comes
    /// first.
    fn user_spaces(&self) -> impl Iterator<Item = &Space> {
        [GPU_HEAP, HEAP, STATICS].into_iter().filter_map(|id| self.get(id))
    }

    /// The same spaces, for a GPU's back end to describe to kernels.
    pub fn views(&self) -> impl Iterator<Item = SpaceView<'_>> {
        self.user_spaces().map(Space::view)
    }

    /// The `KERNEL_BYTES` that collectives use, in kernels that run on that side.
    pub fn kernel_areas(&self, side: Side) -> SpaceView<'_> {
        let space = if side == Side::Gpu { self.heap(side) } else { self.own(SYSTEM) };
        SpaceView { size: KERNEL_BYTES, ..space.view() }
    }

    /// The space that holds an address, on either side. It may take a lock.
    fn holding(&self, address: usize) -> Option<&Space> {
        let mut known = self.user_spaces().chain(self.table.around(address));
        known.find(|space| space.holds(address)).or_else(|| self.table.search(address))
    }

    /// The id of the space that holds an address, if any does.
    pub fn id_at(&self, address: usize) -> Option<SpaceId> {
        self.holding(address).map(|space| space.id)
    }

    /// The error for naming `place` on `pe`, if that is a live space of which `pe` has no copy.
    pub fn outsider(&self, place: Place, pe: u32) -> Option<Error> {
        self.get(place.space)?.require_member(pe, place.offset as usize).err()
    }

    /// Which side an address is on. The driver is asked only about one that is in no space.
    pub fn side_of(&self, address: usize) -> Result<Side> {
        Ok(match (self.holding(address), self.gpu_memory()) {
            (Some(space), _) => space.side,
            (None, Some(gpu)) if gpu.owns(address)? => Side::Gpu,
            (None, _) => Side::Host,
        })
    }

    /// As `find`, with one look-up in the table. It finds only host memory, and may miss some.
    #[inline(always)]
    fn find_quickly(&self, address: usize, len: usize) -> Option<Symmetric<'_>> {
        self.table.around(address)?.find(address, len)
    }

    /// A neighbour's copy of a range of host memory. `None` is no error: the caller goes on to
    /// `find`.
    #[inline(always)]
    pub fn map_quickly(&self, address: usize, len: usize, pe: u32) -> Option<Mapped> {
        self.find_quickly(address, len)?.known_on_host(pe)
    }

    /// Checks that `len` bytes at one of the program's addresses are symmetric.
    #[inline(always)]
    pub fn find(&self, address: usize, len: usize) -> Result<Symmetric<'_>> {
        self.find_quickly(address, len).map_or_else(|| self.find_elsewhere(address, len), Ok)
    }

    /// Finds a range that `find_quickly` has missed, such as one on a GPU, or says what is wrong
    /// with it.
    #[cold]
    fn find_elsewhere(&self, address: usize, len: usize) -> Result<Symmetric<'_>> {
        // An empty range may start where its space ends.
        let before = || self.holding(address.checked_sub(1).filter(|_| len == 0)?);
        let space = match self.holding(address).or_else(before) {
            Some(space) => space,
            None if self.table.was_destroyed(address) => return Err(Error::Destroyed { address }),
            None => return Err(Error::NotSymmetric { address }),
        };
        let room = (space.base + space.size.load(Relaxed)).saturating_sub(address);
        let past_the_end = || Error::PastTheEnd { address, len, space: space.name(), room };
        space.find(address, len).ok_or_else(past_the_end)
    }

    /// As `find`, for a range that is only read, which may be a constant.
    #[inline(always)]
    pub fn find_source(&self, address: usize, len: usize) -> Result<Symmetric<'_>> {
        self.find(address, len).or_else(|error| self.constants.find(address, len).ok_or(error))
    }

    /// As `find`, for `count` words that are accessed atomically.
    #[inline(always)]
    pub fn find_words(&self, address: usize, width: usize, count: usize) -> Result<Symmetric<'_>> {
        let words = self.find(address, bytes(count, width)?)?;
        if address & (width - 1) == 0 {
            Ok(words)
        } else {
            Err(Error::Misaligned { address, width })
        }
    }

    /// Refuses a local buffer in a destroyed space. An operation that runs later checks this first,
    /// since a crash then would not show which call was at fault.
    pub fn check_local(&self, address: usize) -> Result<()> {
        let is_stale = self.id_at(address).is_none() && self.table.is_kept_empty(address);
        if is_stale { Err(Error::Destroyed { address }) } else { Ok(()) }
    }

    /// Whether a PE runs the same executable as this one.
    pub fn is_same_program(&self, pe: u32) -> bool {
        self.constants.has_member(pe)
    }

    /// Refuses an address in static data unless all of `pes` run this PE's executable. It is for a
    /// collective, which should fail alike whichever members this PE's part of it reaches.
    #[inline(always)]
    pub fn require_one_program(
        &self,
        addresses: impl IntoIterator<Item = usize>,
        pes: impl Iterator<Item = u32>,
    ) -> Result<()> {
        #[cold]
        fn check(
            spaces: &Spaces,
            mut addresses: impl Iterator<Item = usize>,
            mut pes: impl Iterator<Item = u32>,
        ) -> Result<()> {
            let address = addresses.find(|address| spaces.constants.holds(*address));
            match address.and_then(|at| Some((at, pes.find(|pe| !spaces.is_same_program(*pe))?))) {
                Some((address, pe)) => Err(Error::OtherProgram { pe, address }),
                None => Ok(()),
            }
        }
        if self.constants.non_members.is_empty() {
            return Ok(());
        }
        check(self, addresses.into_iter(), pes)
    }

    /// A range of the system space. Panics unless `map_system` has covered it.
    #[inline(always)]
    pub fn in_system(&self, offset: usize, len: usize) -> Symmetric<'_> {
        self.own(SYSTEM).range(offset, len).expect("the system space is mapped that far")
    }

    fn heap(&self, side: Side) -> &Space {
        self.get(if side == Side::Gpu { GPU_HEAP } else { HEAP }).expect("the GPU heap is open")
    }

    /// The address of this PE's copy of a heap.
    pub fn heap_base(&self, side: Side) -> usize {
        self.heap(side).base
    }

    /// A range of this PE's GPU heap, which must be backed but need not be in a block yet.
    pub fn in_gpu_heap(&self, range: Range<usize>) -> Mapped {
        let rest = self.heap(Side::Gpu).reachable_from(range.start);
        rest.expect("the GPU heap is backed that far").slice(0, range.len())
    }

    /// The most alignment that an offset in the heap keeps as an address, on every PE.
    pub fn heap_alignment(&self) -> usize {
        self.own(HEAP).stride.min(MAX_ALIGNMENT)
    }

    /// Makes the first `size` bytes of a heap valid. They are mapped or backed already.
    pub fn set_heap_size(&self, side: Side, size: usize) {
        if self.heap(side).size.swap(size, Relaxed) < size && side == Side::Host {
            self.enter(HEAP);
        }
    }

    /// Says that the first `reach` bytes of the GPU heap are backed.
    pub fn set_gpu_reach(&self, reach: usize) {
        self.heap(Side::Gpu).reach.store(reach, Relaxed);
    }

    fn pin_word(&self) -> Symmetric<'_> {
        self.in_system(PINS_OFFSET, size_of::<u64>())
    }

    /// What a store must ask before it releases pages.
    pub fn pinning<'a>(&'a self, engine: &'a Engine) -> Pinning<'a> {
        Pinning { engine, has_fabric: self.has_fabric(), gpus: PinWord::own(self.pin_word()) }
    }

    /// Must be called before a GPU pins any host space. From then on no PE of the node releases
    /// memory.
    pub fn prepare_to_pin(&self) {
        let pes = 0..self.neighbours.len() as u32;
        pes.filter_map(|pe| PinWord::of(self.pin_word(), pe)).for_each(|word| word.mark_pinned());
    }

    /// Whether the job has several nodes, so that a NIC may have registered this PE's memory.
    fn has_fabric(&self) -> bool {
        self.node_size < self.neighbours.len()
    }

    /// Maps a block that `Store::take` has recorded, if the memory limits allow it.
    pub fn map_block(&self, store: &Store, block: &Range<usize>) -> Result<()> {
        let resident = |id| {
            let SpaceView { base, size, .. } = self.own(id).view();
            mapping::resident(base..base + size)
        };
        self.stores
            .map_block(store, block, self.has_fabric(), || resident(STATICS) + resident(SYSTEM))
    }

    /// Frees the memory of this PE's heap and system space, which then read as zeros.
    pub fn discard(&self) -> Result<()> {
        let system = self.system.lock().discard();
        system
            .and_then(|()| self.stores.heap().discard())
            .map_err(Error::system("release the heap"))
    }
}

impl Memory for Spaces {
    #[inline]
    fn is_near(&self, pe: u32) -> bool {
        self.neighbours[pe as usize] >= 0
    }

    fn find(&self, pe: u32, place: Place, len: usize) -> Option<Mapped> {
        self.get(place.space)?.range(place.offset as usize, len)?.mapped(pe)
    }

    fn size(&self, space: SpaceId) -> usize {
        self.get(space).map_or(0, |space| space.size.load(Relaxed))
    }

    fn is_member(&self, pe: u32, space: SpaceId) -> bool {
        self.get(space).is_some_and(|space| space.has_member(pe))
    }

    fn mapping(&self, place: Place) -> Option<Mapped> {
        self.get(place.space)?.reachable_from(place.offset as usize)
    }

    fn place_of(&self, address: usize) -> Option<Place> {
        let place = self.holding(address)?.find(address, 1)?.place();
        (self.mapping(place)?.address().addr() == address).then_some(place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::new_file;
    use crate::space::GRANULE;

    /// The table has no entry for the granule that starts where the heap ends.
    #[test]
    fn an_empty_range_is_found_at_the_end_of_a_heap_that_ends_with_its_granule() {
        let (file, layout) = (new_file(0).unwrap(), Layout::new(&[0], None));
        let system = AREAS_OFFSET.next_multiple_of(CHUNK);
        let sizes = Sizes { statics: 0, system, heap: GRANULE, file: usize::MAX };
        let (separate, budget) = Default::default();
        let spaces = Spaces::map(&file, (&layout, 0), sizes, None, separate, budget).unwrap();
        spaces.stores().heap().map(GRANULE, false).unwrap();
        spaces.set_heap_size(Side::Host, GRANULE);
        let end = spaces.heap_base(Side::Host) + GRANULE;
        assert_eq!(end % GRANULE, 0);

        let place = spaces.find(end, 0).unwrap().place();
        assert_eq!((place.space, place.offset), (HEAP, GRANULE as u64));
        assert!(spaces.find(end, 1).is_err());
        assert!(spaces.find(end + 1, 0).is_err());
    }
}
