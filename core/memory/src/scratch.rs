//! An array that takes its memory from `mmap`, for code that runs while `malloc` may be locked.

use std::marker::PhantomData;
use std::{mem, slice};

use bytemuck::Zeroable;

use crate::mapping::Mapping;

/// Dropping it unmaps the memory, and does not drop the elements.
pub struct Scratch<T> {
    /// It holds `len` initialized elements, and is aligned to a page.
    mapping: Mapping,
    len: usize,
    elements: PhantomData<T>,
}

impl<T> Scratch<T> {
    /// The caller initializes the elements, unless all zeros are valid ones.
    fn map(len: usize) -> nix::Result<Self> {
        const { assert!(align_of::<T>() <= 4096) };
        let bytes = len.checked_mul(size_of::<T>()).ok_or(nix::Error::ENOMEM)?;
        Ok(Self { mapping: Mapping::zeroed(bytes)?, len, elements: PhantomData })
    }

    /// Its pages take memory only as they are written.
    pub fn zeroed(len: usize) -> nix::Result<Self>
    where
        T: Zeroable,
    {
        Self::map(len)
    }

    pub fn of_defaults(len: usize) -> nix::Result<Self>
    where
        T: Default,
    {
        let array = Self::map(len)?;
        for index in 0..len {
            // SAFETY: the place is aligned, and within the new mapping.
            unsafe { array.first().add(index).write(T::default()) };
        }
        Ok(array)
    }

    fn first(&self) -> *mut T {
        self.mapping.start() as *mut T
    }

    pub fn as_mut_slice(&mut self) -> &mut [T] {
        // SAFETY: the elements are initialized, and the array is borrowed.
        unsafe { slice::from_raw_parts_mut(self.first(), self.len) }
    }

    /// Keeps the array until the process exits.
    pub fn leak(self) -> &'static [T] {
        let array = mem::ManuallyDrop::new(self);
        // SAFETY: the elements are initialized, and the mapping is never dropped.
        unsafe { slice::from_raw_parts(array.first(), array.len) }
    }
}
