//! Typed handles to the memory that a `Runtime` allocates. Each keeps its runtime alive, and so its
//! memory, which makes its methods safe.
//!
//! A `HostBox` is host memory that the CPU and kernels both touch. A `DeviceArray` may be on a GPU,
//! so the CPU reaches it only by copies, whose bounds are checked here.

use std::marker::PhantomData;
use std::ops::{Deref, Range};
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;

use symheap_base::Result;
use symheap_proxy::gpu::Inbox;
use symheap_proxy::ring::Rings;
use symheap_proxy::{Dest, Side};
use symheap_runtime::{Call, read_local, write_local};

use crate::region::Region;
use crate::runtime::Runtime;
use crate::state::{Context, Service, Space, State, Team};

/// A value that is copied to kernels as 64-bit words.
///
/// # Safety
/// The type has the alignment of a word, and every byte of it belongs to a field.
pub unsafe trait Words: Copy {
    fn words(values: &[Self]) -> &[u64] {
        // SAFETY: the trait promises aligned words with no uninitialized byte.
        unsafe { slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values) / 8) }
    }
}

// SAFETY: it is a word.
unsafe impl Words for u64 {}
// SAFETY: it is `repr(C)`, holds a word or a pointer, and has a field for each gap.
unsafe impl Words for State {}
// SAFETY: as for `State`.
unsafe impl Words for Service {}
// SAFETY: as for `State`.
unsafe impl Words for Space {}
// SAFETY: as for `State`.
unsafe impl Words for Team {}
// SAFETY: as for `State`.
unsafe impl Words for Context {}

/// A type that Rust may borrow while kernels write to it.
///
/// # Safety
/// All zeros is a valid value, and whatever a kernel writes is in an atomic or an `UnsafeCell`.
pub unsafe trait SharedWithKernels: Sync {}

// SAFETY: the proxy defines it for this use.
unsafe impl SharedWithKernels for Rings {}
// SAFETY: as for `Rings`.
unsafe impl SharedWithKernels for Inbox {}

/// A `T` in page-aligned host memory, which kernels see at the same address.
pub struct HostBox<T> {
    pointer: NonNull<T>,
    _runtime: Arc<dyn Runtime>,
}

// SAFETY: the memory belongs to no one thread, and only a `T` that is `Sync` is ever borrowed.
unsafe impl<T> Send for HostBox<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for HostBox<T> {}

impl<T> HostBox<T> {
    pub fn zeroed(runtime: &Arc<dyn Runtime>) -> Result<Self> {
        let pointer = runtime.allocate_shared(size_of::<T>())?.cast();
        Ok(Self { pointer, _runtime: runtime.clone() })
    }

    pub fn pointer(&self) -> NonNull<T> {
        self.pointer
    }

    pub fn addresses(&self) -> Range<usize> {
        self.pointer.addr().get()..self.pointer.addr().get() + size_of::<T>()
    }
}

impl<T: SharedWithKernels> Deref for HostBox<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the runtime keeps the memory, and the trait makes it a valid `T` at all times.
        unsafe { self.pointer.as_ref() }
    }
}

/// An array that kernels load and store, in their own memory.
pub struct DeviceArray<T> {
    runtime: Arc<dyn Runtime>,
    start: usize,
    len: usize,
    element: PhantomData<fn() -> T>,
}

impl DeviceArray<State> {
    /// The runtime's one state.
    pub fn state(runtime: &Arc<dyn Runtime>) -> Self {
        Self { runtime: runtime.clone(), start: runtime.state(), len: 1, element: PhantomData }
    }
}

impl<T> DeviceArray<T> {
    pub fn zeroed(runtime: &Arc<dyn Runtime>, len: usize) -> Result<Self> {
        let start = runtime.allocate(len.checked_mul(size_of::<T>()).expect("a table fits"))?;
        Ok(Self { runtime: runtime.clone(), start, len, element: PhantomData })
    }

    /// Views memory that the runtime did not allocate.
    ///
    /// # Safety
    /// The runtime's kernels can reach the elements, which stay allocated while this or a field of
    /// it lives. No Rust reference covers them.
    pub unsafe fn from_raw_parts(runtime: &Arc<dyn Runtime>, start: usize, len: usize) -> Self {
        Self { runtime: runtime.clone(), start, len, element: PhantomData }
    }

    /// The array's address, as kernels see it.
    pub fn as_ptr(&self) -> *mut T {
        self.start as *mut T
    }

    /// Views `len` values of `U`, which start `offset` bytes into element `index`.
    pub fn field<U>(&self, index: usize, offset: usize, len: usize) -> DeviceArray<U> {
        let room = size_of::<T>().checked_sub(offset).map(|bytes| bytes / size_of::<U>());
        assert!(index < self.len && Some(len) <= room, "a field lies outside its element");
        let start = self.start + index * size_of::<T>() + offset;
        DeviceArray { runtime: self.runtime.clone(), start, len, element: PhantomData }
    }

    /// The address of `count` elements from `index` on.
    fn address_of(&self, index: usize, count: usize) -> usize {
        assert!(index <= self.len && count <= self.len - index, "a copy overruns its array");
        self.start + index * size_of::<T>()
    }

    fn region(&self, index: usize, count: usize) -> Region<'_> {
        // SAFETY: the elements are in the array, and this file passes regions only to its runtime.
        unsafe { Region::new(self.address_of(index, count), count * size_of::<T>()) }
    }
}

impl<T: Words> DeviceArray<T> {
    /// Has the runtime write the elements from `index` on. A driver's copy can queue behind a
    /// kernel.
    pub fn write(&self, index: usize, values: &[T]) -> Result<()> {
        self.runtime.write(self.region(index, values.len()), T::words(values))
    }

    /// Writes them with a job of the proxy's GPU queue, which no kernel that waits in the library
    /// can hold up. The array must be on the GPU that holds the PE's heap.
    pub fn write_by_job(&self, call: Call, index: usize, values: &[T]) {
        let bytes = bytemuck::cast_slice(T::words(values));
        write_local(call, self.for_job(call, index, values.len()), bytes);
    }

    /// The memory of `count` elements, for a job that finishes while the array is borrowed.
    fn for_job(&self, call: Call, index: usize, count: usize) -> Dest {
        let owns_heap = |gpu| std::ptr::addr_eq(gpu, Arc::as_ptr(&self.runtime));
        let gpu = call.spaces().gpu_memory().map(Arc::as_ptr);
        assert!(gpu.is_some_and(owns_heap), "a job for another GPU than the heap's");
        let start = self.address_of(index, count) as *mut u8;
        // SAFETY: the elements are in the array, which is on the GPU that carries out the jobs.
        unsafe { Dest::new(start, count * size_of::<T>(), Side::Gpu) }
    }
}

impl DeviceArray<u64> {
    /// Has the runtime read a word.
    pub fn read(&self, index: usize) -> Result<u64> {
        self.runtime.read(self.region(index, 1))
    }

    /// Reads a word as `write_by_job` writes one.
    pub fn read_by_job(&self, call: Call, index: usize) -> u64 {
        let mut word = [0; 8];
        read_local(call, self.for_job(call, index, 1).source(), &mut word);
        u64::from_ne_bytes(word)
    }
}
