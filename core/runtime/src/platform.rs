//! The platforms that a PE's kernels run on: a GPU's runtime, or host threads. `device/` implements
//! [`Platform`] for them.
//!
//! Kernels have their own tables of spaces, teams and contexts, so [`Platforms`] passes each
//! [`Change`] to every platform, even one that attaches later. It also gives the hang monitor the
//! kernels' waits, and says whether the GPUs are idle.

use std::any::Any;
use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::Arc;

use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use symheap_base::{Error, Need, Result};
use symheap_memory::{DestroyedStore, Space, Spaces};
use symheap_proxy::MAX_PLATFORMS;
use symheap_proxy::ring::{Entry, Rings};

use crate::call::Call;
use crate::context::ContextView;
use crate::idle::{IdleCheck, Synchronize};
use crate::team::Team;
use crate::transport::Transport;

/// A place where kernels run: a GPU's runtime, or threads of the host.
pub trait Platform: Any + Send + Sync {
    /// Makes a change visible to kernels. Changes come one at a time.
    fn update(&self, transport: &Transport, change: &Change) -> Result<()>;

    /// The operations that kernels have done by the direct route.
    fn direct_operations(&self, transport: &Transport) -> u64;

    /// The routine and the error that a kernel's fault entry stands for.
    fn explain(&self, fault: &Entry, spaces: &Spaces) -> (&'static str, Error);

    /// The kernels' waits that have lasted.
    fn waits(&self, transport: &Transport) -> Vec<KernelWait>;

    /// Waits for the platform's work, at the start of finalize.
    fn drain(&self) -> Result<()>;
}

pub struct KernelWait {
    /// Identifies the wait from one snapshot to the next.
    pub key: (usize, u32),
    pub routine: String,
    pub need: Need,
    /// Whether it is the program's own loop, which may have ended up to a few seconds ago.
    pub is_poll: bool,
}

/// What kernels must learn. A team or a context goes by whatever number its kernels name it by, and
/// `None` says that it has been destroyed.
#[derive(Clone)]
pub enum Change {
    /// A heap's size has changed, or counting has begun.
    Spaces,
    /// The program has created a space. Unless it `has_neighbour_atomics`, a GPU's atomics on a
    /// neighbour's copy are not atomic against that copy's owner.
    SpaceCreated {
        space: Arc<Space>,
        has_neighbour_atomics: bool,
    },
    /// If the space was on the host, it stays mapped for as long as a platform keeps its `memory`.
    SpaceDestroyed {
        space: Arc<Space>,
        memory: Option<Arc<DestroyedStore>>,
    },
    Team(usize, Option<Arc<Team>>),
    Context(usize, Option<ContextView>),
}

/// The live spaces, teams and contexts, each as the change to replay to a platform that attaches
/// later. It also has the GPUs that the hang monitor may ask about.
#[derive(Default)]
struct Directory {
    spaces: BTreeMap<u16, Change>,
    teams: BTreeMap<usize, Change>,
    contexts: BTreeMap<usize, Change>,
    gpus: Vec<Arc<IdleCheck>>,
}

/// The attached platforms.
pub struct Platforms {
    attached: [OnceCell<Arc<dyn Platform>>; MAX_PLATFORMS],
    /// Held through each update, which may block in a driver.
    directory: Mutex<Directory>,
    /// Platforms may have pinned the spaces, which must therefore drop after them.
    _spaces: Arc<Spaces>,
}

impl Platforms {
    pub(crate) fn new(spaces: Arc<Spaces>) -> Self {
        Self { attached: Default::default(), directory: Mutex::default(), _spaces: spaces }
    }

