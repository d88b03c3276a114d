//! The memory behind the blocks of the host heap or of a created host space.
//!
//! A new block is checked against the memory limits and mapped, on every member or on none. A freed
//! one is released as `Usage` decides, unless a NIC or a GPU has pinned its pages: the device would
//! go on using those, while the CPU got new ones.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use symheap_proxy::descriptor::{Place, SpaceId};
use symheap_proxy::{LaneId, SEGMENT_BYTES};

use super::budget::Demand;
use super::copies::Copies;
use super::usage::{CHUNK, Usage};
use super::window::Window;
use super::{Allocator, HEAP, PAGE, Spaces};
use crate::collective::Signature;
use crate::error::{Error, Result};
use crate::pe::Pe;
use crate::routine::Routine;
use crate::team::Team;
use crate::wait::Call;

const SEGMENT: usize = SEGMENT_BYTES as usize;
/// The most that a space grows before the memory limits are read again.
const MOST_UNCHECKED: usize = 16 << 20;
/// The watchdog's ticks for which idle chunks are kept, and again for each GiB of them. Faulting
/// them in again then takes a small part of the time.
const IDLE_TICKS: usize = 10;

struct State {
    /// `None` once the space is destroyed.
    copies: Option<Copies>,
    usage: Usage,
    /// The dirty bytes that the memory limits are known to allow.
    allowed: usize,
    /// How much of each copy is known to have its files. It is the same on every member.
    in_files: usize,
}

impl State {
    fn copies(&mut self) -> &mut Copies {
        self.copies.as_mut().expect("the space is live")
    }
}

pub struct Store {
    id: SpaceId,
    members: usize,
    /// It is never held through a wait.
    state: Mutex<State>,
}

/// A member's part in a collective call on a store.
#[derive(Clone, Copy)]
pub(crate) struct Collective<'a> {
    pub pe: &'a Pe,
    pub routine: Routine,
    pub team: &'a Team,
    pub signature: Signature,
}

impl Call<'_> {
    /// A barrier that returns whether any member has failed.
    async fn any_failed(&self, team: &Team, signature: Signature, failed: bool) -> Result<bool> {
        if self.pe.engine.has_duties() {
            self.quiet(LaneId::DEFAULT, None).await;
        }
        let mut any = u8::from(failed);
        // SAFETY: `exchange_on_host` passes on two values of one byte.
        let or = |into: *mut u8, other: *const u8, _| unsafe { *into |= *other };
        let value = &raw mut any;
        // SAFETY: the value is one byte, on the stack.
        unsafe { self.exchange_on_host(team, &signature, (value, value, 1), &or) }.await?;
        Ok(any != 0)
    }
}

impl Store {
    /// `has_files` is whether all of them are open, on every node.
    pub(super) fn new(id: SpaceId, members: usize, copies: Copies, has_files: bool) -> Arc<Self> {
        let in_files = if has_files { usize::MAX } else { 0 };
        let state = State { copies: Some(copies), usage: Usage::default(), allowed: 0, in_files };
        Arc::new(Self { id, members, state: state.into() })
    }

    /// Where a copy starts, by its place among those of the node.
    pub(super) fn address(&self, copy: usize) -> usize {
        self.state.lock().copies().window.address(copy)
    }

    /// Opens the files for the first `len` bytes of each copy.
    #[cold]
    #[inline(never)]
    fn open_files(&self, call: Collective, len: usize) -> Result<()> {
        let Collective { pe, routine, team, signature } = call;
        let (missing, made) = {
            let state = &mut *self.state.lock();
            let copies = state.copies();
            let missing = copies.missing_files(len);
            let made = copies.files.create(&missing, copies.own == 0);
            (missing, made)
        };
        let pass = async |call: &Call| call.pass_files(team, signature, missing.len(), made).await;
        let (files, state) = (pe.block_on(routine, pass)?, &mut *self.state.lock());
        state.copies().files.insert(missing.into_iter().zip(files));
        state.in_files = len;
        Ok(())
    }

    /// Maps the copies as far as `end`.
    pub(super) fn map(&self, end: usize, has_fabric: bool) -> nix::Result<()> {
        self.state.lock().copies().grow(own_length(end, has_fabric), end.next_multiple_of(CHUNK))
    }

