//! Reductions and scans.
//!
//! A small reduction rides in the slots. Otherwise each member *owns* a piece of the array: it
//! reads that piece from every source, combines the values in rank order, and writes the result
//! to every destination. One PE computes each element, so all get the same bits; and only the
//! owner touches a piece, so `dest` may be `source`. Across nodes a reduction does this twice,
//! within each node and then among the leaders, so that the network carries one copy a node.
//! The CPU does the arithmetic here, and a GPU in `reduce_on_gpu`.

use std::ops::Range;
use std::ptr;

use symheap_proxy::{Action, Side};

use super::{Group, Operation, Signature, piece};
use crate::context::SYSTEM_LANE;
use crate::error::SmallResult;
use crate::pe::Pe;
use crate::rma::non_null;
use crate::space::Symmetric;
use crate::wait::Call;

/// How much of a piece is combined at a time: what stays in the first-level cache, or with
/// far members or GPU memory, what keeps the wire busy.
const NEAR_BLOCK: usize = 16 << 10;
const FAR_BLOCK: usize = 512 << 10;
/// Blocks shrink so that one from every member fits in this.
const SCRATCH_BYTES: usize = 2 << 20;
/// How much the CPU combines for a busy GPU before it asks the GPU again.
const STAND_IN_BYTES: usize = 4 << 20;

/// Which prefix a scan gives each member.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Prefix {
    Inclusive,
    Exclusive,
}

/// Blocks of private memory, borrowed from the PE so that later calls find the pages mapped.
struct Scratch<'a> {
    pe: &'a Pe,
    memory: Vec<u128>,
    piece: Range<usize>,
    block: usize,
}

impl<'a> Scratch<'a> {
    fn new(pe: &'a Pe, piece: Range<usize>, blocks: usize, largest: usize) -> Self {
        let largest = piece.len().next_multiple_of(64).clamp(64, largest);
        let block = (SCRATCH_BYTES / blocks).clamp(64, largest) / 64 * 64;
        let mut memory = pe.scratch.lock().pop().unwrap_or_default();
        memory.resize(memory.len().max(blocks * block / size_of::<u128>()), 0);
        Self { pe, memory, piece, block }
    }

    fn at(&mut self, index: usize) -> *mut u8 {
        self.memory.as_mut_ptr().cast::<u8>().wrapping_add(index * self.block)
    }

    fn blocks(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        let (piece, block) = (self.piece.clone(), self.block);
        piece.clone().step_by(block).map(move |start| (start, block.min(piece.end - start)))
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        self.pe.scratch.lock().push(std::mem::take(&mut self.memory));
    }
}

/// One reduction or scan over checked arrays of `len` bytes.
pub(super) struct Work<'a> {
    pub call: &'a Call<'a>,
    pub group: Group<'a>,
    pub dest: Symmetric<'a>,
    pub len: usize,
    pub operation: Operation,
}

/// Whose arrays are combined, and who gets what.
#[derive(Clone, Copy)]
pub(super) enum Plan<'a> {
    /// The `takers` are some or all of the `givers`. Both are ranks, in rising order.
    Reduce { givers: &'a [u32], takers: &'a [u32] },
    /// Every member gives and takes.
    Scan(Prefix),
}

