//! The platforms that a PE's kernels run on, and what they are told of the PE.

use std::any::Any;
use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::Arc;

use once_cell::sync::OnceCell;
use symheap_proxy::MAX_PLATFORMS;
use symheap_proxy::ring::{Entry, Rings};

use crate::collective::{Kind, Signature};
use crate::error::{Error, Result};
use crate::gpu::WatchedGpu;
use crate::pe::Pe;
use crate::routine::Routine;
use crate::settings::Settings;
use crate::space::{Created, Spaces};
use crate::team::Team;
use crate::watch::Need;

/// A place where kernels run.
pub trait Platform: Any + Send + Sync {
    /// Makes a change visible to kernels. Changes come one at a time.
    fn update(&self, pe: &Pe, change: &Change) -> Result<()>;

    /// The operations that kernels have done by the direct route.
    fn direct_operations(&self, pe: &Pe) -> u64;

    /// The routine and the error that a kernel's fault entry stands for.
    fn explain(&self, fault: &Entry, spaces: &Spaces) -> (&'static str, Error);

    /// The kernels' waits that have lasted.
    fn waits(&self, pe: &Pe) -> Vec<KernelWait>;

    /// Waits for the platform's work, at the start of finalize.
    fn drain(&self) -> Result<()>;
}

pub struct KernelWait {
    /// No other wait has the same.
    pub key: (usize, u32),
    pub routine: String,
    pub need: Need,
    /// Whether it is the program's own loop, which may have ended up to a few seconds ago.
    pub is_poll: bool,
}

/// A context, as kernels use it.
#[derive(Clone, Copy)]
pub struct ContextView {
    /// The area of its team.
    pub team: usize,
    /// The first of its rings.
    pub ring: usize,
}

/// Teams and contexts go by their C handles. `None` says that one has been destroyed.
#[derive(Clone)]
pub enum Change {
    /// A space's size or `Pe::counting`.
    Spaces,
    /// A created space, and whether it is live.
    Space(Arc<Created>, bool),
    Team(usize, Option<Arc<Team>>),
    Context(usize, Option<ContextView>),
}

/// The live spaces, teams and contexts, for a platform that attaches later; and the platforms'
/// GPUs, for the watchdog.
#[derive(Default)]
pub(crate) struct Directory {
    spaces: BTreeMap<u16, Change>,
    teams: BTreeMap<usize, Change>,
    contexts: BTreeMap<usize, Change>,
    pub gpus: Vec<Arc<WatchedGpu>>,
}

impl Pe {
    /// Starts serving a platform's kernels, and brings it up to date.
    ///
    /// # Safety
    /// The rings started zeroed, live as long as the platform, and are attached only once.
    pub unsafe fn attach(&self, platform: Arc<dyn Platform>, rings: NonNull<Rings>) -> Result<()> {
        let directory = self.directory.lock();
        let index = self.home.platforms.iter().position(|slot| slot.set(platform.clone()).is_ok());
        let index = index.ok_or_else(|| {
            Error::Device(format!(
                "{MAX_PLATFORMS} kernel platforms are attached already; use fewer"
            ))
        })?;
        // SAFETY: the engine keeps `home`, and so the platform, alive.
        unsafe { self.engine.attach(index, rings) };
        let known = directory
            .teams
            .values()
            .chain(directory.contexts.values())
            .chain(directory.spaces.values());
        known.chain([&Change::Spaces]).try_for_each(|change| platform.update(self, change))
    }

    /// Tells the proxy that host threads act as kernels, and so compete with it for cores.
    pub fn note_host_kernels(&self) {
        self.engine.note_host_kernels();
    }

    /// The most static data to pin. Pinning commits pages that the program might never touch, but a
    /// kernel's own loads and stores need it, so only data that would crowd the machine is left out.
    pub fn pinnable_statics(&self) -> usize {
        let share = self.spaces().budget.share().unwrap_or(usize::MAX).min(self.heap_capacity);
        Settings::usable().pinned_statics.map_or(share / 4, |size| size.0)
    }

    pub fn platforms(&self) -> impl Iterator<Item = &Arc<dyn Platform>> {
        self.home.platforms.iter().filter_map(OnceCell::get)
    }

    /// The team with a C handle that a split made.
    pub fn team_by_handle(&self, handle: usize) -> Option<Arc<Team>> {
        // The watchdog asks, and a thread that is stuck in a driver may hold the lock.
        match self.directory.try_lock()?.teams.get(&handle)? {
            Change::Team(_, team) => team.clone(),
            _ => None,
        }
    }

    pub(crate) fn has_kernel_waits(&self) -> bool {
        self.platforms().any(|platform| !platform.waits(self).is_empty())
    }

    /// Waits for every platform's work, and for host threads that are still in a kernel's wait.
    pub(crate) fn drain_kernels(&self, routine: Routine) -> Result<()> {
        for platform in self.platforms() {
            self.home.job.waits().during(routine, Need::Kernels, || platform.drain())?;
        }
        let waits = || self.platforms().flat_map(|platform| platform.waits(self));
        self.poll_until(routine, Need::Kernels, || waits().all(|wait| wait.is_poll));
        Ok(())
    }

    /// Waits for something that only the caller can look at.
    pub fn poll_until(&self, routine: Routine, need: Need, mut is_over: impl FnMut() -> bool) {
        self.block_on(routine, async |call| {
            call.until_about(|| is_over().then_some(()), || need.clone()).await
        });
    }

    /// Gives what runs a wait that blocks instead of polling. That does not borrow the PE, since the
    /// wait's end may let another thread finalize.
    pub fn blocking_wait<W: FnOnce()>(
        &self,
        routine: Routine,
        need: Need,
    ) -> impl FnOnce(W) + use<W> {
        let job = self.home.job.clone();
        move |wait| {
            if need != Need::Driver {
                job.exit_if_over();
            }
            job.waits().during(routine, need, wait)
        }
    }

    /// Meets every PE in a finalize that is not the last, but after which nothing may be queued. The
    /// watchdog takes it for the last, and so cancels a queued wait that keeps some PE from it.
    pub fn meet_to_end_queues(&self, routine: Routine) -> Result<()> {
        let (world, signature) = (self.world().as_ref(), Signature::new(Kind::Finalize, 1));
        self.block_on(routine, async |call| call.gather_words(world.into(), signature, 0).await)
            .map(drop)
    }

    /// Tells every platform, present or to come.
    pub fn announce(&self, change: Change) -> Result<()> {
        let directory = &mut *self.directory.lock();
        match change {
            Change::Spaces => None,
            Change::Space(ref space, true) => {
                directory.spaces.insert(space.view().id, change.clone())
            }
            Change::Space(ref space, false) => directory.spaces.remove(&space.view().id),
            Change::Team(handle, Some(_)) => directory.teams.insert(handle, change.clone()),
            Change::Team(handle, None) => directory.teams.remove(&handle),
            Change::Context(handle, Some(_)) => directory.contexts.insert(handle, change.clone()),
            Change::Context(handle, None) => directory.contexts.remove(&handle),
        };
        self.platforms().try_for_each(|platform| platform.update(self, &change))
    }
}
