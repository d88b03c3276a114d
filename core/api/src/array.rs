//! Symmetric allocations, on the heaps and in spaces.

use std::ffi::CStr;
use std::fmt;
use std::ops::Deref;
use std::ptr::NonNull;

use bytemuck::Pod;
use symheap_base::Site;
use symheap_proxy::Side;
use symheap_runtime::{Created, Pe, Team, read_local, retire};

use crate::error::{Result, collective, or_end_job};
use crate::location::{Gpu, Host, Location};
use crate::sym::Sym;

/// A symmetric allocation, from [`Shmem::alloc`](crate::Shmem::alloc),
/// [`Shmem::alloc_on_gpu`](crate::Shmem::alloc_on_gpu) or [`Space::alloc`](crate::Space::alloc). It
/// is used as a slice of [`Sym`].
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
pub struct Array<'a, T, M = Host> {
    pe: &'a Pe,
    /// `None` on a heap.
    space: Option<&'a Created>,
    /// Valid until `free`, which is why it is lent only for as long as `self` is borrowed.
    elements: &'a [Sym<T, M>],
}

/// Where an array is allocated.
#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    Heap(Side),
    Space(&'a Created),
}

/// The team whose members all have an array.
fn team_of<'a>(pe: &'a Pe, space: Option<&'a Created>) -> &'a Team {
    space.map_or(pe.teams.world(), |space| &space.team)
}

impl<'a, T: Pod, M: Location> Array<'a, T, M> {
    /// Allocates zeroed elements, collectively. They are aligned to `alignment`, or to `T` if that
    /// is more, and the PEs check that they agree on the result.
    #[track_caller]
    pub(crate) fn new(
        name: &'static CStr,
        pe: &'a Pe,
        origin: Origin<'a>,
        len: usize,
        alignment: usize,
    ) -> Result<Self> {
        const { assert!(size_of::<T>() > 0, "a symmetric element needs a size") };
        let (space, side) = match origin {
            Origin::Heap(side) => (None, side),
            Origin::Space(space) => (Some(space), space.view().side),
        };
        assert!(M::IS_GPU || side == Side::Host, "the CPU would touch GPU memory");
        // An empty array takes a block too, so that every allocation is a barrier.
        let bytes = (len as u128 * size_of::<T>() as u128).max(1);
        let alignment = alignment.max(align_of::<T>());
        let site = Site::Source(std::panic::Location::caller());
        let block = collective(name, team_of(pe, space), |routine| {
            let call = (pe.call(routine), site);
            match space {
                None => pe.heaps.allocate(call, side, bytes, alignment, true),
                Some(space) => {
                    let bytes = bytes.try_into().unwrap_or(usize::MAX);
                    pe.created.allocate(call, space, bytes, alignment, true)
                }
            }
        })?;
        // SAFETY: the block is zeroed, aligned and that long. It stays mapped as long as the PE and
        // the space, which are borrowed for `'a`. It is on a GPU only if `M` says so: see `Sym`.
        let elements = unsafe { NonNull::slice_from_raw_parts(block.cast(), len).as_ref() };
        Ok(Self { pe, space, elements })
    }

    /// A copy of this PE's values, in host memory.
    pub fn to_vec(&self) -> Vec<T> {
        if !M::IS_GPU {
            let load = |element: &Sym<T, M>| element.load_if_on_host().expect("it is on the host");
            return self.iter().map(load).collect();
        }
        let (call, mut values) = (self.pe.call(c"to_vec"), vec![T::zeroed(); self.len()]);
        let range = call.spaces().find(self.as_ptr() as usize, size_of_val(self.elements));
        let source = or_end_job(c"to_vec", range).local().source();
        read_local(call, source, bytemuck::cast_slice_mut(&mut values));
        values
    }

    /// Completes this PE's operations on every context, cancels the triggers on the array that
    /// have not fired, and frees it. Every PE that has it must call it.
    #[track_caller]
    pub fn free(self) -> Result<()> {
        let (pe, block) = (self.pe, self.as_ptr() as usize);
        let team = team_of(pe, self.space);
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

impl<T> Array<'_, T, Gpu> {
    /// The address of this PE's first element, to pass to the program's kernels. It is valid until
    /// the array is freed, and the CPU must not read or write through it.
    ///
    /// The library's calls are not ordered with the program's streams. Synchronize a stream before
    /// a call uses what its kernels write, and before the array is freed.
    pub fn device_ptr(&self) -> *mut T {
        self.elements.as_ptr().cast_mut().cast()
    }
}

impl<T, M> Deref for Array<'_, T, M> {
    type Target = [Sym<T, M>];

    #[inline]
    fn deref(&self) -> &[Sym<T, M>] {
        self.elements
    }
}

/// Shows the values on the host, and only the address and the length on a GPU.
impl<T: Pod + fmt::Debug, M: Location> fmt::Debug for Array<'_, T, M> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if !M::IS_GPU {
            return self.elements.fmt(formatter);
        }
        let (start, len) = (self.as_ptr(), self.len());
        formatter.debug_struct("Array").field("device_ptr", &start).field("len", &len).finish()
    }
}