    /// This PE's part of backing a block that `usage` has taken.
    fn prepare(&self, pe: &Pe, block: &Range<usize>) -> Result<()> {
        let (dirty, allowed) = {
            let state = self.state.lock();
            (state.usage.dirty_bytes(), state.allowed)
        };
        if dirty > allowed && pe.spaces().budget.has_limit() {
            let spare = pe.spaces().check_budget(block.len())?;
            self.state.lock().allowed = dirty + MOST_UNCHECKED.min(spare / 2);
        }
        self.map(block.end, pe.has_fabric()).map_err(|cause| {
            Error::cannot_map(block.len(), self.state.lock().copies().window.copies(), cause)
        })
    }

    /// Backs a block that the allocator has just given, and ends with a barrier. Once it is mapped
    /// here, and before that barrier, `publish` runs. After `Error::Refused`, which comes on every
    /// member, the caller frees the block and calls `abandon`.
    pub(crate) fn back(
        &self,
        call: Collective,
        block: &Range<usize>,
        zeroed: bool,
        publish: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let Collective { pe, routine, team, signature } = call;
        let (grows, in_files) = {
            let state = &mut *self.state.lock();
            if zeroed {
                for part in state.usage.dirty_in(block) {
                    // SAFETY: no peer has the block before the barrier.
                    unsafe { state.copies().zero(part) };
                }
            }
            // Programs overrun the highest block a little, which the heap's size allows for.
            (state.usage.take(&(block.start..block.end.next_multiple_of(PAGE))), state.in_files)
        };
        if grows {
            self.expire(pe, 0);
        }
        if block.end > in_files {
            // Passing files takes several exchanges, and the NIC gets whole segments.
            self.open_files(call, block.end.next_multiple_of(SEGMENT))?;
        }
        let attempt = || match self.prepare(pe, block) {
            Ok(()) => publish().map(Ok),
            refusal => Ok(refusal),
        };
        let failed = attempt()?.is_err();
        let barrier = async |call: &Call| call.any_failed(team, signature, failed).await;
        if pe.block_on(routine, barrier)? { self.try_again(call, &attempt) } else { Ok(()) }
    }

    /// What was kept may have been in the way, or what a slower neighbour was still releasing.
    #[cold]
    #[inline(never)]
    fn try_again(&self, call: Collective, attempt: &dyn Fn() -> Result<Result<()>>) -> Result<()> {
        let Collective { pe, routine, team, signature } = call;
        self.expire(pe, 0);
        pe.block_on(routine, async |call| call.meet(team, signature).await)?;
        let mine = attempt()?;
        let agree =
            async |call: &Call| call.agree(team, signature, mine.as_ref().map(|()| 0)).await;
        pe.block_on(routine, agree).map(drop)
    }

    /// Copies a block's bytes to where it has moved, and keeps its holes.
    ///
    /// # Safety
    /// The old place has not been freed here, the new one is backed, and nothing else uses either.
    pub(crate) unsafe fn copy(&self, from: Range<usize>, to: usize) {
        // SAFETY: passed on from the caller.
        unsafe { self.state.lock().copies().copy(from, to) };
    }

    /// Every member calls it after the barrier of a free. The allocator has freed the block.
    pub(crate) fn free(&self, pe: &Pe, allocator: &Allocator, block: &Range<usize>) {
        self.leave(pe, allocator, block, true);
    }

    /// As `free`, for a block that could not be backed.
    pub(crate) fn abandon(&self, pe: &Pe, allocator: &Allocator, block: &Range<usize>) {
        self.leave(pe, allocator, block, false);
    }

    fn leave(&self, pe: &Pe, allocator: &Allocator, block: &Range<usize>, was_used: bool) {
        let state = &mut *self.state.lock();
        let released = state.usage.leave(block, allocator.gaps_from(block.start), was_used);
        self.release(pe, state, &released);
    }

    /// Releases the chunks that have been kept for so many ticks.
    fn expire(&self, pe: &Pe, ticks: u16) {
        let state = &mut *self.state.lock();
        let released = state.usage.expire(ticks);
        self.release(pe, state, &released);
    }

