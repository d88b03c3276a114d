//! Spaces: the symmetric memory of a PE and of its neighbours, and addresses within it.
//!
//! All host spaces of a node live in one memory file, which every PE of the node maps. A space
//! has one copy for each PE, `stride` bytes apart.

mod allocator;
mod mapping;
pub mod statics;

use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::mman::MmapAdvise;
use nix::sys::resource::{Resource, getrlimit};
use symheap_proxy::descriptor::{Place, SpaceId};
use symheap_proxy::{Mark, Memory, Request};

pub use self::allocator::Allocator;
use self::mapping::Mapping;
use self::statics::Image;
use crate::error::{Error, Result};
use crate::layout::Layout;

const HEAP: SpaceId = 0;
const STATICS: SpaceId = 1;
/// The library's own words: kernels' barriers, and teams' slots.
pub const SYSTEM: SpaceId = 2;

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
pub struct SpaceView {
    pub id: SpaceId,
    /// Where this PE's program sees its own copy.
    pub base: usize,
    /// The bytes that are valid now.
    pub size: usize,
    /// The copy of the node's PE with index `i` is at `window + i * stride`.
    pub window: usize,
    pub stride: usize,
}

pub struct Space {
    id: SpaceId,
    name: &'static str,
    base: usize,
    /// Relaxed throughout: it changes beside a barrier, which orders it against every user.
    size: AtomicUsize,
    /// By PE: where its copy is mapped here, or 0 if it is far.
    copies: Box<[usize]>,
    /// The bytes that are mapped at `base`.
    reach: usize,
    stride: usize,
    window: usize,
    /// Where this PE's copy is in the file.
    file_offset: usize,
}

impl Space {
    #[inline(always)]
    fn offset_of(&self, address: usize, len: usize) -> Option<usize> {
        let offset = address.wrapping_sub(self.base);
        (len <= self.size.load(Relaxed).checked_sub(offset)?).then_some(offset)
    }

    fn view(&self) -> SpaceView {
        let Self { id, base, stride, .. } = *self;
        SpaceView { id, base, size: self.size.load(Relaxed), window: self.window, stride }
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

    /// Where the range of `pe`, which is in the job, is mapped here, if it is.
    #[inline(always)]
    pub fn near(self, pe: u32) -> Option<*mut u8> {
        let copy = self.space.copies[pe as usize];
        (copy != 0).then(|| (copy + self.offset) as *mut u8)
    }

    /// This PE's own.
    #[inline(always)]
    pub fn local(self) -> *mut u8 {
        (self.space.base + self.offset) as *mut u8
    }
}

pub struct Spaces {
    /// By id.
    spaces: [Space; 3],
    /// The executable's constants. They are the same on every PE, so this PE's own copy stands for
    /// all, and no descriptor ever names them.
    constants: Space,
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
                reach: stride,
                stride,
                window,
                file_offset: start + index * stride,
            })
        };
        // Static data comes first in the file, where `statics::share` has put it.
        let mut data = map(STATICS, "static data", sizes.statics.max(PAGE), PAGE)?;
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
            ..data
        };
        if !variables.is_empty() {
            (data.base, data.reach, data.size) =
                (variables.start, variables.len(), variables.len().into());
            data.copies[me as usize] = variables.start;
        }
        Ok(Self {
            spaces: [heap, data, system],
            constants,
            _windows: windows,
            neighbours,
            node_size,
        })
    }

    /// Checks that `len` bytes at one of the program's addresses are symmetric.
    #[inline(always)]
    pub fn find(&self, address: usize, len: usize) -> Result<Symmetric<'_>> {
        let [heap, statics, _] = &self.spaces;
        if let Some(offset) = heap.offset_of(address, len) {
            return Ok(Symmetric { space: heap, offset });
        }
        match statics.offset_of(address, len) {
            Some(offset) => Ok(Symmetric { space: statics, offset }),
            None => Err(self.refuse(address, len)),
        }
    }

    /// As `find`, for a range that is only read, which may be a constant.
    #[inline(always)]
    pub fn find_source(&self, address: usize, len: usize) -> Result<Symmetric<'_>> {
        self.find(address, len).or_else(|error| {
            let space = &self.constants;
            space.offset_of(address, len).map(|offset| Symmetric { space, offset }).ok_or(error)
        })
    }

    #[cold]
    fn refuse(&self, address: usize, len: usize) -> Error {
        let starts_in = |space: &Space| {
            let room = space.size.load(Relaxed) - space.offset_of(address, 1)?;
            Some(Error::PastTheEnd { address, len, space: space.name, room })
        };
        self.spaces[..SYSTEM.into()]
            .iter()
            .find_map(starts_in)
            .unwrap_or(Error::NotSymmetric { address })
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

    #[inline(always)]
    pub(crate) fn in_heap(&self, offset: usize) -> Symmetric<'_> {
        Symmetric { space: &self.spaces[usize::from(HEAP)], offset }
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
    pub(crate) fn set_heap_size(&self, size: usize) {
        let heap = &self.spaces[usize::from(HEAP)];
        if heap.size.swap(size, Relaxed) < size {
            mapping::advise(heap.base, size, MmapAdvise::MADV_DODUMP);
        }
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

    /// The spaces that users address, the heap first.
    pub fn views(&self) -> impl Iterator<Item = SpaceView> {
        self.spaces[..SYSTEM.into()].iter().map(Space::view)
    }

    /// Its first `KERNEL_BYTES` belong to kernels.
    pub fn system(&self) -> SpaceView {
        self.spaces[usize::from(SYSTEM)].view()
    }
}

impl Memory for Spaces {
    fn is_near(&self, pe: u32) -> bool {
        self.neighbours[pe as usize] >= 0
    }

    fn contains(&self, place: Place, len: usize) -> bool {
        let room = |space: &Space| space.size.load(Relaxed).checked_sub(place.offset as usize);
        self.spaces.get(usize::from(place.space)).and_then(room).is_some_and(|room| len <= room)
    }

    fn mapping(&self, place: Place) -> Option<NonNull<[u8]>> {
        let space = self.spaces.get(usize::from(place.space))?;
        let len = space.reach.checked_sub(place.offset as usize)?;
        let start = NonNull::new(Symmetric { space, offset: place.offset as usize }.local())?;
        Some(NonNull::slice_from_raw_parts(start, len))
    }

    unsafe fn apply(&self, pe: u32, request: &Request) -> Option<Mark> {
        let space = &self.spaces[usize::from(request.place.space)];
        let target = Symmetric { space, offset: request.place.offset as usize }.near(pe);
        // SAFETY: the caller has checked the range, and vouches for the other side.
        unsafe { request.apply(target.expect("a far PE")) };
        None
    }

    /// Host memory finishes everything at once.
    fn has_finished(&self, _: Mark) -> bool {
        true
    }
}
