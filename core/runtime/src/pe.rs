//! A PE, as a value. Other modules add its operations.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::time::Duration;

use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use symheap_proxy::descriptor::Amo;
use symheap_proxy::{Action, Engine, Fabric, Fault, Host, MAX_PLATFORMS, Memory};

use crate::context::{Context, Lanes};
use crate::error::{Error, Result};
use crate::gpu::GpuReducer;
use crate::heap::{Block, Heap, Heaps};
use crate::kernels::{Directory, Platform};
use crate::layout::Layout;
use crate::placement::Placement;
use crate::routine::report;
use crate::space::Spaces;
use crate::team::{Areas, Team};
use crate::watch::{Polls, Waits};

/// A reason for direct operations to leave their fastest path. One test covers them all.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Detour {
    /// They are counted, which costs only on this route.
    Counting = 1,
    /// Either side may be in GPU memory.
    Gpu = 2,
    /// The watchdog wants to see the next few that only read.
    SampledReads = 4,
    /// And the next few others.
    SampledWrites = 8,
}

impl Detour {
    /// The sampling that covers an action.
    #[inline(always)]
    pub fn sampling(action: Action) -> Self {
        match action {
            Action::Get { .. } => Self::SampledReads,
            Action::Atomic { atomic, .. } if atomic.amo == Amo::Load => Self::SampledReads,
            _ => Self::SampledWrites,
        }
    }
}

/// The part of a PE that its engine also sees.
pub(crate) struct Home {
    me: u32,
    pub job: Arc<dyn Job>,
    // Platforms may have registered the spaces, so they drop first.
    pub platforms: [OnceCell<Arc<dyn Platform>>; MAX_PLATFORMS],
    spaces: Spaces,
}

impl Host for Home {
    fn memory(&self) -> &dyn Memory {
        &self.spaces
    }

    fn fail(&self, fault: Fault) {
        let report = match fault {
            Fault::Kernel { platform, entry } => {
                let platform = self.platforms[platform].get().expect("rings without a platform");
                match platform.explain(&entry, &self.spaces) {
                    (_, Error::GlobalExit(status)) => self.job.exit(status),
                    (routine, error) => report(self.me, routine, error),
                }
            }
            Fault::BadEntry(entry) => {
                match self.spaces.outsider(entry.descriptor.place(), entry.pe) {
                    Some(error) => report(self.me, "a kernel's call", error),
                    None => report(self.me, "proxy", fault),
                }
            }
            // A broken connection usually follows from a PE's end, which makes the better report.
            Fault::Provider(_) if self.job.is_ending(Duration::from_secs(1)) => return,
            fault => report(self.me, "proxy", fault),
        };
        self.job.fail(report)
    }
}

/// All that a PE is made from.
pub struct Parts {
    pub me: u32,
    pub layout: Layout,
    pub job: Arc<dyn Job>,
    pub spaces: Spaces,
    pub heap_capacity: usize,
    /// `SHMEM_SYMMETRIC_SIZE`, or 0.
    pub wanted_heap: usize,
    pub fabric: Option<Fabric>,
    pub placement: Placement,
    /// Whether any PE may have several threads in the library at once.
    pub multithreaded: bool,
}

pub struct Pe {
    npes: u32,
    pub(crate) placement: Placement,
    pub(crate) multithreaded: AtomicBool,
    /// Relaxed: a barrier follows the opening of a GPU, and the others need not start at once.
    detours: AtomicU8,
    pub(crate) heap_capacity: usize,
    pub(crate) wanted_heap: usize,
    /// The GPU's back end has pinned the spaces, so these two drop before them.
    pub(crate) reducer: Mutex<Option<Box<dyn GpuReducer>>>,
    pub(crate) heaps: Mutex<Heaps>,
    pub(crate) home: Arc<Home>,
    pub(crate) engine: Arc<Engine>,
    pub(crate) layout: Layout,
    context: Context,
    world: Arc<Team>,
    shared: Arc<Team>,
    /// By address. Apart from the heaps, whose lock is held through a barrier.
    pub(crate) blocks: Mutex<BTreeMap<usize, Block>>,
    pub(crate) directory: Mutex<Directory>,
    pub(crate) lanes: Mutex<Lanes>,
    pub(crate) areas: Mutex<Areas>,
    /// Memory that reductions have finished with.
    pub(crate) scratch: Mutex<Vec<Vec<u128>>>,
    pub(crate) direct: AtomicU64,
    pub(crate) polls: Polls,
}

impl Pe {
    pub fn new(parts: Parts) -> Result<Self> {
        let Parts { me, layout, job, spaces, fabric, placement, multithreaded, .. } = parts;
        let npes = layout.npes();
        let home = Arc::new(Home { me, job, platforms: Default::default(), spaces });
        let engine = Engine::new(me, npes, home.clone(), fabric).map_err(Error::network)?;
        let (world, shared) = Team::predefined(&layout, me);
        Ok(Self {
            npes,
            placement,
            multithreaded: multithreaded.into(),
            detours: AtomicU8::new(0),
            heap_capacity: parts.heap_capacity,
            wanted_heap: parts.wanted_heap,
            home,
            engine: Arc::new(engine),
            layout,
            context: Context::default_on(world.clone()),
            world,
            shared,
            reducer: Mutex::default(),
            heaps: Mutex::new(Heaps { host: Heap::new(parts.heap_capacity), gpu: None }),
            blocks: Mutex::default(),
            directory: Mutex::default(),
            lanes: Mutex::new(Lanes::new()),
            areas: Mutex::new(Areas::new()),
            scratch: Mutex::default(),
            direct: AtomicU64::new(0),
            polls: Polls::default(),
        })
    }

    #[inline(always)]
    pub fn me(&self) -> u32 {
        self.home.me
    }

    #[inline(always)]
    pub fn npes(&self) -> u32 {
        self.npes
    }

    #[inline(always)]
    pub fn spaces(&self) -> &Spaces {
        &self.home.spaces
    }

    #[inline(always)]
    pub fn default_context(&self) -> &Context {
        &self.context
    }

    #[inline(always)]
    pub fn world(&self) -> &Arc<Team> {
        &self.world
    }

    /// The PEs of this node.
    pub fn shared(&self) -> &Arc<Team> {
        &self.shared
    }

    /// This PE's index among those of its machine.
    pub fn index_on_machine(&self) -> usize {
        self.layout.index_on_machine(self.me())
    }

    #[inline(always)]
    pub(crate) fn has_detour(&self, detour: Detour) -> bool {
        self.detours.load(Relaxed) & detour as u8 != 0
    }

    /// Whether any detour applies to an action.
    #[inline(always)]
    pub(crate) fn has_detours(&self, action: Action) -> bool {
        let all = Detour::Counting as u8 | Detour::Gpu as u8 | Detour::sampling(action) as u8;
        self.detours.load(Relaxed) & all != 0
    }

    pub(crate) fn remove_detour(&self, detour: Detour) {
        self.detours.fetch_and(!(detour as u8), Relaxed);
    }

    /// Returns whether it is new.
    pub(crate) fn add_detour(&self, detour: Detour) -> bool {
        self.detours.fetch_or(detour as u8, Relaxed) & detour as u8 == 0
    }

    #[inline(always)]
    pub fn counting(&self) -> bool {
        self.has_detour(Detour::Counting)
    }

    /// Whether the GPU heap is open.
    #[inline(always)]
    pub fn has_gpu(&self) -> bool {
        self.has_detour(Detour::Gpu)
    }
}
