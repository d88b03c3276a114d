//! One attached platform: its rings, and the tables that tell its kernels about the PE.

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::mem::offset_of;
use std::ops::Range;
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use symheap_core::{
    self, Action, Change, Created, Error, KernelWait, Need, Pe, Platform, Result, Side, SpaceView,
    Spaces,
};
use symheap_proxy::ring::{Entry, Rings};

use crate::directory::{Directory, extent};
use crate::fault;
use crate::pinned::{Pinned, Reach};
use crate::polls::Polls;
use crate::runtime::{HostMemory, Runtime};
use crate::state::*;

const _: () =
    assert!(TEAM_COUNT == symheap_core::MAX_TEAMS && AREA_BYTES == symheap_core::KERNEL_AREA_BYTES);

/// The handles of the world team and the shared team.
pub const PREDEFINED: [usize; 2] = [1, 2];

/// What a report calls the program's call while it changes the tables.
const UPDATING: &CStr = c"a call that updates the kernels' tables";

pub struct Kernels {
    runtime: Arc<dyn Runtime>,
    state: State,
    /// Where the teams' areas are.
    side: Side,
    /// For each area, room for a team of every PE.
    members: usize,
    /// Whether the created spaces' sizes have `COUNTED`.
    is_counting: AtomicBool,
    pinned: Mutex<Pinned>,
    /// By index. Holding them keeps their pages mapped while they are pinned.
    created: Mutex<(BTreeMap<usize, Arc<Created>>, Directory)>,
    polls: Mutex<Polls>,
}

/// What kernels show the watchdog, in host memory.
#[repr(C)]
struct Shown {
    waits: [Wait; WAIT_COUNT],
    polls: PollLog,
}

// SAFETY: the state's pointers are to the runtime's memory, which belongs to no one thread.
unsafe impl Send for Kernels {}
// SAFETY: as for `Send`.
unsafe impl Sync for Kernels {}

