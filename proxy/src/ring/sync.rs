//! The ring's primitives: the standard library's, or loom's when it is being checked.

#[cfg(loom)]
pub use loom::{cell::UnsafeCell, sync::atomic::AtomicU64};
#[cfg(not(loom))]
pub use std::{cell::UnsafeCell, sync::atomic::AtomicU64};

/// The address of a cell's contents. Under loom this counts as a read at this moment.
#[inline]
pub fn contents<T>(cell: &UnsafeCell<T>) -> *const T {
    #[cfg(loom)]
    return cell.with(|pointer| pointer);
    #[cfg(not(loom))]
    cell.get()
}
