//! Contexts, through which a program names a PE and orders or completes its operations.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use symheap_profile::record;
use symheap_runtime::{Context as RawContext, Pe, Team};

use crate::error::{Result, as_int, or_error};
use crate::peer::Peer;
use crate::scope::Scope;

/// A stream of operations that is ordered and completed apart from others. Give each thread its
/// own, from [`Team::context`](crate::Team::context); [`Shmem`](crate::Shmem) is the default one.
///
/// Dropping a context completes its operations, and involves no other PE's program.
///
/// ```
/// let shmem = symheap::init()?;
/// let hits = shmem.alloc::<u64>(1)?;
/// std::thread::scope(|threads| {
///     for _ in 0..4 {
///         threads.spawn(|| shmem.world().context().pe(0).unwrap().add(&hits[0], 1));
///     }
/// });
/// shmem.barrier()?;
/// assert_eq!(shmem.pe(0)?.load(&hits[0]), 4 * shmem.n_pes() as u64);
/// shmem.finalize()?;
/// # Ok::<(), symheap::Error>(())
/// ```
///
/// A context cannot outlive the library:
///
/// ```compile_fail,E0505
/// # let shmem = symheap::init()?;
/// let context = shmem.world().context();
/// shmem.finalize()?;
/// # Ok::<(), symheap::Error>(())
/// ```
///
/// Nor can the default one be moved out of it:
///
/// ```compile_fail,E0507
/// # let shmem = symheap::init()?;
/// let context: symheap::Context<'static> = *shmem;
/// # Ok::<(), symheap::Error>(())
/// ```
pub struct Context<'a> {
    pub(crate) owner: Arc<Pe>,
    /// `None` for the default context.
    created: Option<RawContext>,
    library: PhantomData<&'a ()>,
}

impl Context<'_> {
    pub(crate) fn new(owner: Arc<Pe>, team: Option<Arc<Team>>) -> Self {
        Self {
            created: team.map(|team| owner.contexts.create(&owner.transport, team, false, None)),
            owner,
            library: PhantomData,
        }
    }

    #[inline(always)]
    fn raw(&self) -> &RawContext {
        self.created.as_ref().unwrap_or_else(|| self.owner.contexts.default())
    }

    /// The PE with that number in the context's team. Fails if there is none.
    #[inline]
    pub fn pe(&self, pe: usize) -> Result<Peer<'_>> {
        or_error(c"pe", self.raw().target(self.owner.call(c"pe"), as_int(pe))).map(Peer)
    }

    /// Runs `start`, which may begin non-blocking operations, and then quiets the context, even
    /// if `start` fails or panics.
    #[track_caller]
    pub fn nonblocking<'env, T>(
        &'env self,
        start: impl FnOnce(&Scope<'env>) -> Result<T>,
    ) -> Result<T> {
        Scope::run(&self.owner, self.raw(), start)
    }

    /// Orders earlier puts and atomics before later ones, toward each PE.
    #[inline]
    #[track_caller]
    pub fn fence(&self) {
        record::around(c"fence", || self.raw().fence(self.owner.call(c"fence")));
    }

    /// Waits until every operation so far has taken effect.
    #[inline]
    #[track_caller]
    pub fn quiet(&self) {
        record::around(c"quiet", || self.raw().quiet(self.owner.call(c"quiet")));
    }
}

impl Drop for Context<'_> {
    fn drop(&mut self) {
        if let Some(context) = self.created.take() {
            let _call = record::Call::new(c"drop", record::Origin::Unknown);
            self.owner.contexts.destroy(self.owner.call(c"drop"), context);
        }
    }
}

impl fmt::Debug for Context<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Context")
            .field("is_default", &self.created.is_none())
            .field("n_pes", &self.raw().team().size())
            .finish_non_exhaustive()
    }
}
