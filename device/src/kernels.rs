//! One attached platform: the `Platform` trait of `core/runtime/`, implemented once for all back
//! ends. `Kernels` allocates the platform's rings and state, keeps its `tables` current as spaces,
//! teams and contexts come and go, pins the host memory that its kernels need, and tells the hang
//! monitor what they wait for.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use symheap_base::{Error, Need, Result};
use symheap_memory::{DestroyedStore, SpaceView, Spaces};
use symheap_proxy::Side;
use symheap_proxy::ring::{Entry, Rings};
use symheap_runtime::{Call, Change, KernelWait, Pe, Platform, Transport};

use crate::directory::{Directory, extent};
use crate::handles::{TEAM_SHARED, TEAM_WORLD};
use crate::memory::{DeviceArray, HostBox, SharedWithKernels, Words};
use crate::mmap::page_size;
use crate::pinned::{Pinned, Reach};
use crate::polls::Polls;
use crate::runtime::{HostMemory, Runtime};
use crate::state::*;
use crate::tables::{Tables, updating};
use crate::unpinner::Unpinner;
use crate::{fault, waits};

const _: () = assert!(
    TEAM_COUNT == symheap_runtime::MAX_TEAMS
        && AREA_BYTES == symheap_memory::KERNEL_AREA_BYTES
        && SCRATCH_OFFSET + SCRATCH_COUNT * SCRATCH_BYTES <= symheap_memory::KERNEL_BYTES
);

pub struct Kernels {
    runtime: Arc<dyn Runtime>,
    /// The host's copy of what `set_state` gave to kernels.
    state: State,
    rings: HostBox<Rings>,
    records: HostBox<MonitorRecords>,
    tables: Tables,
    /// `Gpu` if the platform's GPU holds the heap. The teams' areas are on this side.
    side: Side,
    /// Whether `COUNTED` has been set in the created spaces' sizes.
    is_counting: AtomicBool,
    pinned: Mutex<Pinned>,
    unpinner: Mutex<Unpinner>,
    /// The created spaces by index.
    created: Mutex<(BTreeMap<usize, Arc<symheap_memory::Space>>, Directory)>,
    /// The live teams by handle, for reports. The lock is never held through a call to a driver.
    teams: Mutex<BTreeMap<usize, Arc<symheap_runtime::Team>>>,
    polls: Mutex<Polls>,
}

/// What kernels write for the hang monitor.
#[repr(C)]
struct MonitorRecords {
    waits: [Wait; WAIT_COUNT],
    polls: PollLog,
}

// SAFETY: it holds only integers, and those that kernels write are atomic.
unsafe impl SharedWithKernels for MonitorRecords {}

/// The error for a program that attaches a platform again, with another device.
pub fn second_device() -> Error {
    Error::Device("another device is attached already; use one device for each PE".into())
}

impl Kernels {
    fn all(pe: &Pe) -> impl Iterator<Item = &Self> {
        pe.platforms.iter().filter_map(|platform| (&**platform as &dyn Any).downcast_ref())
    }

    /// The attached platform whose GPU holds the heap.
    pub fn with_heap(pe: &Pe) -> Option<&Self> {
        Self::all(pe).find(|kernels| kernels.side == Side::Gpu)
    }

    /// The attached runtimes of one type, each with the address of its state.
    pub fn runtimes<R: Runtime>(pe: &Pe) -> impl Iterator<Item = (&R, NonNull<State>)> {
        Self::all(pe).filter_map(|kernels| {
            Some(((&*kernels.runtime as &dyn Any).downcast_ref()?, kernels.state()))
        })
    }

    /// The state's address, as kernels see it.
    pub fn state(&self) -> NonNull<State> {
        NonNull::new(self.runtime.state() as *mut State).expect("a state at address 0")
    }

    pub fn state_contents(&self) -> &State {
        &self.state
    }

