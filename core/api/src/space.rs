//! Spaces: symmetric memory on one team, which is created and destroyed apart from the heaps.

use std::ffi::CStr;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use symheap_proxy::Side;
use symheap_runtime::{Created, Pe, Team};

use crate::array::{Array, Origin};
use crate::attach::without_gpu;
use crate::error::{Outcome, Result, collective};
use crate::location::{Host, Location};

/// Symmetric memory on the members of a team, which comes and goes apart from any other; from
/// [`Team::space`](crate::Team::space) or [`Team::space_on_gpu`](crate::Team::space_on_gpu).
///
/// Destroying is collective, so dropping a space does not do it: call [`destroy`](Self::destroy),
/// or leave it to finalize.
///
/// ```
/// let shmem = symheap::init()?;
/// let space = shmem.world().space(1 << 20)?;
/// let inbox = space.alloc::<u32>(4)?;
/// shmem.pe(0)?.write(&inbox[1], 7);
/// space.destroy()?;
/// shmem.finalize()?;
/// # Ok::<(), symheap::Error>(())
/// ```
///
/// An array cannot outlive its space:
///
/// ```compile_fail,E0505
/// # let shmem = symheap::init()?;
/// let space = shmem.world().space(1 << 20)?;
/// let inbox = space.alloc::<u32>(4)?;
/// space.destroy()?;
/// inbox[0].store(1);
/// # Ok::<(), symheap::Error>(())
/// ```
pub struct Space<'a, M = Host> {
    pe: &'a Pe,
    raw: Arc<Created>,
    location: PhantomData<M>,
}

impl<'a, M: Location> Space<'a, M> {
    /// Collective over `team`. `side` is where this PE would put the space, or why it has no GPU.
    #[track_caller]
    pub(crate) fn new(
        name: &'static CStr,
        pe: &'a Pe,
        team: &Team,
        bytes: usize,
        side: Outcome<Side>,
    ) -> Result<Self> {
        let lacks_gpu = side.is_err();
        let raw = collective(name, team, |routine| {
            let created = pe.created.create(pe.call(routine), team, bytes, side);
            if lacks_gpu { created.map_err(without_gpu) } else { created }
        })?;
        Ok(Self { pe, raw, location: PhantomData })
    }

    /// Allocates `len` zeroed elements on every member, and ends with a barrier of the team. Every
    /// member must call it, with the same size and alignment.
    #[track_caller]
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Array<'_, T, M>> {
        Array::new(c"alloc", self.pe, Origin::Space(&self.raw), len, 1)
    }

    /// Completes this PE's operations, cancels the triggers on the space that are left, and frees
    /// it. Every member must call it.
    #[track_caller]
    pub fn destroy(self) -> Result<()> {
        // SAFETY: the space's arrays borrow it, so none is left.
        collective(c"destroy", &self.raw.team, |routine| unsafe {
            self.pe.created.destroy(self.pe.call(routine), &self.raw)
        })
    }
}

impl<M: Location> fmt::Debug for Space<'_, M> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Space")
            .field("on_gpu", &M::IS_GPU)
            .field("n_pes", &self.raw.team.size())
            .finish_non_exhaustive()
    }
}
