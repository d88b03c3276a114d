//! The memory behind the blocks of the host heap or of a created host space.
//!
//! A new block is checked against the memory limits and mapped. A freed one is released as `Usage`
//! decides, unless a NIC or a GPU has pinned its pages: the device would go on using those, while
//! the CPU got new ones. A store acts for one PE, and the runtime keeps the members in step.

use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use symheap_base::{Error, Result};
use symheap_proxy::descriptor::{Place, SpaceId};
use symheap_proxy::{Engine, SEGMENT_BYTES};

use crate::adopted::{Adopted, Offered};
use crate::allocator::Allocator;
use crate::budget::Demand;
use crate::copies::Copies;
use crate::files::Files;
use crate::mapping::{self, PAGE};
use crate::pins::PinWord;
use crate::space::{GRANULE, HEAP};
use crate::usage::{CHUNK, Usage};
use crate::window::Window;

/// The unit in which the engine registers memory with the NIC.
const SEGMENT: usize = SEGMENT_BYTES as usize;
/// The most that a space grows before the memory limits are read again.
const MOST_UNCHECKED: usize = 16 << 20;
/// The hang monitor's ticks for which idle chunks are kept, and as many again for each GiB of them.
/// Faulting them in again then takes a small part of the time.
const IDLE_TICKS: usize = 10;

/// Who may have pinned a store's pages.
#[derive(Clone, Copy)]
pub struct Pinning<'a> {
    /// The engine knows which segments are registered with the NIC.
    pub(crate) engine: &'a Engine,
    pub(crate) has_fabric: bool,
    /// The word that says whether a GPU has pinned this PE's memory.
    pub(crate) gpus: PinWord<'a>,
}

struct State {
    /// `None` once the space is destroyed.
    copies: Option<Copies>,
    /// The addresses that the copies had, from then on.
    reserved: Option<Window>,
    usage: Usage,
    /// The dirty bytes that the memory limits are known to allow.
    allowed: usize,
    /// How many bytes of each copy have open files on every node. It is the same on every member.
    in_files: usize,
}

impl State {
    fn copies(&mut self) -> &mut Copies {
        self.copies.as_mut().expect("the space is live")
    }
}

pub struct Store {
    id: SpaceId,
    /// How many PEs of the job have a copy.
    members: usize,
    /// This lock is never held while waiting for another PE.
    state: Mutex<State>,
}

impl Store {
    /// `has_files` is whether all of the space's files are open already, on every node.
    pub(crate) fn new(id: SpaceId, members: usize, copies: Copies, has_files: bool) -> Arc<Self> {
        let in_files = if has_files { usize::MAX } else { 0 };
        let (copies, usage) = (Some(copies), Usage::default());
        let state = State { copies, reserved: None, usage, allowed: 0, in_files };
        Arc::new(Self { id, members, state: state.into() })
    }

    /// Maps all of a created space. This PE has the index `own` among the `near` members on its
    /// node.
    pub fn of_created_space(
        id: SpaceId,
        members: usize,
        files: Files,
        stride: usize,
        (own, near): (usize, usize),
    ) -> nix::Result<Arc<Self>> {
        let mut copies = Copies { files, window: Window::new(stride, near, GRANULE)?, own };
        copies.grow(stride, stride)?;
        mapping::leave_out_of_dumps(copies.window.address(own), stride);
        Ok(Self::new(id, members, copies, true))
    }

    /// Makes the program's pages this PE's copy of a new created space.
    pub fn adopt(&self, pages: Offered) -> nix::Result<Adopted> {
        pages.adopt(self.state.lock().copies())
    }

    /// Where a copy starts, by its index among those of the node.
    pub fn address(&self, copy: usize) -> usize {
        self.state.lock().copies().window.address(copy)
    }

    /// Records a block that the allocator has just given, and zeroes it if asked to.
    pub fn take(&self, pinning: Pinning, block: &Range<usize>, zeroed: bool) {
        let mut state = self.state.lock();
        if zeroed {
            for part in state.usage.dirty_in(block) {
                state.copies().zero(part);
            }
        }
        // Programs overrun the highest block a little, which the heap's size allows for.
        let grows = state.usage.take(&(block.start..block.end.next_multiple_of(PAGE)));
        drop(state);
        if grows {
            self.expire(pinning, 0);
        }
    }

    /// How much of each copy to open files for, unless they already reach `end`. Every member gets
    /// the same answer.
    pub fn files_needed(&self, end: usize) -> Option<usize> {
        // Passing files takes several exchanges, and the NIC gets whole segments.
        (end > self.state.lock().in_files).then(|| end.next_multiple_of(SEGMENT))
    }

    /// The indices of the files that the first `len` bytes of each copy lack. The node's first
    /// member also creates those files.
    pub fn create_files(&self, len: usize) -> (Vec<usize>, io::Result<Vec<OwnedFd>>) {
        let state = &mut *self.state.lock();
        let copies = state.copies();
        let missing = copies.missing_files(len);
        let made = copies.files.create(&missing, copies.own == 0);
        (missing, made)
    }

    /// Takes the files that `create_files` has listed for `len`, each with its index.
    pub fn add_files(&self, len: usize, files: impl Iterator<Item = (usize, OwnedFd)>) {
        let state = &mut *self.state.lock();
        state.copies().files.insert(files);
        state.in_files = len;
    }