impl Work<'_> {
    /// # Safety
    /// `at` is within the arrays for `len` bytes, and the action's memory until the next drain.
    pub async unsafe fn start(&self, rank: u32, at: Symmetric<'_>, len: usize, action: Action) {
        // SAFETY: passed on from the caller.
        unsafe { self.call.start(SYSTEM_LANE, self.group.pe(rank), at, len, action) }.await;
    }

    pub async fn drain(&self) {
        self.call.drain_lane(SYSTEM_LANE, None).await;
    }

    /// Does this PE's share, if it is among the givers.
    async fn combine(&self, source: Symmetric<'_>, plan: Plan<'_>) -> SmallResult<()> {
        let team = self.group.team;
        let (owners, seat) = match plan {
            Plan::Reduce { givers, .. } => (givers.len(), givers.binary_search(&team.rank())),
            Plan::Scan(_) => (team.size() as usize, Ok(team.rank() as usize)),
        };
        let Ok(seat) = seat else { return Ok(()) };
        let mut rest = piece(self.len, owners, seat);
        while !rest.is_empty() {
            let mut end = rest.end;
            if let Some(arithmetic) = self.arithmetic_for_gpu(source) {
                rest.start = self.on_gpu(source, plan, arithmetic, rest.clone()).await?;
                end = end.min(rest.start + STAND_IN_BYTES);
            }
            match plan {
                _ if rest.is_empty() => {}
                Plan::Reduce { givers, takers } => {
                    self.reduce_on_cpu(source, (givers, takers), seat, rest.start..end).await;
                }
                Plan::Scan(prefix) => self.scan_on_cpu(source, prefix, rest.start..end).await,
            }
            rest.start = end;
        }
        Ok(())
    }

    /// This PE is at `seat` among the givers.
    async fn reduce_on_cpu(
        &self,
        source: Symmetric<'_>,
        (givers, takers): (&[u32], &[u32]),
        seat: usize,
        piece: Range<usize>,
    ) {
        let is_direct = !self.group.team.has_racing_arrays();
        let near =
            |rank: u32, start| source.plus(start).near(self.group.pe(rank)).filter(|_| is_direct);
        let far = || givers.iter().copied().filter(|rank| near(*rank, 0).is_none());
        let mut scratch = match far().count() {
            0 => Scratch::new(self.call.pe, piece, 1, NEAR_BLOCK),
            far if !is_direct && self.group.team.nodes() == 1 => {
                Scratch::new(self.call.pe, piece, 1 + far, NEAR_BLOCK)
            }
            far => Scratch::new(self.call.pe, piece, 1 + far, FAR_BLOCK),
        };
        let (me, dest) = (givers[seat], self.dest);
        // Building the result in `dest` saves a copy. It saves another if the first values arrive
        // there, and every operation commutes, so either of the first two givers' may.
        let in_dest = is_direct
            && takers.contains(&me)
            && dest.side() == Side::Host
            && dest.local() != source.local();
        let arrives =
            far().next().filter(|rank| in_dest && givers.iter().take(2).any(|r| r == rank));
        for (start, len) in scratch.blocks() {
            let sum = if in_dest { dest.plus(start).local() } else { scratch.at(0) };
            for (rank, index) in far().zip(1..) {
                let dest = if arrives == Some(rank) { sum } else { scratch.at(index) };
                // SAFETY: the block is within the array, and the scratch outlives the drain.
                unsafe { self.start(rank, source.plus(start), len, Action::Get { dest }) }.await;
            }
            // This also frees block 0, which the previous round's puts may be reading.
            self.drain().await;
            let mut fetched = 0;
            for (index, rank) in givers.iter().enumerate() {
                let input = near(*rank, start).unwrap_or_else(|| {
                    fetched += 1;
                    scratch.at(fetched)
                });
                // SAFETY: both are `len` bytes of whole elements, and do not overlap.
                unsafe {
                    match arrives {
                        Some(first) if first == *rank => {}
                        None if index == 0 => ptr::copy(input, sum, len),
                        _ => self.operation.apply(sum, input, len),
                    }
                }
            }
            let others = takers.iter().cycle().skip(seat + 1).take(takers.len());
            for rank in others.filter(|rank| !in_dest || **rank != me) {
                let put = Action::Put { source: sum };
                // SAFETY: as for the gets.
                unsafe { self.start(*rank, dest.plus(start), len, put) }.await;
            }
        }
        self.drain().await;
    }

    /// Block 0 holds zeros, and block `r + 1` rank `r`'s prefix.
    async fn scan_on_cpu(&self, source: Symmetric<'_>, prefix: Prefix, piece: Range<usize>) {
        let size = self.group.team.size() as usize;
        let largest = if self.group.team.leaders.len() == 1 && source.side() == Side::Host {
            NEAR_BLOCK
        } else {
            FAR_BLOCK
        };
        let mut scratch = Scratch::new(self.call.pe, piece, 1 + size, largest);
        for (start, len) in scratch.blocks() {
            for rank in self.group.in_turn() {
                let get = Action::Get { dest: scratch.at(rank as usize + 1) };
                // SAFETY: the block is within the array, and the scratch outlives the drain.
                unsafe { self.start(rank, source.plus(start), len, get) }.await;
            }
            self.drain().await;
            // SAFETY: each block has `len` bytes of whole elements. Zero bytes are every type's 0.
            unsafe {
                scratch.at(0).write_bytes(0, len);
                (1..size).for_each(|rank| {
                    self.operation.apply(scratch.at(rank + 1), scratch.at(rank), len)
                });
            }
            for rank in self.group.in_turn() {
                let put = Action::Put {
                    source: scratch.at(rank as usize + usize::from(prefix == Prefix::Inclusive)),
                };
                // SAFETY: as for the gets.
                unsafe { self.start(rank, self.dest.plus(start), len, put) }.await;
            }
            self.drain().await;
        }
    }
}

