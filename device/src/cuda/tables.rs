//! The memory of the kernels' tables and counters. It is mapped as the heap is, so that the CPU and
//! a second context can reach it too.

use std::ops::Range;
use std::sync::OnceLock;

use parking_lot::Mutex;
use symheap_core::{Result, Slab};
use symheap_proxy::gpu::flush_mapping;

use super::driver::Context;
use super::resources::Stream;
use super::window::{PAGE, Window};
use crate::mappings;

/// Each table starts on a cache line of its own.
const ALIGNMENT: usize = 128;

pub struct Tables {
    context: Context,
    /// The windows, and the bytes that are left at the end of the last.
    windows: Mutex<(Vec<Window>, Range<usize>)>,
    /// Where the CPU reaches the first table, if it can.
    mapping: OnceLock<usize>,
}

impl Tables {
    pub fn new(context: Context) -> Self {
        Self { context, windows: Mutex::default(), mapping: OnceLock::new() }
    }

    /// Zeroed memory, which lasts as long as this does.
    pub fn allocate(&self, bytes: usize, stream: Stream) -> Result<usize> {
        let (bytes, (windows, left)) =
            (bytes.next_multiple_of(ALIGNMENT), &mut *self.windows.lock());
        if left.len() < bytes {
            let capacity = bytes.next_multiple_of(PAGE);
            let window = Window::reserve(self.context, (capacity, PAGE), 0, 1)?;
            window.create(0..capacity, Some(stream))?;
            *left = window.address(0)..window.address(0) + capacity;
            windows.push(window);
            mappings::find(left.start, 1).map(|mapping| self.mapping.set(mapping.addr().get()));
        }
        left.start += bytes;
        Ok(left.start - bytes)
    }

    /// Has the CPU read a byte of the GPU's memory. Returns false if it cannot.
    pub fn flush_by_mapping(&self) -> bool {
        // SAFETY: the mapping lasts as long as its window.
        self.mapping.get().map(|at| unsafe { flush_mapping(*at as *const u8) }).is_some()
    }
}