    fn release(&self, pe: &Pe, state: &mut State, ranges: &[Range<usize>]) {
        let State { copies: Some(copies), usage, allowed, .. } = state else { return };
        if ranges.is_empty() {
            return;
        }
        let unpinned = pe.spaces().hold_off_pinning();
        for range in ranges {
            if pe.has_fabric() {
                copies.invalidate_neighbours(range);
            }
            for start in (range.start / SEGMENT * SEGMENT..range.end).step_by(SEGMENT) {
                let (segment, place) =
                    (start..start + SEGMENT, Place { space: self.id, offset: start as u64 });
                // Every member does the same, before a barrier lets any use the segment again.
                let was_registered = !usage.is_in_use(&segment) && pe.engine.withdraw(place);
                let within = range.start.max(segment.start)..range.end.min(segment.end);
                // A registration has kept all of its segment from being released so far.
                for part in usage.free_in(if was_registered { &segment } else { &within }) {
                    // SAFETY: no block overlaps it, and neither a GPU nor the NIC has pinned it.
                    let release = || unpinned.is_some() && unsafe { copies.release(&part) };
                    if pe.engine.unless_registered(place, release) == Some(true) {
                        usage.clean(&part);
                    }
                }
            }
            usage.clean(&(range.start.max(copies.mapped_chunks())..range.end));
        }
        *allowed = usage.dirty_bytes().min(*allowed);
        if self.id == HEAP && unpinned.is_some() {
            // SAFETY: every block is in dirty chunks, and so is part of every registered segment.
            unsafe { copies.shrink(own_length(usage.end(), pe.has_fabric()), usage.end()) };
        }
    }

    /// Returns this PE's copy to the machine, and to all zeros.
    pub(super) fn discard(&self) -> nix::Result<()> {
        self.state.lock().copies().discard()
    }

    /// Lets go of the memory, and returns its addresses.
    ///
    /// # Safety
    /// Nothing uses the space.
    pub(super) unsafe fn destroy(&self) -> Option<Window> {
        let state = &mut *self.state.lock();
        state.usage = Usage::default();
        let mut window = state.copies.take()?.window;
        // SAFETY: passed on from the caller.
        unsafe { window.empty() };
        Some(window)
    }
}

/// How much of this PE's copy must be mapped for blocks up to `end`. The NIC gets whole segments.
fn own_length(end: usize, has_fabric: bool) -> usize {
    end.next_multiple_of(if has_fabric { SEGMENT } else { CHUNK })
}

impl Spaces {
    /// The heap's, and those of the created host spaces.
    fn stores(&self) -> Vec<Arc<Store>> {
        let created = self.created.lock();
        [self.heap_store.clone()].into_iter().chain(created.iter().cloned()).collect()
    }

    /// Returns how much more this PE could allocate.
    fn check_budget(&self, asked: usize) -> Result<usize> {
        let stores = self.stores();
        let demands = |touched: &dyn Fn(&Copies) -> usize| {
            Vec::from_iter(stores.iter().map(|store| {
                let State { copies, usage, .. } = &*store.state.lock();
                let bytes = usage.dirty_bytes().saturating_sub(copies.as_ref().map_or(0, touched));
                Demand { members: store.members, bytes }
            }))
        };
        // The mean of the node's copies.
        let touched = |copies: &Copies| {
            let others = if copies.files.is_shared() { self.resident_beside_heap() } else { 0 };
            (copies.files.committed() / copies.window.copies()).saturating_sub(others)
        };
        let machine = nix::sys::sysinfo::sysinfo();
        let free_swap = machine.map_or(0, |machine| machine.swap_free() as usize);
        self.budget.check(asked, &demands(&|_| 0), || demands(&touched), free_swap)
    }
}

impl Pe {
    fn has_fabric(&self) -> bool {
        self.world().nodes() > 1
    }

    /// For each of the watchdog's ticks. Between nodes, members must release at the same call.
    pub(crate) fn release_idle_memory(&self) {
        for store in self.spaces().stores().iter().filter(|_| !self.has_fabric()) {
            let Some(kept) = store.state.try_lock().map(|state| state.usage.kept_bytes()) else {
                continue;
            };
            store.expire(self, (IDLE_TICKS * (1 + (kept >> 30))).try_into().unwrap_or(u16::MAX));
        }
    }
}
