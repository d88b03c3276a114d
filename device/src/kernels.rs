//! One attached platform: its rings, and the tables that tell its kernels about the PE.

use std::any::Any;
use std::mem::offset_of;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use parking_lot::Mutex;
use symheap::raw::{
    self, Change, Error, KernelWait, Pe, Platform, Result, Side, SpaceView, Spaces,
};
use symheap_proxy::gpu::Inbox;
use symheap_proxy::ring::{Entry, Rings};

use crate::fault;
use crate::pinned::Pinned;
use crate::runtime::{HostMemory, Runtime};
use crate::state::*;

const _: () = assert!(TEAM_COUNT == raw::MAX_TEAMS && AREA_BYTES == raw::KERNEL_AREA_BYTES);

/// The handles of the world team and the shared team.
pub const PREDEFINED: [usize; 2] = [1, 2];

pub struct Kernels {
    runtime: Arc<dyn Runtime>,
    /// As it was at attach. Only `counting` and the spaces' sizes change.
    first: State,
    /// Where the teams' areas are.
    side: Side,
    /// For each area, room for a team of every PE.
    members: usize,
    pinned: Mutex<Pinned>,
}

// SAFETY: the state's pointers are to the runtime's memory, which belongs to no one thread.
unsafe impl Send for Kernels {}
// SAFETY: as for `Send`.
unsafe impl Sync for Kernels {}

/// A `repr(C)` value of whole words, with no padding but what its fields spell out.
trait Words: Copy {
    fn words(values: &[Self]) -> &[u64] {
        // SAFETY: every byte is part of a field, and the alignment is that of a word.
        unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values) / 8) }
    }
}
impl Words for State {}
impl Words for Team {}
impl Words for Context {}

/// Two 32-bit fields as the word that they make.
fn pair(first: u32, second: u32) -> u64 {
    bytemuck::cast([first, second])
}

impl Kernels {
    /// The attached platforms.
    pub fn all(pe: &Pe) -> impl Iterator<Item = &Self> {
        pe.platforms().filter_map(|platform| (&**platform as &dyn Any).downcast_ref())
    }

    /// The attached runtimes of one type.
    pub fn runtimes<R: Runtime>(pe: &Pe) -> impl Iterator<Item = (&R, NonNull<State>)> {
        Self::all(pe).filter_map(|kernels| {
            Some(((&*kernels.runtime as &dyn Any).downcast_ref()?, kernels.state()))
        })
    }

    /// The state's address, as kernels see it.
    pub fn state(&self) -> NonNull<State> {
        NonNull::new(self.runtime.state() as *mut State).expect("a state at address 0")
    }

    pub fn has_heap(&self) -> bool {
        self.side == Side::Gpu
    }

    /// `inbox` is given if the runtime's GPU holds the heap.
    pub fn attach(
        pe: &Pe,
        runtime: Arc<dyn Runtime>,
        inbox: Option<NonNull<Inbox>>,
    ) -> Result<NonNull<State>> {
        let side = if inbox.is_some() { Side::Gpu } else { Side::Host };
        let describe = |view| describe(pe, &*runtime, side, view);
        let mut spaces = [Space::UNUSED; SPACE_COUNT];
        // Another platform's kernels cannot reach the GPU heap, whenever that opens.
        for (space, view) in spaces.iter_mut().zip(views(pe, side)) {
            *space = describe(view)?;
        }
        let rings = runtime.allocate_shared(size_of::<Rings>())?.cast::<Rings>();
        let first = State {
            attached: 0,
            counting: 0,
            me: pe.me(),
            npes: pe.npes(),
            rings: rings.as_ptr(),
            words: runtime.allocate(size_of::<KernelWords>())? as _,
            waits: runtime.allocate_shared(size_of::<[Wait; WAIT_COUNT]>())?.as_ptr().cast(),
            inbox: inbox.map_or(ptr::null_mut(), NonNull::as_ptr),
            teams: runtime.allocate(size_of::<[Team; TEAM_COUNT]>())? as _,
            contexts: runtime.allocate(size_of::<[Context; CONTEXT_COUNT]>())? as _,
            spaces,
            areas: describe(pe.spaces().kernel_areas(side))?,
        };
        let members = runtime.allocate(TEAM_COUNT * pe.npes() as usize * size_of::<Member>())?;
        // SAFETY: sysconf has no preconditions.
        let pinned = Pinned::new(unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize).into();
        let kernels = Arc::new(Self { runtime, first, side, members, pinned });

        // SAFETY: the state is detached, so kernels read only `attached`, which stays 0.
        unsafe { kernels.runtime.write(kernels.runtime.state(), State::words(&[first])) }?;
        for (handle, team) in PREDEFINED.into_iter().zip([pe.world(), pe.shared()]) {
            kernels.set_team(pe, handle, Some(team))?;
        }
        // SAFETY: the rings are zeroed and page-aligned, and live as long as the runtime.
        unsafe { pe.attach(kernels.clone(), rings) }?;
        Ok(kernels.state())
    }

    /// Sizes come after the pinning that they rely on, and `attached` after everything.
    fn set_spaces(&self, pe: &Pe) -> Result<()> {
        let state = self.runtime.state();
        self.pin(pe.spaces().kernel_areas(self.side))?;
        for (index, view) in views(pe, self.side).enumerate() {
            self.pin(view)?;
            let space = offset_of!(State, spaces) + index * size_of::<Space>();
            // SAFETY: the word is in the state.
            unsafe {
                self.runtime.write(state + space + offset_of!(Space, size), &[view.size as u64])
            }?;
        }
        // SAFETY: these are the state's first two fields.
        unsafe { self.runtime.write(state, &[pair(1, pe.counting().into())]) }
    }

