//! Symmetric elements.

use std::cell::UnsafeCell;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use bytemuck::Pod;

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

// SAFETY: every access is an atomic of the size that `T`'s alignment gives, on which the PEs agree,
// or else the proxy's `copy`, which may race with those. Any bytes make a `T`, on any thread.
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
    pub(crate) fn address(&self) -> usize {
        self.0.get() as usize
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for Sym<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.load().fmt(formatter)
    }
}
