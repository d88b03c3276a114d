//! A symmetric block, and the references to it that decide when `heap` may free it.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::{Mutex, MutexGuard};
use pyo3::prelude::*;

use crate::call::Call;
use crate::sys;
use crate::view::View;

/// The atomics are relaxed, since the GIL orders their changes. Only a pin may be dropped without it.
pub struct Block {
    pub address: usize,
    pub bytes: usize,
    /// The number of the GPU that it is on.
    pub gpu: Option<i32>,
    is_freed: AtomicBool,
    pins: AtomicUsize,
}

/// Keeps a block's memory even after its `free`, for a view that cannot be told of that.
pub struct Pin(Arc<Block>);

/// One PE's copy of a block, as this process has it mapped.
#[derive(Clone)]
pub struct Mapping {
    pub block: Arc<Block>,
    pub pe: i32,
    pub start: usize,
}

/// The same blocks, in the same order, on every PE. A thread keeps the GIL for as long as it holds
/// the lock, so a forked child never finds it taken.
static BLOCKS: Mutex<Vec<Arc<Block>>> = Mutex::new(Vec::new());

pub fn blocks() -> MutexGuard<'static, Vec<Arc<Block>>> {
    BLOCKS.lock()
}

/// The block that holds an address of this PE's, and its place in the table, which is the same on
/// every PE.
pub fn find(address: usize) -> Option<(usize, Arc<Block>)> {
    let holds = |block: &Block| (block.address..block.address + block.bytes).contains(&address);
    blocks()
        .iter()
        .enumerate()
        .find(|(_, block)| holds(block))
        .map(|(index, block)| (index, block.clone()))
}

impl Block {
    pub fn new(address: usize, bytes: usize, gpu: Option<i32>) -> Arc<Self> {
        Arc::new(Self { address, bytes, gpu, is_freed: false.into(), pins: 0.into() })
    }

    pub fn is_freed(&self) -> bool {
        self.is_freed.load(Relaxed)
    }

    #[inline]
    pub fn pin(self: &Arc<Self>, call: Call) -> PyResult<Pin> {
        if self.is_freed() {
            return Err(
                call.invalid("the array has been freed; use it only before free or finalize")
            );
        }
        self.pins.fetch_add(1, Relaxed);
        Ok(Pin(self.clone()))
    }

    pub fn is_pinned(&self) -> bool {
        self.pins.load(Acquire) > 0
    }

    /// The table of blocks has one reference of its own.
    pub fn is_used(self: &Arc<Self>) -> bool {
        self.is_pinned() || !self.is_freed() && Arc::strong_count(self) > 1
    }

    /// Returns whether it had been freed before.
    pub fn mark_freed(&self) -> bool {
        self.is_freed.swap(true, Relaxed)
    }
}

impl Mapping {
    pub fn own(call: Call, block: Arc<Block>) -> PyResult<Self> {
        Ok(Self { pe: call.run_brief(|| sys::shmem_my_pe())?, start: block.address, block })
    }

    /// The same elements in the copy that is mapped at `start`.
    pub fn moved(&self, view: &View, start: usize) -> View {
        View { address: view.address - self.start + start, ..view.clone() }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        // Release pairs with the acquire in `is_pinned`, so the view's accesses precede the free.
        self.0.pins.fetch_sub(1, Release);
    }
}