    /// Maps a block that `take` has recorded. If the store has outgrown what was last allowed,
    /// `check` must first find room under the memory limits, and return how much more there is.
    pub(crate) fn map_block(
        &self,
        block: &Range<usize>,
        has_fabric: bool,
        check: Option<impl FnOnce() -> Result<usize>>,
    ) -> Result<()> {
        let (dirty, allowed) = {
            let state = self.state.lock();
            (state.usage.dirty_bytes(), state.allowed)
        };
        if let Some(check) = check.filter(|_| dirty > allowed) {
            let spare = check()?;
            self.state.lock().allowed = dirty + MOST_UNCHECKED.min(spare / 2);
        }
        self.map(block.end, has_fabric).map_err(|cause| {
            Error::cannot_map(block.len(), self.state.lock().copies().window.copies(), cause)
        })
    }

    /// The memory that the blocks may yet take. `touched` says how much they have already.
    pub(crate) fn demand(&self, touched: impl Fn(&Copies) -> usize) -> Demand {
        let State { copies, usage, .. } = &*self.state.lock();
        let bytes = usage.dirty_bytes().saturating_sub(copies.as_ref().map_or(0, touched));
        Demand { members: self.members, bytes }
    }

    /// Counts one tick, and releases the free chunks that have been idle for long enough.
    pub(crate) fn release_idle(&self, pinning: Pinning) {
        if let Some(kept) = self.state.try_lock().map(|state| state.usage.kept_bytes()) {
            self.expire(pinning, (IDLE_TICKS * (1 + (kept >> 30))).try_into().unwrap_or(u16::MAX));
        }
    }

    /// Maps the copies as far as `end`.
    pub fn map(&self, end: usize, has_fabric: bool) -> nix::Result<()> {
        self.state.lock().copies().grow(own_length(end, has_fabric), end.next_multiple_of(CHUNK))
    }

    /// Copies a block's bytes to where it has moved, and keeps its holes. The new place is mapped,
    /// and the old one has not been passed to `free` yet.
    pub fn copy(&self, from: Range<usize>, to: usize) {
        self.state.lock().copies().copy(from, to);
    }

    /// Releases what it can of a block that the allocator has freed. Every member calls it, after
    /// the barrier of the free.
    pub fn free(&self, pinning: Pinning, allocator: &Allocator, block: &Range<usize>) {
        self.remove_block(pinning, allocator, block, true);
    }

    /// As `free`, for a block that could not be backed.
    pub fn abandon(&self, pinning: Pinning, allocator: &Allocator, block: &Range<usize>) {
        self.remove_block(pinning, allocator, block, false);
    }

    fn remove_block(
        &self,
        pinning: Pinning,
        allocator: &Allocator,
        block: &Range<usize>,
        was_used: bool,
    ) {
        let state = &mut *self.state.lock();
        let released = state.usage.free(block, allocator.gaps_from(block.start), was_used);
        self.release(pinning, state, &released);
    }

    /// Releases the chunks that have been kept for so many ticks.
    pub fn expire(&self, pinning: Pinning, ticks: u16) {
        let state = &mut *self.state.lock();
        let released = state.usage.expire(ticks);
        self.release(pinning, state, &released);
    }

    fn release(&self, pinning: Pinning, state: &mut State, ranges: &[Range<usize>]) {
        let State { copies: Some(copies), usage, allowed, .. } = state else { return };
        if ranges.is_empty() {
            return;
        }
        let unpinned = pinning.gpus.defer_pinning();
        for range in ranges {
            if pinning.has_fabric {
                copies.invalidate_neighbours(range);
            }
            for start in (range.start / SEGMENT * SEGMENT..range.end).step_by(SEGMENT) {
                let (segment, place) =
                    (start..start + SEGMENT, Place { space: self.id, offset: start as u64 });
                // A segment without blocks is deregistered. Every member does that here, before a
                // barrier lets any of them use the segment again.
                let was_registered = !usage.is_in_use(&segment) && pinning.engine.withdraw(place);
                let within = range.start.max(segment.start)..range.end.min(segment.end);
                // While it was registered, no part of the segment could be released, so all of it
                // is due.
                for part in usage.free_in(if was_registered { &segment } else { &within }) {
                    // No block overlaps the part. It goes unless a GPU or the NIC has pinned it.
                    let release = || unpinned.is_some() && copies.release(&part);
                    if pinning.engine.unless_registered(place, release) == Some(true) {
                        usage.clean(&part);
                    }
                }
            }
            usage.clean(&(range.start.max(copies.mapped_chunks())..range.end));
        }
        *allowed = usage.dirty_bytes().min(*allowed);
        if self.id == HEAP && unpinned.is_some() {
            // This unmaps nothing in use: every block is in dirty chunks, and every registered
            // segment has one.
            copies.shrink(own_length(usage.end(), pinning.has_fabric), usage.end());
        }
    }

    /// Frees the memory of this PE's copy, which then reads as zeros.
    pub(crate) fn discard(&self) -> nix::Result<()> {
        self.state.lock().copies().discard()
    }

    /// Closes the files and unmaps the copies. Their addresses stay reserved until this drops.
    pub(crate) fn destroy(&self) {
        let state = &mut *self.state.lock();
        state.usage = Usage::default();
        if let Some(Copies { window, .. }) = state.copies.take() {
            state.reserved.insert(window).unmap_all();
        }
    }
}

/// How much of this PE's copy must be mapped for blocks up to `end`. The NIC gets whole segments.
fn own_length(end: usize, has_fabric: bool) -> usize {
    end.next_multiple_of(if has_fabric { SEGMENT } else { CHUNK })
}