/// A `repr(C)` value of whole words, with no padding but what its fields spell out.
pub trait Words: Copy {
    fn words(values: &[Self]) -> &[u64] {
        // SAFETY: every byte is part of a field, and the alignment is that of a word.
        unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values) / 8) }
    }
}
impl Words for State {}
impl Words for Service {}
impl Words for Space {}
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

    pub fn contents(&self) -> &State {
        &self.state
    }

    pub fn has_heap(&self) -> bool {
        self.side == Side::Gpu
    }

    /// `inbox` is given if the runtime's GPU holds the heap.
    pub fn attach(
        pe: &Pe,
        runtime: Arc<dyn Runtime>,
        inbox: Option<InboxAccess>,
    ) -> Result<NonNull<State>> {
        let side = if inbox.is_some() { Side::Gpu } else { Side::Host };
        let mut bases = [0; SPACE_COUNT];
        // Another platform's kernels cannot reach the GPU heap, whenever that opens.
        bases.iter_mut().zip(views(pe, side)).for_each(|(base, view)| *base = view.base as u64);
        let rings = runtime.allocate_shared(size_of::<Rings>())?.cast::<Rings>();
        let shown = runtime.allocate_shared(size_of::<Shown>())?.as_ptr();
        let state = State {
            attached: 1,
            me: pe.me(),
            npes: pe.npes(),
            rings: rings.as_ptr(),
            words: runtime.allocate(size_of::<KernelWords>())? as _,
            waits: shown.wrapping_add(offset_of!(Shown, waits)).cast(),
            inbox: inbox.unwrap_or(InboxAccess::NONE),
            teams: runtime.allocate(size_of::<[Team; TEAM_COUNT]>())? as _,
            contexts: runtime.allocate(size_of::<[Context; CONTEXT_COUNT]>())? as _,
            table: runtime.allocate(size_of::<SpaceTable>())? as _,
            distances: runtime.allocate(ENTRY_COUNT * pe.npes() as usize * size_of::<u64>())? as _,
            bases,
            areas: pe.spaces().kernel_areas(side).base as u64,
            polls: shown.wrapping_add(offset_of!(Shown, polls)).cast(),
        };
        let members = runtime.allocate(TEAM_COUNT * pe.npes() as usize * size_of::<Member>())?;
        // SAFETY: sysconf has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let pinned = Pinned::new(page, pe.pinnable_statics()).into();
        let (created, is_counting, polls) = Default::default();
        let kernels =
            Arc::new(Self { runtime, state, side, members, is_counting, pinned, created, polls });

        let has_atomics = pe.spaces().gpu_memory().is_some_and(|gpu| gpu.has_neighbour_atomics());
        for (index, view) in kernels.library_spaces(pe) {
            kernels.describe(pe, index, view, has_atomics)?;
        }
        for (handle, team) in PREDEFINED.into_iter().zip([pe.world(), pe.shared()]) {
            kernels.set_team(pe, handle, Some(team))?;
        }
        // SAFETY: the rings are zeroed and page-aligned, and live as long as the runtime.
        unsafe { pe.attach(kernels.clone(), rings) }?;
        kernels.set_state(&state)?;
        Ok(kernels.state())
    }

    fn rings(&self) -> &Rings {
        // SAFETY: they live as long as the runtime.
        unsafe { &*self.state.rings }
    }

    fn set_state(&self, state: &State) -> Result<()> {
        let (attached, rest) = State::words(slice::from_ref(state)).split_at(1);
        // SAFETY: the runtime has room for a state. Kernels read the rest only after `attached`.
        unsafe {
            self.runtime.write(self.runtime.state() + size_of_val(attached), rest)?;
            self.runtime.write(self.runtime.state(), attached)?;
        }
        self.runtime.copy_state(state)
    }

    /// Writes to the tables. A driver's copy could queue behind a kernel that waits for the caller,
    /// so on a GPU with an inbox it is a job.
    ///
    /// # Safety
    /// As for `Runtime::write`.
    unsafe fn write(&self, pe: &Pe, to: usize, words: &[u64]) -> Result<()> {
        let put = Action::Put { source: words.as_ptr().cast() };
        // SAFETY: passed on from the caller.
        unsafe {
            match self.side {
                Side::Gpu => pe.access_gpu(UPDATING.into(), to, put, size_of_val(words)),
                Side::Host => self.runtime.write(to, words)?,
            }
        }
        Ok(())
    }

    /// The spaces before `FIRST_CREATED`, with their indices.
    fn library_spaces<'a>(&self, pe: &'a Pe) -> impl Iterator<Item = (usize, SpaceView<'a>)> {
        views(pe, self.side).enumerate().chain([(SPACE_COUNT, pe.spaces().kernel_areas(self.side))])
    }

    /// The address of a space's entry in the table.
    fn entry(&self, index: usize) -> usize {
        self.state.table as usize + offset_of!(SpaceTable, spaces) + index * size_of::<Space>()
    }

    /// Writes a space's entry and its distances. No kernel uses what changes. `link_atomics` is
    /// `neighbour_atomics` if the space is on a GPU.
    fn describe(&self, pe: &Pe, index: usize, view: SpaceView, link_atomics: bool) -> Result<()> {
        let host_memory = self.runtime.host_memory();
        let is_reachable = view.side == self.side || host_memory != HostMemory::Unreachable;
        let distance = |copy: &usize| {
            if is_reachable && *copy != 0 { copy.wrapping_sub(view.base) as u64 + 1 } else { 0 }
        };
        let row = Vec::from_iter(view.copies.iter().map(distance));
        let (own_atomics, neighbour_atomics) = match view.side {
            Side::Gpu => (true, link_atomics),
            Side::Host => (host_memory == HostMemory::Atomic, host_memory == HostMemory::Atomic),
        };
        let (base, size) = (view.base as u64, size_word(pe, view.size));
        let space = Space { base, size, id: view.id, own_atomics, neighbour_atomics, padding: 0 };
        // SAFETY: there is such a row and such an entry for each index.
        unsafe {
            self.write(pe, self.state.distances.wrapping_add(index * row.len()) as usize, &row)?;
            self.write(pe, self.entry(index), Space::words(&[space]))
        }
    }

    fn set_size(&self, pe: &Pe, index: usize, bytes: usize) -> Result<()> {
        let word = self.entry(index) + offset_of!(Space, size);
        // SAFETY: the word is in the table.
        unsafe { self.write(pe, word, &[size_word(pe, bytes)]) }
    }

    /// Sizes come after the pinning that they rely on.
    fn set_spaces(&self, pe: &Pe) -> Result<()> {
        let (mut pieces, mut is_partial) = (Vec::new(), false);
        for (index, view) in self.library_spaces(pe) {
            let Reach { everywhere, own } = self.pin_library_space(pe, index, view)?;
            if everywhere < view.size {
                self.describe_unpinned(pe, index, view)?;
                is_partial = true;
            }
            pieces.extend(own.iter().flat_map(|piece| [piece.start as u64, piece.end as u64]));
            self.set_size(pe, index, everywhere)?;
        }
        if is_partial {
            let list = self.state.table as usize + offset_of!(SpaceTable, pinned);
            // SAFETY: the list has room. Its pieces keep their places, and only a heap's end moves.
            unsafe { self.write(pe, list, &pieces) }?;
        }
        if is_partial || self.runtime.host_memory() == HostMemory::Unreachable {
            self.set_partial(pe)?;
        }
        // Relaxed: changes come one at a time.
        if pe.counting() && !self.is_counting.swap(true, Relaxed) {
            for (index, space) in &self.created.lock().0 {
                self.set_size(pe, *index, space.view().size)?;
            }
        }
        Ok(())
    }

    /// Writes the two more entries of a library's space that is not all pinned.
    fn describe_unpinned(&self, pe: &Pe, index: usize, view: SpaceView) -> Result<()> {
        let mut copies = vec![0; view.copies.len()];
        self.describe(pe, UNPINNED + index, SpaceView { copies: &copies, ..view }, false)?;
        copies[pe.me() as usize] = view.base;
        self.describe(pe, OWN_ONLY + index, SpaceView { copies: &copies, ..view }, false)
    }

    fn set_partial(&self, pe: &Pe) -> Result<()> {
        let word = self.state.table as usize + offset_of!(SpaceTable, is_partial);
        // SAFETY: the word is in the table.
        unsafe { self.write(pe, word, &[1]) }
    }

    /// Whether kernels reach the space only once it is pinned.
    fn must_pin(&self, view: SpaceView) -> bool {
        let is_reachable = self.runtime.host_memory() != HostMemory::Unreachable;
        view.side == Side::Host && is_reachable && self.runtime.must_pin()
    }

    /// Where the copies start that must be pinned.
    fn to_pin(&self, view: SpaceView) -> impl Iterator<Item = usize> {
        let pins = self.must_pin(view);
        view.copies.iter().copied().filter(move |copy| pins && *copy != 0)
    }

    /// For `Pinned` to call.
    fn register(&self, pe: &Pe) -> impl Fn(Range<usize>) -> Result<()> {
        pe.spaces().prepare_to_pin();
        // SAFETY: the library's spaces outlive platforms, a created one is unpinned before it goes,
        // and `Pinned` names each page once.
        |pages| pe.in_driver(UPDATING.into(), || unsafe { self.runtime.pin(pages) })
    }

    /// A ring serves what cannot be pinned, but not the teams' areas.
    fn pin_library_space(&self, pe: &Pe, index: usize, view: SpaceView) -> Result<Reach> {
        let mut pinned = self.pinned.lock();
        if index < SPACE_COUNT && self.must_pin(view) {
            return Ok(pinned.reach(view, self.register(pe)));
        }
        self.to_pin(view).try_for_each(|copy| pinned.cover(copy, view.size, self.register(pe)))?;
        Ok(Reach { everywhere: view.size, own: Vec::new() })
    }

    /// The copies of a created space, with 0 for each that cannot be pinned.
    fn pin_created(&self, pe: &Pe, view: SpaceView) -> Vec<usize> {
        let (mut pinned, mut copies) = (self.pinned.lock(), view.copies.to_vec());
        let mut order = Vec::from_iter(copies.iter_mut().filter(|copy| **copy != 0));
        order.sort_by_key(|copy| **copy != view.base);
        for copy in order.into_iter().filter(|_| self.must_pin(view)) {
            if pinned.try_cover(*copy, view.size, self.register(pe)) < view.size {
                *copy = 0;
            }
        }
        copies
    }

    /// For a created space, whose copies are whole pages that were each pinned in one piece.
    fn unpin(&self, view: SpaceView) -> Result<()> {
        let mut pinned = self.pinned.lock();
        let mut copies = self.to_pin(view).filter(|copy| pinned.forget(*copy));
        // SAFETY: the space is withdrawn, or the kernels are drained.
        copies.try_for_each(|copy| unsafe { self.runtime.unpin(copy) })
    }

    /// Kernels may be running, and using other spaces. They do not use this one until the program
    /// has it, nor once the program destroys it.
    fn set_created(&self, pe: &Pe, space: &Arc<Created>, is_live: bool) -> Result<()> {
        let view = space.view();
        if !knows(self.side, view) {
            return Ok(());
        }
        let (table, index) = (self.state.table as usize, usize::from(view.id) % INDEX_COUNT);
        debug_assert!(index >= FIRST_CREATED);
        let bytes = |view: SpaceView| view.base..view.base + view.size;
        let (live, directory) = &mut *self.created.lock();
        if is_live {
            live.insert(index, space.clone());
            let copies = &self.pin_created(pe, view);
            if copies[pe.me() as usize] == 0 {
                self.set_partial(pe)?;
            }
            // Kernels skip the entry while its extent is 0.
            self.describe(pe, index, SpaceView { copies, ..view }, space.has_neighbour_atomics())?;
        } else {
            live.remove(&index);
        }
        let extent = if is_live { extent(&bytes(view)) } else { 0 };
        let (slot, words) =
            directory.list(live.iter().map(|(index, space)| (*index, bytes(space.view()))));
        // SAFETY: the words are in the table. Old or new, a slot covers every other space there.
        unsafe {
            self.write(pe, table + offset_of!(SpaceTable, extents) + index * 8, &[extent])?;
            self.write(pe, table + offset_of!(SpaceTable, directory) + slot * 8, words)?;
        }
        if is_live || !self.must_pin(view) {
            return Ok(());
        }
        pe.in_driver(UPDATING.into(), || self.unpin(view))
    }

    fn set_team(&self, pe: &Pe, handle: usize, team: Option<&symheap_core::Team>) -> Result<()> {
        let area = (handle - 1) % TEAM_COUNT;
        let members = self.members + area * pe.npes() as usize * size_of::<Member>();
        let entry = self.state.teams.wrapping_add(area) as usize;
        let Some(team) = team else {
            let own_area = self.state.areas as usize + area * AREA_BYTES;
            // SAFETY: the entry is in the table, and the team's kernels are done with the area.
            return unsafe {
                self.write(pe, entry, &[0])?;
                self.write(pe, own_area, &[0; AREA_BYTES / 8])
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
            self.write(pe, members, &roll)?;
            self.write(pe, entry, Team::words(&[described]))
        }
    }

    fn set_context(
        &self,
        pe: &Pe,
        handle: usize,
        view: Option<symheap_core::ContextView>,
    ) -> Result<()> {
        let context = view.map_or(Context { handle: 0, team: 0, ring: 0 }, |view| Context {
            handle: handle as u64,
            team: view.team as u32,
            ring: view.ring as u32,
        });
        let entry = self.state.contexts.wrapping_add(handle % CONTEXT_COUNT) as usize;
        // SAFETY: the entry is in the table.
        unsafe { self.write(pe, entry, Context::words(&[context])) }
    }
}

