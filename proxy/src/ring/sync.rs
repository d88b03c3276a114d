//! The ring's primitives: the standard library's, or loom's when it is being checked.

use std::sync::atomic::Ordering::Relaxed;
#[cfg(not(loom))]
pub use std::{
    cell::UnsafeCell,
    sync::atomic::{AtomicU64, fence},
};

#[cfg(loom)]
pub use loom::{
    cell::UnsafeCell,
    sync::atomic::{AtomicU64, fence},
};

/// Stores one byte of a word, relaxed, as a kernel does. Rust may not mix sizes of atomic access,
/// so it updates the whole word. Under loom a word holds only one byte, and a plain store will do.
pub fn store_byte(word: &AtomicU64, index: usize, byte: u8) {
    let with_byte = |old: u64| {
        let mut bytes = old.to_ne_bytes();
        bytes[index] = byte;
        u64::from_ne_bytes(bytes)
    };
    if cfg!(loom) {
        word.store(with_byte(0), Relaxed);
    } else {
        _ = word.fetch_update(Relaxed, Relaxed, |old| Some(with_byte(old)));
    }
}

/// The address of a cell's contents. Under loom this counts as a read at this moment.
#[inline]
pub fn contents<T>(cell: &UnsafeCell<T>) -> *const T {
    #[cfg(loom)]
    return cell.with(|pointer| pointer);
    #[cfg(not(loom))]
    cell.get()
}
