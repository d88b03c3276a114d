//! Typed symmetric memory.

use std::cell::UnsafeCell;
use std::fmt;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use bytemuck::Pod;

use super::error::{Result, named};
use crate::pe::Pe;
use crate::space::Created;

/// One symmetric element. A reference to it names the same element on every PE.
///
/// Another PE may write it at any time, so like a [`Cell`](std::cell::Cell) it gives out values
/// and never references. A load that races with a put may see part of each value, which for a
/// [`Pod`] is still a value.
///
/// ```
/// # let shmem = symheap::init()?;
/// let array = shmem.alloc::<u32>(4)?;
/// array[2].store(7);
/// let value: u32 = array[2].load();
/// # assert_eq!(value, 7);
/// # Ok::<(), symheap::Error>(())
/// ```
///
/// There is no plain reference to be had:
///
/// ```compile_fail,E0308
/// # let shmem = symheap::init()?;
/// let array = shmem.alloc::<u32>(4)?;
/// let value: &u32 = &array[2];
/// # Ok::<(), symheap::Error>(())
/// ```
///
/// Nor an exclusive one:
///
/// ```compile_fail,E0596
/// # let shmem = symheap::init()?;
/// let mut array = shmem.alloc::<u32>(4)?;
/// let element = &mut array[2];
/// # Ok::<(), symheap::Error>(())
/// ```
#[repr(transparent)]
pub struct Sym<T>(UnsafeCell<T>);

// SAFETY: the contents are only ever copied, by relaxed atomics or by transfers, and every bit pattern is a valid `T`.
unsafe impl<T: Pod> Sync for Sym<T> {}

/// Runs the body at each offset in a `T`, with the widest atomic that its alignment allows.
macro_rules! in_words {
    ($element:ty, |$at:ident, $atomic:ident, $int:ident| $body:expr) => {
        in_words!($element, $at, $atomic, $int, $body, 1 => AtomicU8 u8, 2 => AtomicU16 u16, 4 => AtomicU32 u32, _ => AtomicU64 u64)
    };
    ($element:ty, $at:ident, $atomic:ident, $int:ident, $body:expr, $($alignment:pat => $word:ident $bits:ident),+) => {
        match align_of::<$element>() {$(
            $alignment => {
                type $atomic = $word;
                type $int = $bits;
                (0..size_of::<$element>()).step_by(size_of::<$int>()).for_each(|$at| $body);
            }
        )+}
    };
}

impl<T: Pod> Sym<T> {
    /// This PE's value.
    #[inline]
    pub fn load(&self) -> T {
        let mut value = T::zeroed();
        let copy = (&raw mut value).cast::<u8>();
        // SAFETY: both are valid and aligned for `T`, and any bytes make one.
        in_words!(T, |at, Atomic, Int| unsafe {
            copy.add(at)
                .cast::<Int>()
                .write(Atomic::from_ptr(self.0.get().byte_add(at).cast()).load(Relaxed))
        });
        value
    }

    /// Sets this PE's value.
    #[inline]
    pub fn store(&self, value: T) {
        let copy = (&raw const value).cast::<u8>();
        // SAFETY: as in `load`; and a `Pod` has no padding to read.
        in_words!(T, |at, Atomic, Int| unsafe {
            Atomic::from_ptr(self.0.get().byte_add(at).cast())
                .store(copy.add(at).cast::<Int>().read(), Relaxed)
        });
    }

    #[inline(always)]
    pub(super) fn address(&self) -> usize {
        self.0.get() as usize
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for Sym<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.load().fmt(formatter)
    }
}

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
    #[track_caller]
    pub(super) fn new(pe: &'a Pe, len: usize) -> Result<Self> {
        let _turn = pe.world().turn.lock();
        // An empty array takes a block too, so that every allocation is a meeting.
        let bytes = (len as u128 * size_of::<T>() as u128).max(1);
        let site = crate::watch::Site::Source(std::panic::Location::caller());
        let block = named(c"alloc", |routine| {
            pe.allocate((routine, site), symheap_proxy::Side::Host, bytes, align_of::<T>(), true)
        })?;
        // SAFETY: the block is zeroed, aligned and that long, and stays mapped as long as the PE.
        Ok(unsafe { Self::of_block(pe, None, block, len) })
    }

    /// # Safety
    /// The block is initialized, aligned and that long, and stays mapped for `'a`.
    pub(super) unsafe fn of_block(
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

    /// Frees the array, after a barrier. Every PE that has it must call it.
    pub fn free(self) -> Result<()> {
        if let Some(space) = self.space {
            return named(c"free", |routine| {
                self.pe.free_in(routine, space, self.as_ptr() as usize)
            });
        }
        let _turn = self.pe.world().turn.lock();
        named(c"free", |routine| self.pe.free(routine, self.as_ptr() as usize))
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
