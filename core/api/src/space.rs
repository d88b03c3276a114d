//! Spaces with their own lifetimes.

use std::panic::Location;
use std::sync::Arc;

use bytemuck::Pod;
use symheap_base::Site;
use symheap_runtime::{Created, Pe};

use crate::Array;
use crate::error::{Result, collective};

/// Symmetric host memory on the members of a team, which comes and goes apart from any other; from
/// [`Team::space`](crate::Team::space).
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
pub struct Space<'a> {
    pub(crate) pe: &'a Pe,
    pub(crate) raw: Arc<Created>,
}

impl Space<'_> {
    /// Allocates `len` zeroed elements on every member, and ends with a barrier of the team. Every
    /// member must call it, with the same size and alignment.
    #[track_caller]
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Array<'_, T>> {
        let (site, bytes) =
            (Site::Source(Location::caller()), len.saturating_mul(size_of::<T>()).max(1));
        let block = collective(c"alloc", &self.raw.team, |routine| {
            self.pe.created.allocate(
                (self.pe.call(routine), site),
                &self.raw,
                bytes,
                align_of::<T>(),
                true,
            )
        })?;
        // SAFETY: the block is zeroed, aligned and that long, and is mapped until `destroy`.
        Ok(unsafe { Array::of_block(self.pe, Some(&self.raw), block, len) })
    }

    /// Completes this PE's operations, cancels the triggers on the space that are left, and frees
    /// it. Every member must call it.
    pub fn destroy(self) -> Result<()> {
        // SAFETY: the space's arrays borrow it, so none is left.
        collective(c"destroy", &self.raw.team, |routine| unsafe {
            self.pe.created.destroy(self.pe.call(routine), &self.raw)
        })
    }
}
