//! Symmetric elements, and the CPU's loads and stores of those on the host.
//!
//! `races/` builds this file and `location` alone for Miri, so they import nothing else of the
//! crate.

use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use bytemuck::Pod;

use crate::location::{Host, Location};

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
///
/// # On a GPU
///
/// A `Sym<T, Gpu>` only names its element, for the library's operations. Read this PE's own with
/// [`Peer::read`](crate::Peer::read) or [`Array::to_vec`](crate::Array::to_vec), since the CPU can
/// neither load it:
///
/// ```compile_fail,E0599
/// # let shmem = symheap::init()?;
/// let array = shmem.alloc_on_gpu::<u32>(4)?;
/// array[2].load();
/// # Ok::<(), symheap::Error>(())
/// ```
///
/// Nor store it:
///
/// ```compile_fail,E0599
/// # let shmem = symheap::init()?;
/// let array = shmem.alloc_on_gpu::<u32>(4)?;
/// array[2].store(7);
/// # Ok::<(), symheap::Error>(())
/// ```
// A `&Sym<T, Gpu>` holds an address that faults on the CPU. That is sound because nothing reads or
// writes through it:
// - The program cannot. The field is private, the type is neither `Copy` nor `Clone`, nobody gets a
//   `&mut`, and the only accesses are in this file, behind a test of the location.
// - The compiler adds no access. Every byte is in an `UnsafeCell`, so a shared reference promises
//   nothing of the contents, and rustc does not mark it `dereferenceable`, which would allow a
//   speculative load.
// - Slicing only computes addresses. They lie in one live allocation of the process's address
//   space, which the GPU shares.
#[repr(transparent)]
pub struct Sym<T, M = Host>(UnsafeCell<T>, PhantomData<M>);

// SAFETY: every access by the CPU is an atomic of the size that `T`'s alignment gives, on which the
// PEs agree, or else the proxy's `copy`, which may race with those. Any bytes make a `T`, on any
// thread.
unsafe impl<T: Pod, M: Location> Sync for Sym<T, M> {}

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

impl<T: Pod, M: Location> Sym<T, M> {
    /// This PE's value, unless it is on a GPU.
    #[inline]
    pub(crate) fn load_if_on_host(&self) -> Option<T> {
        if M::IS_GPU {
            return None;
        }
        let mut value = T::zeroed();
        let copy = (&raw mut value).cast::<u8>();
        // SAFETY: both are on the host, valid and aligned for `T`, and any bytes make one.
        in_words!(T, |at, Atomic, Int| unsafe {
            copy.add(at)
                .cast::<Int>()
                .write(Atomic::from_ptr(self.0.get().byte_add(at).cast()).load(Relaxed))
        });
        Some(value)
    }

    #[inline(always)]
    pub(crate) fn address(&self) -> usize {
        self.0.get() as usize
    }
}

impl<T: Pod> Sym<T> {
    /// This PE's value.
    #[inline]
    pub fn load(&self) -> T {
        self.load_if_on_host().expect("the location is the host")
    }

    /// Sets this PE's value.
    #[inline]
    pub fn store(&self, value: T) {
        let copy = (&raw const value).cast::<u8>();
        // SAFETY: both are on the host, valid and aligned for `T`, and a `Pod` has no padding to
        // read.
        in_words!(T, |at, Atomic, Int| unsafe {
            Atomic::from_ptr(self.0.get().byte_add(at).cast())
                .store(copy.add(at).cast::<Int>().read(), Relaxed)
        });
    }
}

/// Shows the value on the host, and only the address on a GPU.
impl<T: Pod + fmt::Debug, M: Location> fmt::Debug for Sym<T, M> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.load_if_on_host() {
            Some(value) => value.fmt(formatter),
            None => formatter.debug_struct("Sym").field("device_ptr", &self.0.get()).finish(),
        }
    }
}