fn knows(side: Side, view: SpaceView) -> bool {
    side == Side::Gpu || view.side == Side::Host
}

/// The library's spaces that kernels on one side know of.
fn views(pe: &Pe, side: Side) -> impl Iterator<Item = SpaceView<'_>> {
    pe.spaces().views().filter(move |view| knows(side, *view))
}

fn size_word(pe: &Pe, bytes: usize) -> u64 {
    bytes as u64 | if pe.counting() { COUNTED } else { 0 }
}

impl Platform for Kernels {
    fn update(&self, pe: &Pe, change: &Change) -> Result<()> {
        match change {
            Change::Spaces => self.set_spaces(pe),
            Change::Space(space, is_live) => self.set_created(pe, space, *is_live),
            Change::Team(handle, team) => self.set_team(pe, *handle, team.as_deref()),
            Change::Context(handle, view) => self.set_context(pe, *handle, *view),
        }
    }

    fn direct_operations(&self, pe: &Pe) -> u64 {
        let counter = self.state.words as usize + offset_of!(KernelWords, direct);
        if self.side == Side::Gpu {
            let mut count = 0u64;
            let get = Action::Get { dest: (&raw mut count).cast() };
            // SAFETY: the word is in the runtime's memory, and the other side is a local.
            unsafe { pe.access_gpu(c"shmemx_stats".into(), counter, get, size_of_val(&count)) };
            return count;
        }
        // SAFETY: the word is in the runtime's memory. A device that fails here has failed for
        // good, and `drain` reports it.
        unsafe { self.runtime.read(counter) }.unwrap_or(0)
    }