    /// Starts serving a platform's kernels, and brings it up to date.
    ///
    /// # Safety
    /// The rings started zeroed, live as long as the platform, and are attached only once.
    pub unsafe fn attach(
        &self,
        transport: &Transport,
        platform: Arc<dyn Platform>,
        rings: NonNull<Rings>,
    ) -> Result<()> {
        let Directory { spaces, teams, contexts, .. } = &*self.directory.lock();
        let index = self.attached.iter().position(|slot| slot.set(platform.clone()).is_ok());
        let index = index.ok_or_else(|| {
            Error::Device(format!(
                "{MAX_PLATFORMS} kernel platforms are attached already; use fewer"
            ))
        })?;
        // SAFETY: the engine's owner keeps these platforms, and so the rings, alive.
        unsafe { transport.engine().attach(index, rings) };
        let known = teams.values().chain(contexts.values()).chain(spaces.values());
        known.chain([&Change::Spaces]).try_for_each(|change| platform.update(transport, change))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<dyn Platform>> {
        self.attached.iter().filter_map(OnceCell::get)
    }

    /// The platform whose rings the engine knows by this index.
    pub(crate) fn get(&self, index: usize) -> &dyn Platform {
        &**self.attached[index].get().expect("rings without a platform")
    }

    /// Tells every platform, present or to come.
    pub fn announce(&self, transport: &Transport, change: Change) -> Result<()> {
        let Directory { spaces, teams, contexts, .. } = &mut *self.directory.lock();
        match &change {
            Change::Spaces => None,
            Change::SpaceCreated { space, .. } => spaces.insert(space.view().id, change.clone()),
            Change::SpaceDestroyed { space, .. } => spaces.remove(&space.view().id),
            Change::Team(number, Some(_)) => teams.insert(*number, change.clone()),
            Change::Team(number, None) => teams.remove(number),
            Change::Context(number, Some(_)) => contexts.insert(*number, change.clone()),
            Change::Context(number, None) => contexts.remove(number),
        };
        self.iter().try_for_each(|platform| platform.update(transport, &change))
    }

    /// The waits of every platform's kernels that have lasted.
    pub fn waits(&self, transport: &Transport) -> impl Iterator<Item = KernelWait> {
        self.iter().flat_map(|platform| platform.waits(transport))
    }

    /// Waits for every platform's work, and for host threads that are still in a kernel's wait.
    pub fn drain(&self, call: Call) -> Result<()> {
        for platform in self.iter() {
            call.transport
                .job()
                .waits()
                .during(call.routine, Need::Kernels, || platform.drain())?;
        }
        call.poll_until(Need::Kernels, || self.waits(call.transport).all(|wait| wait.is_poll));
        Ok(())
    }

    /// Adds a GPU that the hang monitor may ask whether it is idle. Without `synchronize` the GPU
    /// always counts as able to act.
    pub fn add_gpu(&self, synchronize: Option<Synchronize>) {
        self.directory.lock().gpus.push(Arc::new(IdleCheck::new(synchronize)));
    }

    /// `None` while a thread, which may be stuck in a driver, holds the lock.
    fn gpus(&self) -> Option<Vec<Arc<IdleCheck>>> {
        Some(self.directory.try_lock()?.gpus.clone())
    }

    /// Whether any GPU has been added. If not, a driver's threads must count as able to act.
    pub fn knows_gpu(&self) -> bool {
        self.gpus().is_some_and(|gpus| !gpus.is_empty())
    }

    /// False if some GPU is known to have work. It asks no driver.
    pub fn may_gpus_be_idle(&self, transport: &Transport) -> bool {
        let may_be_idle =
            |gpu: &Arc<IdleCheck>| gpu.may_be_idle() && self.waits(transport).count() == 0;
        self.gpus().is_some_and(|gpus| gpus.iter().all(may_be_idle))
    }

    /// Whether no GPU has anything running or queued that could end a wait.
    ///
    /// Asking a driver invalidates a graph's capture, and no driver tells of every capture. So ask
    /// only when no host thread of the whole job can act.
    pub fn are_gpus_idle(&self, transport: &Transport) -> bool {
        self.may_gpus_be_idle(transport)
            && self.gpus().is_some_and(|gpus| gpus.iter().all(|gpu| gpu.is_idle()))
    }
}