    /// Attaches a runtime's platform to the PE. `inbox` is given if its GPU holds the heap.
    pub fn attach(
        pe: &Pe,
        runtime: Arc<dyn Runtime>,
        inbox: Option<InboxAccess>,
    ) -> Result<NonNull<State>> {
        let transport = &pe.transport;
        let side = if inbox.is_some() { Side::Gpu } else { Side::Host };
        let mut bases = [0; SPACE_COUNT];
        bases
            .iter_mut()
            .zip(views(transport, side))
            .for_each(|(base, view)| *base = view.base as u64);
        let rings = HostBox::<Rings>::zeroed(&runtime)?;
        let records = HostBox::<MonitorRecords>::zeroed(&runtime)?;
        let tables = Tables::allocate(&runtime, side, transport.npes() as usize)?;
        let state = State {
            attached: 1,
            me: transport.me(),
            npes: transport.npes(),
            rings: rings.pointer().as_ptr(),
            counters: tables.counters.as_ptr(),
            waits: records.waits.as_ptr().cast_mut(),
            inbox: inbox.unwrap_or(InboxAccess::NONE),
            teams: tables.teams.as_ptr(),
            contexts: tables.contexts.as_ptr(),
            table: tables.spaces.as_ptr(),
            distances: tables.distances.as_ptr(),
            bases,
            areas: transport.spaces().kernel_areas(side).base as u64,
            polls: ptr::from_ref(&records.polls).cast_mut(),
        };
        let kernels = Arc::new(Self {
            unpinner: Unpinner::new(runtime.clone()).into(),
            runtime,
            state,
            rings,
            records,
            tables,
            side,
            is_counting: AtomicBool::new(false),
            pinned: Pinned::new(page_size(), pe.heaps.pinnable_statics(transport.spaces())).into(),
            created: Mutex::default(),
            teams: Mutex::default(),
            polls: Mutex::default(),
        });

        let has_atomics =
            transport.spaces().gpu_memory().is_some_and(|gpu| gpu.has_neighbour_atomics());
        for (index, view) in kernels.library_spaces(transport) {
            kernels.describe(transport, index, view, has_atomics)?;
        }
        for (handle, team) in [(TEAM_WORLD, pe.teams.world()), (TEAM_SHARED, pe.teams.shared())] {
            kernels.update(transport, &Change::Team(handle, Some(team.clone())))?;
        }
        // SAFETY: the rings are new, zeroed and page-aligned, and `kernels` owns them.
        unsafe { pe.platforms.attach(transport, kernels.clone(), kernels.rings.pointer()) }?;
        kernels.set_state(&state)?;
        Ok(kernels.state())
    }

    /// Writes `attached` last, because kernels read the rest only once they have seen that.
    fn set_state(&self, state: &State) -> Result<()> {
        let words = State::words(slice::from_ref(state));
        let on_device = DeviceArray::state(&self.runtime).field(0, 0, words.len());
        on_device.write(1, &words[1..])?;
        on_device.write(0, &words[..1])?;
        self.runtime.copy_state(state)
    }

