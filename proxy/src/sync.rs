//! The triggers' primitives: the usual ones, or loom's when they are being checked.

#[cfg(not(loom))]
pub use std::sync::atomic::{AtomicU64, fence};

#[cfg(loom)]
pub use loom::sync::atomic::{AtomicU64, fence};
#[cfg(not(loom))]
pub use parking_lot::Mutex;

/// loom's, with parking_lot's interface.
#[cfg(loom)]
#[derive(Default)]
pub struct Mutex<T>(loom::sync::Mutex<T>);

#[cfg(loom)]
impl<T> Mutex<T> {
    pub fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }

    pub fn try_lock(&self) -> Option<loom::sync::MutexGuard<'_, T>> {
        self.0.try_lock().ok()
    }
}
