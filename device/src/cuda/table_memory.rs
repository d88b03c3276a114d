//! Allocates the GPU memory of the kernels' tables and counters. It is mapped as the heap is, so
//! that the CPU and a second context can reach it too.

use std::ops::Range;
use std::sync::OnceLock;

use parking_lot::Mutex;
use symheap_base::Result;
use symheap_memory::Slab;
use symheap_proxy::gpu::CpuMapping;

use super::driver::{Context, Stream};
use super::space::{PAGE, SpaceCopies};
use crate::mappings;

/// Each table starts on a cache line of its own.
const ALIGNMENT: usize = 128;

pub struct TableMemory {
    context: Context,
    /// The chunks that tables are cut from, and the addresses that are left at the end of the last.
    chunks: Mutex<(Vec<SpaceCopies>, Range<usize>)>,
    /// Where the CPU reaches the first table, if it can.
    mapping: OnceLock<CpuMapping>,
}

impl TableMemory {
    pub fn new(context: &Context) -> Self {
        Self { context: context.clone(), chunks: Mutex::default(), mapping: OnceLock::new() }
    }

    /// Allocates zeroed memory, which lasts as long as this does.
    pub fn allocate(&self, bytes: usize, stream: &Stream) -> Result<usize> {
        let (bytes, (chunks, left)) = (bytes.next_multiple_of(ALIGNMENT), &mut *self.chunks.lock());
        if left.len() < bytes {
            let capacity = bytes.next_multiple_of(PAGE);
            let chunk = SpaceCopies::reserve(&self.context, (capacity, PAGE), 0, 1)?;
            chunk.create(0..capacity, Some(stream))?;
            *left = chunk.address(0)..chunk.address(0) + capacity;
            chunks.push(chunk);
            mappings::find(left.start, 1).map(|mapping| self.mapping.set(mapping));
        }
        left.start += bytes;
        Ok(left.start - bytes)
    }

    /// Has the CPU read a byte of the GPU's memory, which flushes earlier writes on the bus.
    /// Returns false if the CPU has no mapping.
    pub fn flush_by_mapping(&self) -> bool {
        self.mapping.get().copied().map(CpuMapping::flush).is_some()
    }
}