    /// The library's own spaces and the teams' areas, with their indices in the table.
    fn library_spaces<'a>(
        &self,
        transport: &'a Transport,
    ) -> impl Iterator<Item = (usize, SpaceView<'a>)> {
        views(transport, self.side)
            .enumerate()
            .chain([(SPACE_COUNT, transport.spaces().kernel_areas(self.side))])
    }

    /// Writes a space's entry, while no kernel uses what changes in it. For a space on a GPU,
    /// `link_atomics` says whether atomics on the neighbours' copies work.
    fn describe(
        &self,
        transport: &Transport,
        index: usize,
        view: SpaceView,
        link_atomics: bool,
    ) -> Result<()> {
        let host_memory = self.runtime.host_memory();
        let is_reachable = view.side == self.side || host_memory != HostMemory::Unreachable;
        let distance = |copy: &usize| {
            if is_reachable && *copy != 0 { copy.wrapping_sub(view.base) as u64 + 1 } else { 0 }
        };
        let (own_atomics, neighbour_atomics) = match view.side {
            Side::Gpu => (true, link_atomics),
            Side::Host => (host_memory == HostMemory::Atomic, host_memory == HostMemory::Atomic),
        };
        let (base, size) = (view.base as u64, size_word(transport, view.size));
        let space =
            Space { base, size, id: view.id, own_atomics, neighbour_atomics, padding: [0; 3] };
        self.tables.set_space(
            transport,
            index,
            space,
            &Vec::from_iter(view.copies.iter().map(distance)),
        )
    }

    /// Follows the growth of the library's spaces. Each size is written only after its pages have
    /// been pinned, because a running kernel may use them at once.
    fn set_spaces(&self, transport: &Transport) -> Result<()> {
        let (mut pieces, mut is_partial) = (Vec::new(), false);
        for (index, view) in self.library_spaces(transport) {
            let Reach { everywhere, own } = self.pin_library_space(transport, index, view)?;
            if everywhere < view.size {
                self.describe_unpinned(transport, index, view)?;
                is_partial = true;
            }
            pieces.extend(own.iter().flat_map(|piece| [piece.start as u64, piece.end as u64]));
            self.tables.set_space_size(transport, index, size_word(transport, everywhere))?;
        }
        if is_partial {
            // Kernels may be reading the list. Pieces keep their places, and only a heap's end
            // moves.
            self.tables.set_pinned(transport, &pieces)?;
        }
        if is_partial || self.runtime.host_memory() == HostMemory::Unreachable {
            self.tables.set_partial(transport)?;
        }
        // Relaxed: the PE makes one update at a time.
        if transport.is_counting() && !self.is_counting.swap(true, Relaxed) {
            for (index, space) in &self.created.lock().0 {
                self.tables.set_space_size(
                    transport,
                    *index,
                    size_word(transport, space.view().size),
                )?;
            }
        }
        Ok(())
    }

    /// Writes the `UNPINNED` and `OWN_ONLY` entries of a library's space that is not all pinned.
    fn describe_unpinned(
        &self,
        transport: &Transport,
        index: usize,
        view: SpaceView,
    ) -> Result<()> {
        let mut copies = vec![0; view.copies.len()];
        self.describe(transport, UNPINNED + index, SpaceView { copies: &copies, ..view }, false)?;
        copies[transport.me() as usize] = view.base;
        self.describe(transport, OWN_ONLY + index, SpaceView { copies: &copies, ..view }, false)
    }

    /// Whether kernels reach the space only once it is pinned.
    fn must_pin(&self, view: SpaceView) -> bool {
        let is_reachable = self.runtime.host_memory() != HostMemory::Unreachable;
        view.side == Side::Host && is_reachable && self.runtime.must_pin()
    }

    /// The start of each copy of the space that must be pinned.
    fn to_pin(&self, view: SpaceView) -> impl Iterator<Item = usize> {
        let pins = self.must_pin(view);
        view.copies.iter().copied().filter(move |copy| pins && *copy != 0)
    }

    /// The function with which `Pinned` pins pages of the PE's spaces.
    fn register(&self, transport: &Transport) -> impl Fn(Range<usize>) -> Result<()> {
        transport.spaces().prepare_to_pin();
        // SAFETY: the library's spaces outlive platforms, a created one is unpinned before it goes,
        // and `Pinned` names each page once.
        |pages| updating(transport).in_driver(|| unsafe { self.runtime.pin(pages) })
    }

    /// Pins as much as the driver allows, and leaves the rest to the ring route. The teams' areas
    /// have no such route, so it is an error if they cannot be pinned.
    fn pin_library_space(
        &self,
        transport: &Transport,
        index: usize,
        view: SpaceView,
    ) -> Result<Reach> {
        let mut pinned = self.pinned.lock();
        if index < SPACE_COUNT && self.must_pin(view) {
            return Ok(pinned.reach(view, self.register(transport)));
        }
        self.to_pin(view)
            .try_for_each(|copy| pinned.cover(copy, view.size, self.register(transport)))?;
        Ok(Reach { everywhere: view.size, own: Vec::new() })
    }

    /// Pins a created space, this PE's copy first. Returns its copies, with 0 for each that failed.
    fn pin_created(&self, transport: &Transport, view: SpaceView) -> Vec<usize> {
        let (mut pinned, mut copies) = (self.pinned.lock(), view.copies.to_vec());
        let mut order = Vec::from_iter(copies.iter_mut().filter(|copy| **copy != 0));
        order.sort_by_key(|copy| **copy != view.base);
        for copy in order.into_iter().filter(|_| self.must_pin(view)) {
            if pinned.try_cover(*copy, view.size, self.register(transport)) < view.size {
                *copy = 0;
            }
        }
        copies
    }

    /// The starts of a created space's pins, which the caller must undo. Each of its copies was
    /// pinned in one piece.
    fn take_pins(&self, view: SpaceView) -> Vec<usize> {
        let mut pinned = self.pinned.lock();
        self.to_pin(view).filter(|copy| pinned.forget(*copy)).collect()
    }

    /// Unpins a destroyed space on the host, once it is out of the tables.
    fn unpin_destroyed(
        &self,
        transport: &Transport,
        view: SpaceView,
        memory: &Arc<DestroyedStore>,
    ) -> Result<()> {
        let pins = self.take_pins(view).into_iter().map(|start| (start, memory.clone())).collect();
        let has_waiter = || !self.waits(transport).is_empty();
        let call = Call { transport, routine: c"shmemx_space_destroy".into() };
        call.in_driver(|| self.unpinner.lock().unpin(call, pins, has_waiter))
    }

    /// Adds or removes a created space. Kernels may be running, and using other spaces. They do not
    /// use this one until the program has it, nor once the program destroys it.
    fn set_created(
        &self,
        transport: &Transport,
        space: &Arc<symheap_memory::Space>,
        is_live: bool,
        link_atomics: bool,
    ) -> Result<()> {
        let view = space.view();
        if !is_visible(self.side, view) {
            return Ok(());
        }
        let index = usize::from(view.id) % INDEX_COUNT;
        debug_assert!(index >= FIRST_CREATED);
        let bytes = |view: SpaceView| view.base..view.base + view.size;
        let (live, directory) = &mut *self.created.lock();
        if is_live {
            live.insert(index, space.clone());
            let copies = &self.pin_created(transport, view);
            if copies[transport.me() as usize] == 0 {
                self.tables.set_partial(transport)?;
            }
            // Kernels skip the entry while its extent is 0.
            self.describe(transport, index, SpaceView { copies, ..view }, link_atomics)?;
        } else {
            live.remove(&index);
        }
        let (slot, words) =
            directory.list(live.iter().map(|(index, space)| (*index, bytes(space.view()))));
        self.tables.set_extent(transport, index, if is_live { extent(&bytes(view)) } else { 0 })?;
        // A kernel may read a slot's old word or its new one. Both cover every other space there.
        self.tables.set_directory(transport, slot, words)
    }
}

