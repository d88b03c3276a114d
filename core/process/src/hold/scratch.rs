//! A list that takes its memory from the kernel, since `fork` may have locked `malloc`.

use std::ops::{Deref, DerefMut};
use std::{io, ptr, slice};

use nix::errno::Errno;

pub struct Scratch<T> {
    start: *mut T,
    /// That many are initialized.
    len: usize,
    room: usize,
}

impl<T> Scratch<T> {
    pub fn new(room: usize) -> io::Result<Self> {
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new mapping wherever the kernel likes disturbs nothing.
        let start =
            unsafe { libc::mmap(ptr::null_mut(), room * size_of::<T>(), access, flags, -1, 0) };
        Ok(Self { start: Errno::result(start)?.cast(), len: 0, room })
    }

    pub fn is_full(&self) -> bool {
        self.len == self.room
    }

    pub fn push(&mut self, value: T) {
        assert!(!self.is_full());
        // SAFETY: the place is in the mapping, and unused.
        unsafe { self.start.add(self.len).write(value) };
        self.len += 1;
    }

    pub fn pop(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        // SAFETY: it was initialized, and no longer counts as such.
        Some(unsafe { self.start.add(self.len).read() })
    }

    pub fn leak(self) -> &'static [T] {
        let list = std::mem::ManuallyDrop::new(self);
        // SAFETY: the mapping now stays for good.
        unsafe { slice::from_raw_parts(list.start, list.len) }
    }
}

impl Scratch<u8> {
    pub fn zeroed(len: usize) -> io::Result<Self> {
        let mut bytes = Self::new(len)?;
        bytes.len = len;
        Ok(bytes)
    }
}

impl<T> Deref for Scratch<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: these are initialized.
        unsafe { slice::from_raw_parts(self.start, self.len) }
    }
}

impl<T> DerefMut for Scratch<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: these are initialized, and the list is borrowed.
        unsafe { slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl<T> Drop for Scratch<T> {
    fn drop(&mut self) {
        // SAFETY: the values and the mapping are the list's own.
        unsafe {
            ptr::drop_in_place(&raw mut **self);
            libc::munmap(self.start.cast(), self.room * size_of::<T>());
        }
    }
}
