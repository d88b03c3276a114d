//! A member's piece of a reduction or a scan, combined by the CPU. The piece is cut into *blocks*,
//! which bound the scratch memory that the other members' values are fetched into.

use std::ops::Range;

use parking_lot::Mutex;
use symheap_proxy::{Dest, Side};

use super::operation::Prefix;
use super::work::Work;

/// The size of a block when every array is near and on the host. It stays in the first-level cache.
const NEAR_BLOCK: usize = 16 << 10;
/// The size of a block otherwise. It keeps the wire busy.
const FAR_BLOCK: usize = 512 << 10;
/// Blocks shrink so that one from every member fits in this.
const SCRATCH_BYTES: usize = 2 << 20;

/// Memory that reductions have finished with, so that later calls find its pages mapped.
#[derive(Default)]
pub struct ScratchPool(Mutex<Vec<Vec<u128>>>);

/// Private blocks, borrowed from the pool. Its user drains its transfers before it drops this.
pub struct Scratch<'a> {
    pool: &'a ScratchPool,
    memory: Vec<u128>,
    /// All of `memory`.
    bytes: Dest,
    block: usize,
}

impl<'a> Scratch<'a> {
    /// Makes room for so many `blocks`, of at most `largest` bytes each.
    fn new(pool: &'a ScratchPool, piece: &Range<usize>, blocks: usize, largest: usize) -> Self {
        let largest = piece.len().next_multiple_of(64).clamp(64, largest);
        let block = (SCRATCH_BYTES / blocks).clamp(64, largest) / 64 * 64;
        let mut memory = pool.0.lock().pop().unwrap_or_default();
        memory.resize(memory.len().max(blocks * block / size_of::<u128>()), 0);
        // SAFETY: the vector is left alone until the drop, by when every transfer has been drained.
        let bytes = unsafe { Dest::of(bytemuck::cast_slice_mut(&mut memory)) };
        Self { pool, memory, bytes, block }
    }

    /// Makes one block of `len` bytes, which is at most `SCRATCH_BYTES`.
    pub fn whole(pool: &'a ScratchPool, len: usize) -> Self {
        Self::new(pool, &(0..len), 1, SCRATCH_BYTES)
    }

    /// The first `len` bytes of a block.
    pub fn at(&self, index: usize, len: usize) -> Dest {
        self.bytes.slice(index * self.block, len)
    }

    /// The offsets and lengths in which a piece passes through the blocks.
    fn cut(&self, piece: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
        piece
            .clone()
            .step_by(self.block)
            .map(move |start| (start, self.block.min(piece.end - start)))
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        self.pool.0.lock().push(std::mem::take(&mut self.memory));
    }
}

/// Reduces one piece. This PE is at `index` among the contributors. Block 0 holds the result, and
/// the other blocks the values that cannot be read where they are.
pub async fn reduce(
    work: &Work<'_>,
    pool: &ScratchPool,
    (contributors, receivers): (&[u32], &[u32]),
    index: usize,
    piece: Range<usize>,
) {
    let Work { source, dest, group, operation, .. } = *work;
    let is_direct = !group.team.has_racing_arrays();
    let readable = |rank: u32| source.on_host(group.team.pe(rank)).filter(|_| is_direct);
    let fetched = || contributors.iter().copied().filter(|rank| readable(*rank).is_none());
    let count = fetched().count();
    let is_near = count == 0 || !is_direct && group.team.nodes() == 1;
    let scratch =
        Scratch::new(pool, &piece, 1 + count, if is_near { NEAR_BLOCK } else { FAR_BLOCK });
    let me = contributors[index];
    // Building the result in `dest` saves a copy. Fetching the first values straight into it saves
    // another, and in place this PE's are there already. Every operation commutes, so the first
    // values may be either of the first two contributors'.
    let may_be_first = |rank: &u32| contributors.iter().take(2).any(|first| first == rank);
    let is_in_place = dest.address() == source.address();
    let in_dest = is_direct
        && receivers.contains(&me)
        && dest.side() == Side::Host
        && (!is_in_place || may_be_first(&me));
    let first = if is_in_place { Some(me) } else { fetched().next() };
    let starts_in_dest = first.filter(|rank| in_dest && may_be_first(rank));
    for (start, len) in scratch.cut(piece) {
        let result =
            if in_dest { dest.local().dest().slice(start, len) } else { scratch.at(0, len) };
        for (rank, block) in fetched().zip(1..) {
            let into = if starts_in_dest == Some(rank) { result } else { scratch.at(block, len) };
            work.get(rank, start, into).await;
        }
        // This also frees block 0, which the previous round's puts may be reading.
        work.drain().await;
        let mut block = 0;
        for (position, rank) in contributors.iter().enumerate() {
            let in_place = readable(*rank).map(|array| array.source().slice(start, len));
            let values = in_place.unwrap_or_else(|| {
                block += 1;
                scratch.at(block, len).source()
            });
            match starts_in_dest {
                Some(first) if first == *rank => {}
                None if position == 0 => result.copy_from(values),
                _ => operation.apply(result, values),
            }
        }
        let others = receivers.iter().cycle().skip(index + 1).take(receivers.len());
        for rank in others.filter(|rank| !in_dest || **rank != me) {
            work.put(*rank, start, result.source()).await;
        }
    }
    work.drain().await;
}

/// Scans one piece. Block 0 holds zeros, and block `r + 1` the inclusive prefix of rank `r`.
pub async fn scan(work: &Work<'_>, pool: &ScratchPool, prefix: Prefix, piece: Range<usize>) {
    let size = work.group.size() as usize;
    let is_near = work.group.team.nodes() == 1 && work.source.side() == Side::Host;
    let scratch =
        Scratch::new(pool, &piece, 1 + size, if is_near { NEAR_BLOCK } else { FAR_BLOCK });
    // SAFETY: the block is private host memory, which no transfer uses yet. Zero bytes are every
    // type's 0.
    unsafe { scratch.at(0, scratch.block).address().write_bytes(0, scratch.block) };
    for (start, len) in scratch.cut(piece) {
        for rank in work.group.staggered_ranks() {
            work.get(rank, start, scratch.at(rank as usize + 1, len)).await;
        }
        work.drain().await;
        for block in 1..size {
            work.operation.apply(scratch.at(block + 1, len), scratch.at(block, len).source());
        }
        for rank in work.group.staggered_ranks() {
            let block = rank as usize + usize::from(prefix == Prefix::Inclusive);
            work.put(rank, start, scratch.at(block, len).source()).await;
        }
        work.drain().await;
    }
}