/// Whether kernels on `side` are told of a space. Only the GPU that holds a space can reach it.
fn is_visible(side: Side, view: SpaceView) -> bool {
    side == Side::Gpu || view.side == Side::Host
}

/// The library's spaces that kernels on `side` are told of.
fn views(transport: &Transport, side: Side) -> impl Iterator<Item = SpaceView<'_>> {
    transport.spaces().views().filter(move |view| is_visible(side, *view))
}

/// The value of `Space::size` for that many bytes.
fn size_word(transport: &Transport, bytes: usize) -> u64 {
    bytes as u64 | if transport.is_counting() { COUNTED } else { 0 }
}

impl Platform for Kernels {
    fn update(&self, transport: &Transport, change: &Change) -> Result<()> {
        match change {
            Change::Spaces => self.set_spaces(transport),
            Change::SpaceCreated { space, has_neighbour_atomics } => {
                self.set_created(transport, space, true, *has_neighbour_atomics)
            }
            Change::SpaceDestroyed { space, memory } => {
                self.set_created(transport, space, false, false)?;
                let Some(memory) = memory.as_ref().filter(|_| self.must_pin(space.view())) else {
                    return Ok(());
                };
                self.unpin_destroyed(transport, space.view(), memory)
            }
            Change::Team(handle, Some(team)) => {
                self.teams.lock().insert(*handle, team.clone());
                self.tables.set_team(transport, *handle, team)
            }
            Change::Team(handle, None) => {
                self.teams.lock().remove(handle);
                self.tables.remove_team(transport, *handle)
            }
            Change::Context(handle, view) => self.tables.set_context(transport, *handle, *view),
        }
    }

    fn direct_operations(&self, transport: &Transport) -> u64 {
        self.tables.direct_operations(transport)
    }

    fn explain(&self, fault: &Entry, spaces: &Spaces) -> (&'static str, Error) {
        fault::explain(fault, self.rings.fault_arguments().unwrap_or_default(), spaces, self.side)
    }

    fn waits(&self, transport: &Transport) -> Vec<KernelWait> {
        let team = |handle| self.teams.lock().get(&handle).cloned();
        let recorded = self.records.waits.iter().filter_map(|wait| waits::read(wait, team));
        let (in_groups, mut waits): (Vec<_>, Vec<_>) =
            recorded.partition(|wait| matches!(wait.need, Need::Group { .. }));
        // While a group's leader waits, its members wait for it. The leader's wait says more.
        if waits.is_empty() {
            waits = in_groups;
        }
        waits.extend(self.polls.lock().awaited(
            &self.records.polls,
            self.rings.changes(),
            transport.me(),
        ));
        waits
    }

    fn drain(&self) -> Result<()> {
        self.runtime.drain()
    }
}

impl Drop for Kernels {
    fn drop(&mut self) {
        // These fail only on a broken device, which runs no more kernels.
        let _ = self.set_state(&State { attached: 0, ..self.state });
        for space in self.created.lock().0.values() {
            self.take_pins(space.view()).into_iter().for_each(|pin| _ = self.runtime.unpin(pin));
        }
    }
}
