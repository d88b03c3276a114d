//! What a kernel reads to find everything else. The device headers' copy is generated from it.

use std::sync::atomic::{AtomicU32, AtomicU64};

use symheap::raw::{Pe, SpaceView};
use symheap_proxy::descriptor::SpaceId;
use symheap_proxy::ring::{CELL_COUNT, RING_COUNT, Rings};

/// Headers and library must agree on this. Raise it with any change to the generated header.
pub const ABI_VERSION: u32 = 1;
/// Spaces that a kernel can address.
pub const SPACE_COUNT: usize = 4;
/// Bytes at the start of the system space that belong to kernels. They start as zeros.
#[expect(dead_code, reason = "only the headers use it")]
pub const KERNEL_SYSTEM_BYTES: usize = 4096;

/// A space as kernels see it. An unused one has size zero.
#[repr(C)]
#[derive(Default)]
pub struct Space {
    /// Where this PE's own copy is.
    pub base: u64,
    /// Bytes that are valid now. It may change while kernels run.
    pub size: AtomicU64,
    /// Neighbour `i`'s copy is at `window + i * stride`. Zero if neighbours are not mapped.
    pub window: u64,
    pub stride: u64,
    pub id: SpaceId,
    /// Whether a kernel's read-modify-write here is atomic against the CPU's.
    pub native_atomics: bool,
}

/// The kernels' own end of one ring, on a cache line of its own.
#[repr(C)]
pub struct Producer {
    /// The next ticket to hand out.
    pub tickets: u64,
    /// A value that the ring's `consumed` has had. Reading the real one may cross a bus.
    pub consumed: u64,
    /// Likewise for `completed`.
    pub completed: u64,
    pub padding: [u64; 13],
}

/// The words that only kernels write, so they can be in a GPU's memory. They start as zeros.
#[repr(C)]
pub struct KernelWords {
    pub producers: [Producer; RING_COUNT],
    /// 1 while a kernel holds the cell of the same index.
    pub cell_locks: [u32; CELL_COUNT],
    /// Operations by the direct route while `State::counting` was set.
    pub direct: AtomicU64,
}

/// One platform's view of the PE. It is never freed, because kernels keep its address.
#[repr(C)]
#[derive(Default)]
pub struct State {
    /// 1 from attach to finalize. Nothing else here is valid while it is 0.
    pub attached: AtomicU32,
    /// 1 if direct operations are counted. It may change while kernels run.
    pub counting: AtomicU32,
    pub me: u32,
    pub npes: u32,
    pub rings: *mut Rings,
    pub words: *mut KernelWords,
    /// By PE: its index on this node, or -1.
    pub neighbours: *const i32,
    pub spaces: [Space; SPACE_COUNT],
    pub system: Space,
}

impl Space {
    fn new(view: SpaceView, native_atomics: bool) -> Self {
        Self {
            base: view.base as u64,
            size: AtomicU64::new(view.size as u64),
            window: view.window as u64,
            stride: view.stride as u64,
            id: view.id,
            native_atomics,
        }
    }
}

/// Where a platform keeps what `State` points to, as its kernels see it.
/// cbindgen:ignore
pub struct Addresses {
    pub rings: *mut Rings,
    pub words: *mut KernelWords,
    pub neighbours: *const i32,
}

impl State {
    /// The PE as it is now. `attached` is left 0.
    pub(crate) fn new(pe: &Pe, at: Addresses, native_atomics: bool) -> Self {
        let mut views = pe.spaces().views().map(|view| Space::new(view, native_atomics));
        Self {
            attached: AtomicU32::new(0),
            counting: AtomicU32::new(pe.counting().into()),
            me: pe.me(),
            npes: pe.npes(),
            rings: at.rings,
            words: at.words,
            neighbours: at.neighbours,
            spaces: std::array::from_fn(|_| views.next().unwrap_or_default()),
            system: Space::new(pe.spaces().system(), native_atomics),
        }
    }
}
