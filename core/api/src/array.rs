//! Symmetric allocations.

use std::fmt;
use std::ops::Deref;
use std::panic::Location;
use std::ptr::NonNull;

use bytemuck::Pod;
use symheap_base::Site;
use symheap_proxy::Side;
use symheap_runtime::{Created, Pe, retire};

use crate::Sym;
use crate::error::{Result, collective};

/// An allocation on the symmetric heap, from [`Shmem::alloc`](crate::Shmem::alloc), or in a
/// [`Space`](crate::Space). It is used as
/// a slice of [`Sym`].
///
/// Freeing is collective, so dropping an array does not free it: call [`free`](Self::free), or
/// leave it to finalize.
///
/// ```
/// # let shmem = symheap::init()?;
/// let array = shmem.alloc::<f64>(8)?;
/// let half = &array[4..];
/// half[0].store(1.5);
/// array.free()?;
/// shmem.finalize()?;
/// # Ok::<(), symheap::Error>(())
/// ```
///
/// A slice cannot outlive its array:
///
/// ```compile_fail,E0505
/// # let shmem = symheap::init()?;
/// let array = shmem.alloc::<f64>(8)?;
/// let half = &array[4..];
/// array.free()?;
/// half[0].store(1.5);
/// # Ok::<(), symheap::Error>(())
/// ```
///
/// Nor an array the library:
///
/// ```compile_fail,E0505
/// # let shmem = symheap::init()?;
/// let array = shmem.alloc::<f64>(8)?;
/// shmem.finalize()?;
/// array[0].store(1.5);
/// # Ok::<(), symheap::Error>(())
/// ```
pub struct Array<'a, T> {
    pe: &'a Pe,
    /// `None` on the heap.
    space: Option<&'a Created>,
    /// Valid until `free`, which is why it is lent only for as long as `self` is borrowed.
    elements: &'a [Sym<T>],
}

impl<'a, T: Pod> Array<'a, T> {
    /// The block is aligned to `alignment`, or to `T` if that is more. The PEs compare that.
    #[track_caller]
    pub(crate) fn new(pe: &'a Pe, len: usize, alignment: usize) -> Result<Self> {
        // An empty array takes a block too, so that every allocation is a barrier.
        let bytes = (len as u128 * size_of::<T>() as u128).max(1);
        let site = Site::Source(Location::caller());
        let block = collective(c"alloc", pe.teams.world(), |routine| {
            pe.heaps.allocate(
                (pe.call(routine), site),
                Side::Host,
                bytes,
                alignment.max(align_of::<T>()),
                true,
            )
        })?;
        // SAFETY: the block is zeroed, aligned and that long, and stays mapped as long as the PE.
        Ok(unsafe { Self::of_block(pe, None, block, len) })
    }

    /// # Safety
    /// The block is initialized, aligned and that long, and stays mapped for `'a`.
    pub(crate) unsafe fn of_block(
        pe: &'a Pe,
        space: Option<&'a Created>,
        block: NonNull<u8>,
        len: usize,
    ) -> Self {
        const { assert!(size_of::<T>() > 0, "a symmetric element needs a size") };
        Self {
            pe,
            space,
            // SAFETY: by the contract.
            elements: unsafe { NonNull::slice_from_raw_parts(block.cast(), len).as_ref() },
        }
    }

    /// A copy of this PE's values.
    pub fn to_vec(&self) -> Vec<T> {
        self.iter().map(Sym::load).collect()
    }

    /// Completes this PE's operations on every context, cancels the triggers on the array that
    /// have not fired, and frees it. Every PE that has it must call it.
    pub fn free(self) -> Result<()> {
        let (pe, block) = (self.pe, self.as_ptr() as usize);
        let team = self.space.map_or(&**pe.teams.world(), |space| &space.team);
        collective(c"free", team, |routine| {
            retire::block(pe.call(routine), &pe.blocks, team, block, size_of_val(self.elements))?;
            // SAFETY: no borrow of the array is left on any PE, and now no operation either.
            unsafe {
                match self.space {
                    Some(space) => pe.created.free(pe.call(routine), space, block),
                    None => pe.heaps.free(pe.call(routine), block),
                }
            }
        })
    }
}

impl<T> Deref for Array<'_, T> {
    type Target = [Sym<T>];

    #[inline]
    fn deref(&self) -> &[Sym<T>] {
        self.elements
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for Array<'_, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.elements.fmt(formatter)
    }
}
