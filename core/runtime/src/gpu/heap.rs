//! Opening and growing the GPU heap, which all PEs do together.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use symheap_proxy::gpu::{Foreign, Mailboxes};
use symheap_proxy::{SEGMENT_BYTES, Side};

use super::{GpuMemory, GpuParts};
use crate::collective::{Kind, Signature};
use crate::error::{Error, Result};
use crate::heap::Heap;
use crate::pe::{Detour, Pe};
use crate::routine::Routine;
use crate::space::SpaceView;
use crate::team::{KERNEL_BYTES, MAILBOX_OFFSET};
use crate::wait::Call;

/// Pieces are whole segments, since a segment is registered for RMA all at once.
const GRAIN: usize = SEGMENT_BYTES as usize;

pub struct GpuHeap {
    pub heap: Heap,
    memory: Arc<dyn GpuMemory>,
    /// The bytes that have memory behind them, on every PE.
    backed: usize,
}

impl Call<'_> {
    /// Backs a piece on every PE and maps the neighbours', or fails on every PE.
    async fn add_piece(&self, memory: &dyn GpuMemory, piece: Range<usize>) -> Result<()> {
        let (world, signature) = (self.pe.world(), Signature::new(Kind::GpuHeap, piece.end));
        let mine = self.pe.in_driver(self.routine, || memory.create(piece.clone()));
        if let Err(error) = self.agree(world, signature, mine.as_ref().map(|_| 0)).await {
            return mine.map_or(Ok(()), |_| memory.abandon(piece)).and(Err(error));
        }
        let neighbours = self.pe.spaces().neighbours();
        for (pe, share) in self.exchange_shares(world, signature, Some(&mine?)).await? {
            let map = || memory.map(neighbours[pe as usize] as usize, piece.clone(), share);
            self.pe.in_driver(self.routine, map)?;
        }
        Ok(())
    }
}

impl Pe {
    /// Sends atomics on the neighbours' copies of a space, each of `len` bytes, to their owners.
    pub(crate) fn forward_atomics(&self, space: SpaceView, len: usize) {
        for (owner, &copy) in (0..).zip(space.copies) {
            if copy != 0 && owner != self.me() {
                let foreign = Foreign { memory: copy..copy + len, owner, space: space.id };
                self.engine.gpu().forward_atomics(foreign);
            }
        }
    }

    fn mailboxes(&self) -> Mailboxes {
        let mailbox = self.spaces().in_system(MAILBOX_OFFSET);
        let mapped = |pe| Some((pe, NonNull::new(mailbox.near(pe)?)?.cast()));
        // SAFETY: the library's space starts zeroed, has room for one there, and outlives the engine.
        unsafe { Mailboxes::new(self.me(), (0..self.npes()).filter_map(mapped)) }
    }

    /// Collective. Whether every PE is ready to open its GPU.
    pub fn all_ready_for_gpu(&self, routine: Routine, is_ready: bool) -> Result<bool> {
        // No piece of the heap ends at 1.
        let signature = Signature::new(Kind::GpuHeap, 1);
        let answers = self.block_on(routine, async |call| {
            call.gather_words(self.world().as_ref().into(), signature, is_ready.into()).await
        })?;
        Ok(!answers.contains(&0))
    }

    /// Collective. If any PE has no parts to give, all get `Error::Refused`.
    ///
    /// # Safety
    /// As for `Engine::open_gpu`. The heap is not open yet.
    pub unsafe fn open_gpu(&self, routine: Routine, parts: Result<GpuParts>) -> Result<()> {
        let spaces = self.spaces();
        let signature = Signature::new(Kind::GpuHeap, 0);
        let offer = parts.and_then(|parts| Ok((parts.memory.capacity(self.wanted_heap)?, parts)));
        let (capacity, parts) = self.block_on(routine, async |call| {
            let mine = offer.as_ref().map(|(capacity, _)| *capacity as u64);
            let capacities = call.agree(self.world(), signature, mine).await?;
            let least = capacities.into_iter().min().unwrap_or(0) as usize;
            let (capacity, (_, parts)) = ((least / GRAIN).max(1) * GRAIN, offer?);
            let own_index = spaces.neighbours()[self.me() as usize] as usize;
            let reserved = parts.memory.reserve(capacity, own_index, spaces.node_size());
            call.agree(self.world(), signature, reserved.as_ref().map(|()| 0)).await?;
            call.add_piece(&*parts.memory, 0..GRAIN).await.map(|()| (capacity, parts))
        })?;

        let GpuParts { memory, reducer, resources } = parts;
        *self.reducer.lock() = reducer;
        let base = spaces.add_gpu(memory.clone(), self.me(), KERNEL_BYTES, GRAIN);
        let sample = NonNull::slice_from_raw_parts(base, GRAIN);
        // SAFETY: passed on from the caller, and the first piece is backed.
        unsafe {
            self.engine.open_gpu(resources, self.mailboxes(), (memory.accelerator(), sample))
        };
        self.add_detour(Detour::Gpu);
        if !memory.has_neighbour_atomics() {
            self.forward_atomics(spaces.kernel_areas(Side::Gpu), capacity);
        }
        let heap = Heap::on_gpu(capacity, KERNEL_BYTES);
        self.heaps.lock().gpu = Some(GpuHeap { heap, memory, backed: GRAIN });
        Ok(())
    }
}

impl GpuHeap {
    /// Backs the heap up to its highest block. Every PE has the same blocks.
    pub fn grow(&mut self, pe: &Pe, routine: Routine) -> Result<()> {
        let piece = self.backed..self.heap.top().next_multiple_of(GRAIN);
        if !piece.is_empty() {
            pe.block_on(routine, async |call| {
                call.add_piece(&*self.memory, piece.clone()).await?;
                let start = pe.spaces().in_heap(Side::Gpu, piece.start).local();
                // SAFETY: the piece is backed, and no PE uses it before the allocation's barrier.
                unsafe { call.zero_on_gpu(start, piece.len()) }.await;
                Ok::<_, Error>(())
            })?;
            self.backed = piece.end;
            pe.spaces().set_gpu_reach(self.backed);
        }
        Ok(())
    }
}