    fn pin(&self, view: SpaceView) -> Result<()> {
        if view.side == Side::Gpu || self.runtime.host_memory() == HostMemory::Unreachable {
            return Ok(());
        }
        let mut pinned = self.pinned.lock();
        view.copies.iter().filter(|copy| **copy != 0).try_for_each(|copy| {
            // SAFETY: spaces outlive platforms, and `cover` names each page once.
            pinned.cover(*copy, view.size, |pages| unsafe { self.runtime.pin(pages) })
        })
    }

    fn set_team(&self, pe: &Pe, handle: usize, team: Option<&raw::Team>) -> Result<()> {
        let area = (handle - 1) % TEAM_COUNT;
        let members = self.members + area * pe.npes() as usize * size_of::<Member>();
        let entry = self.first.teams.wrapping_add(area) as usize;
        let Some(team) = team else {
            let own_area = self.first.areas.base as usize + area * AREA_BYTES;
            // SAFETY: the entry is in the table, and the team's kernels are done with the area.
            return unsafe {
                self.runtime.write(entry, &[0])?;
                self.runtime.write(own_area, &[0; AREA_BYTES / 8])
            };
        };
        let roll = Vec::from_iter(team.roll().map(|(pe, area)| pair(pe, area.into())));
        let described = Team {
            handle: handle as u64,
            members: members as _,
            size: team.size(),
            rank: team.rank(),
            nodes: team.nodes() as u32,
            padding: 0,
        };
        // SAFETY: the area's row has room for every PE, and the entry is in the table.
        unsafe {
            self.runtime.write(members, &roll)?;
            self.runtime.write(entry, Team::words(&[described]))
        }
    }

    fn set_context(&self, handle: usize, view: Option<raw::ContextView>) -> Result<()> {
        let context = view.map_or(Context { handle: 0, team: 0, ring: 0 }, |view| Context {
            handle: handle as u64,
            team: view.team as u32,
            ring: view.ring as u32,
        });
        let entry = self.first.contexts.wrapping_add(handle % CONTEXT_COUNT) as usize;
        // SAFETY: the entry is in the table.
        unsafe { self.runtime.write(entry, Context::words(&[context])) }
    }
}

/// The users' spaces that kernels on one side know of.
fn views(pe: &Pe, side: Side) -> impl Iterator<Item = SpaceView<'_>> {
    pe.spaces().views().filter(move |view| side == Side::Gpu || view.side == Side::Host)
}

/// A space for kernels on `side`.
fn describe(pe: &Pe, runtime: &dyn Runtime, side: Side, view: SpaceView) -> Result<Space> {
    let host_memory = runtime.host_memory();
    let copies = runtime.allocate(size_of_val(view.copies))?;
    if view.side == side || host_memory != HostMemory::Unreachable {
        // SAFETY: the table was just allocated with this size.
        unsafe { runtime.write(copies, bytemuck::cast_slice(view.copies)) }?;
    }
    let (own_atomics, neighbour_atomics) = match pe.spaces().gpu_memory() {
        Some(gpu) if view.side == Side::Gpu => (true, gpu.has_neighbour_atomics()),
        _ => (host_memory == HostMemory::Atomic, host_memory == HostMemory::Atomic),
    };
    Ok(Space {
        base: view.base as u64,
        size: view.size as u64,
        copies: copies as _,
        id: view.id,
        own_atomics,
        neighbour_atomics,
        padding: 0,
    })
}

impl Space {
    const UNUSED: Self = Self {
        base: 0,
        size: 0,
        copies: ptr::null(),
        id: 0,
        own_atomics: false,
        neighbour_atomics: false,
        padding: 0,
    };
}

impl Platform for Kernels {
    fn update(&self, pe: &Pe, change: &Change) -> Result<()> {
        match change {
            Change::Spaces => self.set_spaces(pe),
            Change::Space(..) => Ok(()),
            Change::Team(handle, team) => self.set_team(pe, *handle, team.as_deref()),
            Change::Context(handle, view) => self.set_context(*handle, *view),
        }
    }

    fn direct_operations(&self) -> u64 {
        let counter = self.first.words as usize + offset_of!(KernelWords, direct);
        // SAFETY: the word is in the runtime's memory. A device that fails here has failed for
        // good, and `drain` reports it.
        unsafe { self.runtime.read(counter) }.unwrap_or(0)
    }

    fn explain(&self, fault: &Entry, spaces: &Spaces) -> (&'static str, Error) {
        fault::explain(fault, spaces)
    }

    fn waits(&self, pe: &Pe) -> Vec<KernelWait> {
        // SAFETY: the table is in host memory that lives as long as the runtime.
        (0..WAIT_COUNT)
            .filter_map(|slot| unsafe { crate::waits::read(pe, self.first.waits.add(slot)) })
            .collect()
    }

    fn drain(&self) -> Result<()> {
        self.runtime.drain()
    }
}

impl Drop for Kernels {
    fn drop(&mut self) {
        // SAFETY: the word is the state's first. A broken device has no kernels left to tell.
        let _ = unsafe { self.runtime.write(self.runtime.state(), &[0]) };
    }
}