    fn explain(&self, fault: &Entry, spaces: &Spaces) -> (&'static str, Error) {
        fault::explain(fault, self.rings().fault_arguments().unwrap_or_default(), spaces, self.side)
    }

    fn waits(&self, pe: &Pe) -> Vec<KernelWait> {
        // SAFETY: the table is in host memory that lives as long as the runtime.
        let read = |slot| unsafe { crate::waits::read(pe, self.state.waits.add(slot)) };
        let (in_groups, mut waits): (Vec<_>, Vec<_>) = (0..WAIT_COUNT)
            .filter_map(read)
            .partition(|wait| matches!(wait.need, Need::Group { .. }));
        // A group's members wait for their leader in each of its waits, which says more.
        if waits.is_empty() {
            waits = in_groups;
        }
        // SAFETY: as for the table, and this is the log's one reader.
        waits.extend(unsafe {
            self.polls.lock().look(self.state.polls, self.rings().changes(), pe.me())
        });
        waits
    }

    fn drain(&self) -> Result<()> {
        self.runtime.drain()
    }
}

impl Drop for Kernels {
    fn drop(&mut self) {
        // A broken device has no kernels left to tell.
        let _ = self.set_state(&State { attached: 0, ..self.state });
        self.created.lock().0.values().for_each(|space| _ = self.unpin(space.view()));
    }
}