impl Call<'_> {
    /// # Safety
    /// `source` is valid for `len` bytes, a whole number of the operation's elements.
    #[inline]
    pub async unsafe fn reduce(
        &self,
        group: Group<'_>,
        (dest, source, len): (usize, *const u8, usize),
        operation: Operation,
    ) -> SmallResult<()> {
        let signature = Signature::of_reduction(len, operation);
        if len == 0 {
            return self.meet_empty(group, signature).await;
        }
        let (team, dest) = (group.team, self.pe.spaces().find(dest, len)?);
        if let Some(parts) = group.in_slots(len) {
            non_null(source, "source")?;
            // SAFETY: `exchange` passes on `len` bytes that came from the members' sources.
            let combine = |into, other, len| unsafe { operation.apply(into, other, len) };
            for (at, len) in parts {
                let part = (dest.plus(at).local(), source.wrapping_add(at), len);
                // SAFETY: `dest` is checked, and the caller vouches for `source`.
                unsafe { self.exchange(team, &signature, part, &combine) }.await?;
            }
            return Ok(());
        }
        let source = self.pe.spaces().find_source(source as usize, len)?;
        let signature = signature.with_dest(dest).with_source(source);
        let work = Work { call: self, group, dest, len, operation };
        let among = |givers, takers| Plan::Reduce { givers, takers };
        self.meet_group(group, signature).await?;
        if team.leaders.len() == 1 {
            work.combine(source, among(&team.near, &team.near)).await?;
        } else if team.leaders.len() == team.members.len() {
            work.combine(source, among(&team.leaders, &team.leaders)).await?;
        } else {
            work.combine(source, among(&team.near, &team.near[..1])).await?;
            self.meet_group(group, signature).await?;
            work.combine(dest, among(&team.leaders, &team.leaders)).await?;
            self.meet_group(group, signature).await?;
            if team.rank() != team.near[0] {
                // SAFETY: `dest` is checked, and the leader is near, so this is a plain copy.
                unsafe { work.start(team.near[0], dest, len, Action::Get { dest: dest.local() }) }
                    .await;
            }
        }
        self.meet_group(group, signature).await
    }

    /// Prefix sums of arrays of `len` bytes, a whole number of the operation's elements.
    ///
    /// # Safety
    /// `dest` may be written, on every member.
    pub async unsafe fn scan(
        &self,
        group: Group<'_>,
        (dest, source, len): (usize, usize, usize),
        operation: Operation,
        prefix: Prefix,
    ) -> SmallResult<()> {
        let signature = Signature::of_scan(len, operation, prefix == Prefix::Exclusive);
        if len == 0 {
            return self.meet_empty(group, signature).await;
        }
        let (dest, source) =
            (self.pe.spaces().find(dest, len)?, self.pe.spaces().find_source(source, len)?);
        let signature = signature.with_dest(dest).with_source(source);
        self.meet_group(group, signature).await?;
        let work = Work { call: self, group, dest, len, operation };
        work.combine(source, Plan::Scan(prefix)).await?;
        self.meet_group(group, signature).await
    }
}
