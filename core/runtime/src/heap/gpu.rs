//! Opening and growing the GPU heap, which all PEs do together.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use symheap_base::{Level, Result, log};
use symheap_memory::{GpuMemory, MAILBOX_OFFSET, SpaceView};
use symheap_proxy::gpu::{ForwardedRange, Mailbox, Mailboxes, Resources};
use symheap_proxy::{SEGMENT_BYTES, Side};

use super::share::exchange_shares;
use crate::call::Call;
use crate::collective::{GpuReducer, Kind, Reductions, Signature, agree};
use crate::local::zero_on_gpu;
use crate::slow_path::Reason;
use crate::team::Team;
use crate::transport::Transport;
use crate::wait::Waiter;

/// The heap grows by whole segments, since a segment is registered for RMA all at once.
const SEGMENT: usize = SEGMENT_BYTES as usize;

/// What a back end hands over to open the GPU heap.
pub struct GpuParts {
    pub memory: Arc<dyn GpuMemory>,
    pub reducer: Option<Box<dyn GpuReducer>>,
    pub resources: Resources,
}

/// The memory behind the GPU heap.
pub(super) struct GpuBacking {
    memory: Arc<dyn GpuMemory>,
    /// The most that the heap may become, on every PE.
    pub capacity: usize,
    /// The bytes that have memory behind them, on every PE.
    backed: usize,
}

/// Says how large transfers of GPU memory cross the network. Where RDMA should have reached it and
/// does not, each node's leader warns.
fn report_route(transport: &Transport) {
    let me = transport.me();
    let (level, route) = match transport.engine().gpu_route() {
        None => return,
        Some(Ok(())) => (Level::Info, "GPU memory goes between nodes by RDMA".into()),
        Some(Err(why)) => {
            let warns = !why.is_expected && transport.layout().leader(me) == me;
            let route = format!("GPU memory is staged through the host, since {}", why.reason);
            if warns { (Level::Warn, format!("warning: {route}")) } else { (Level::Info, route) }
        }
    };
    log(level, format_args!("symheap: PE {me}: {route}"));
}

impl GpuBacking {
    /// `wanted` is `SHMEM_SYMMETRIC_SIZE`, or 0.
    pub fn open(
        call: Call,
        world: &Team,
        reductions: &Reductions,
        wanted: usize,
        parts: Result<GpuParts>,
    ) -> Result<Self> {
        let (transport, spaces, signature) =
            (call.transport, call.spaces(), Signature::new(Kind::GpuHeap, 0));
        let offer = parts.and_then(|parts| Ok((parts.memory.capacity(wanted)?, parts)));
        let (capacity, parts) = call.block_on(async |waiter| {
            let mine = offer.as_ref().map(|(capacity, _)| *capacity as u64);
            let least = agree(waiter, world, signature, mine).await?.into_iter().min().unwrap_or(0);
            let (capacity, (_, parts)) = ((least as usize / SEGMENT).max(1) * SEGMENT, offer?);
            let own_index = spaces.neighbours()[transport.me() as usize] as usize;
            let reserved = parts.memory.reserve(capacity, own_index, spaces.node_size());
            agree(waiter, world, signature, reserved.as_ref().map(|()| 0)).await?;
            add_piece(waiter, world, &*parts.memory, 0..SEGMENT).await.map(|()| (capacity, parts))
        })?;

        let GpuParts { memory, reducer, resources } = parts;
        *reductions.gpu.lock() = reducer;
        spaces.add_gpu(memory.clone(), transport.me(), SEGMENT);
        let sample = spaces.in_gpu_heap(0..SEGMENT);
        call.engine().open_gpu(resources, mailboxes(transport), memory.accelerator(), sample);
        report_route(transport);
        transport.slow_path.add(Reason::Gpu);
        if !memory.has_neighbour_atomics() {
            forward_atomics(transport, spaces.kernel_areas(Side::Gpu), capacity);
        }
        Ok(Self { memory, capacity, backed: SEGMENT })
    }

    /// Backs the heap as far as `end`, with zeros. Every PE asks for the same.
    pub fn grow(&mut self, call: Call, world: &Team, end: usize) -> Result<()> {
        let piece = self.backed..end.next_multiple_of(SEGMENT);
        if piece.is_empty() {
            return Ok(());
        }
        call.block_on(async |waiter| {
            add_piece(waiter, world, &*self.memory, piece.clone()).await?;
            self.backed = piece.end;
            waiter.spaces().set_gpu_reach(piece.end);
            // No PE uses the piece before the allocation's barrier.
            zero_on_gpu(waiter, waiter.spaces().in_gpu_heap(piece).dest()).await;
            Ok(())
        })
    }
}

/// Backs a piece on every PE and maps the neighbours', or fails on every PE.
async fn add_piece(
    waiter: &Waiter<'_>,
    world: &Team,
    memory: &dyn GpuMemory,
    piece: Range<usize>,
) -> Result<()> {
    let (call, signature) = (Call::of(waiter), Signature::new(Kind::GpuHeap, piece.end));
    let mine = call.in_driver(|| memory.create(piece.clone()));
    if let Err(error) = agree(waiter, world, signature, mine.as_ref().map(|_| 0)).await {
        return mine.map_or(Ok(()), |_| memory.abandon(piece)).and(Err(error));
    }
    for (pe, share) in exchange_shares(waiter, world, signature, Some(&mine?)).await? {
        let neighbour = waiter.spaces().neighbours()[pe as usize] as usize;
        call.in_driver(|| memory.map(neighbour, piece.clone(), share))?;
    }
    Ok(())
}

/// Sends atomics on the neighbours' copies of a space, each of `len` bytes, to their owners.
pub(super) fn forward_atomics(transport: &Transport, space: SpaceView, len: usize) {
    for (owner, &copy) in (0..).zip(space.copies) {
        if copy != 0 && owner != transport.me() {
            let range = ForwardedRange { memory: copy..copy + len, owner, space: space.id };
            transport.engine().gpu().forward_atomics(range);
        }
    }
}

fn mailboxes(transport: &Transport) -> Mailboxes {
    let mailbox = transport.spaces().in_system(MAILBOX_OFFSET, size_of::<Mailbox>());
    let mapped = |pe| Some((pe, NonNull::new(mailbox.on_host(pe)?.address())?.cast()));
    // SAFETY: the system space starts zeroed, and outlives the engine.
    unsafe { Mailboxes::new(transport.me(), (0..transport.npes()).filter_map(mapped)) }
}
