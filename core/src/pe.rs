//! A PE, as a value. Other modules add its operations.

use std::any::Any;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use symheap_proxy::ring::{Entry, Rings};
use symheap_proxy::{Engine, Fabric, Fault, Host, MAX_PLATFORMS, Memory};

use crate::context::{Context, Lanes};
use crate::error::{Error, Result};
use crate::heap::Heap;
use crate::layout::Layout;
use crate::routine::report;
use crate::space::Spaces;
use crate::team::{Areas, Team};

/// What a PE needs of the job around it.
pub trait Job: Send + Sync {
    /// Prints the report, unless another PE has failed first, and ends every PE.
    fn fail(&self, report: String) -> !;

    /// Whether the job finalizes or ends within `patience`.
    fn is_ending(&self, patience: Duration) -> bool;

    /// Exits if this thread is running exit handlers after the job's end, when no wait can finish.
    fn exit_if_over(&self);

    /// How many PEs are known to have exited without finalize.
    fn departures(&self) -> u32;

    /// Says that a wait has outlasted those exits: its routine, whether it needs every PE, and
    /// how many exits it has seen. `None` says that it has moved after all.
    fn set_stranded(&self, wait: Option<(&str, bool, u32)>);
}

/// A place where kernels run.
pub trait Platform: Any + Send + Sync {
    /// A space's size or `Pe::counting` has changed.
    fn refresh(&self, pe: &Pe) -> Result<()>;

    /// The operations that kernels have done by the direct route.
    fn direct_operations(&self) -> u64;

    /// The routine and the error that a kernel's fault entry stands for.
    fn explain(&self, fault: &Entry, spaces: &Spaces) -> (&'static str, Error);

    /// Waits for the platform's work, at the start of finalize.
    fn drain(&self) -> Result<()>;
}

/// The part of a PE that its engine also sees.
pub(crate) struct Home {
    me: u32,
    pub job: Arc<dyn Job>,
    // Platforms may have registered the spaces, so they drop first.
    platforms: [OnceCell<Arc<dyn Platform>>; MAX_PLATFORMS],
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
                let (routine, error) = platform.explain(&entry, &self.spaces);
                report(self.me, routine, error)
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
    pub fabric: Option<Fabric>,
    /// Whether PEs outnumber their cores.
    pub crowded: bool,
    /// Whether any PE may have several threads in the library at once.
    pub multithreaded: bool,
}

pub struct Pe {
    npes: u32,
    pub(crate) crowded: bool,
    pub(crate) multithreaded: AtomicBool,
    /// Whether direct operations are counted, which is the only route where that costs.
    pub(crate) counting: AtomicBool,
    pub(crate) home: Arc<Home>,
    pub(crate) engine: Arc<Engine>,
    pub(crate) layout: Layout,
    context: Context,
    world: Arc<Team>,
    shared: Arc<Team>,
    pub(crate) heap: Mutex<Heap>,
    pub(crate) lanes: Mutex<Lanes>,
    pub(crate) areas: Mutex<Areas>,
    /// Memory that reductions have finished with.
    pub(crate) scratch: Mutex<Vec<Vec<u128>>>,
    pub(crate) direct: AtomicU64,
}

impl Pe {
    pub fn new(
        Parts { me, layout, job, spaces, heap_capacity, fabric, crowded, multithreaded }: Parts,
    ) -> Result<Self> {
        let npes = layout.npes();
        let home = Arc::new(Home { me, job, platforms: Default::default(), spaces });
        let engine = Engine::new(me, npes, home.clone(), fabric).map_err(Error::fault)?;
        let (world, shared) = Team::predefined(&layout, me);
        Ok(Self {
            npes,
            crowded,
            multithreaded: multithreaded.into(),
            counting: AtomicBool::new(false),
            home,
            engine: Arc::new(engine),
            layout,
            context: Context::default_on(world.clone()),
            world,
            shared,
            heap: Mutex::new(Heap::new(heap_capacity)),
            lanes: Mutex::new(Lanes::new()),
            areas: Mutex::new(Areas::new()),
            scratch: Mutex::default(),
            direct: AtomicU64::new(0),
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

    #[inline(always)]
    pub fn counting(&self) -> bool {
        self.counting.load(Relaxed)
    }

    /// Starts serving a platform's kernels.
    ///
    /// # Safety
    /// The rings started zeroed, live as long as the platform, and are attached only once.
    pub unsafe fn attach(&self, platform: Arc<dyn Platform>, rings: NonNull<Rings>) -> Result<()> {
        let index = self.home.platforms.iter().position(|slot| slot.set(platform.clone()).is_ok());
        let index = index.ok_or_else(|| {
            Error::Device(format!(
                "{MAX_PLATFORMS} kernel platforms are attached already; use fewer"
            ))
        })?;
        // SAFETY: the engine keeps `home`, and so the platform, alive.
        unsafe { self.engine.attach(index, rings) };
        Ok(())
    }

    pub fn platforms(&self) -> impl Iterator<Item = &Arc<dyn Platform>> {
        self.home.platforms.iter().filter_map(OnceCell::get)
    }

    pub(crate) fn refresh_platforms(&self) -> Result<()> {
        self.platforms().try_for_each(|platform| platform.refresh(self))
    }
}
