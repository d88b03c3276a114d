//! The spaces that a program creates: their creation, their blocks, and their destruction.

use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;
use symheap_base::{Error, Result, Site};
use symheap_memory::{Allocator, Offered, PAGE, Space, SpaceView};
use symheap_proxy::Side;
use symheap_proxy::stack::with_stack;

use super::backing::{Allocation, pinning};
use super::create::{Backing, Creation, release_index};
use super::gpu::forward_atomics;
use crate::blocks::Blocks;
use crate::call::Call;
use crate::collective::{Kind, Signature, barrier_with, sync_team};
use crate::local;
use crate::platform::{Change, Platforms};
use crate::retire::quiesce;
use crate::team::Team;
use crate::teams::Teams;
use crate::trigger::cancel_on_block;
use crate::triplet::Triplet;

struct State {
    allocator: Allocator,
    /// What is left of the bytes that the space was created with.
    room: usize,
    /// `None` once the space is destroyed.
    backing: Option<Backing>,
}

/// A space that the program has created.
pub struct Created {
    space: Arc<Space>,
    /// A team of its own lets the space outlive the parent team, and be used beside it from another
    /// thread.
    pub team: Team,
    bytes: usize,
    /// Held through each call, barriers included, so that one thread at a time uses the team.
    state: Mutex<State>,
}

impl Created {
    pub fn view(&self) -> SpaceView<'_> {
        self.space.view()
    }
}

/// A PE's created spaces.
pub struct CreatedSpaces {
    /// The largest space on the host.
    host_limit: usize,
    teams: Arc<Teams>,
    blocks: Arc<Blocks>,
    platforms: Arc<Platforms>,
    /// Keeps each space's memory until the space is destroyed or the PE is dropped, even if the
    /// program drops its handle sooner.
    live: Mutex<Vec<Arc<Created>>>,
}

impl CreatedSpaces {
    pub(crate) fn new(
        host_limit: usize,
        teams: Arc<Teams>,
        blocks: Arc<Blocks>,
        platforms: Arc<Platforms>,
    ) -> Self {
        Self { live: Mutex::default(), host_limit, teams, blocks, platforms }
    }

    /// Collective over `parent`. `side` is where this PE would put the space, or why it cannot.
    /// `Error::Refused`, `Error::TooManySpaces` and `Error::TooManyTeams` come on every member.
    pub fn create(
        &self,
        call: Call,
        parent: &Team,
        bytes: usize,
        side: Result<Side>,
    ) -> Result<Arc<Created>> {
        with_stack(|| self.create_on_this_stack(call, parent, bytes, side, None))
    }

    /// As `create`, for a space that is made of the program's own pages, and has no blocks.
    pub fn adopt(&self, call: Call, parent: &Team, pages: Offered) -> Result<()> {
        let bytes = pages.pages().len();
        with_stack(|| self.create_on_this_stack(call, parent, bytes, Ok(Side::Host), Some(pages)))
            .map(drop)
    }

    fn create_on_this_stack(
        &self,
        call: Call,
        parent: &Team,
        bytes: usize,
        side: Result<Side>,
        pages: Option<Offered>,
    ) -> Result<Arc<Created>> {
        let asked = side.as_ref().map_or(Side::Host, |side| *side);
        let signature = Signature::of_heap(Kind::CreateSpace, bytes, 1, asked);
        // The allocator pads blocks, which must fit even when their sizes add up to `bytes`.
        let size = (bytes.min(isize::MAX as usize) + PAGE / 2).next_multiple_of(PAGE);
        let side = side.and_then(|side| {
            let limit = if side == Side::Host { self.host_limit } else { isize::MAX as usize };
            if bytes <= limit { Ok(side) } else { Err(Error::SpaceTooLarge { bytes, limit }) }
        });
        let (space, backing) = call.block_on(async |waiter| {
            Creation { waiter, team: parent, signature, size }.run(side, pages).await
        })?;
        let (space, spaces) = (Arc::new(space), call.spaces());

        let everyone = Triplet { start: 0, stride: 1, size: parent.size() as i32 };
        let team = self.teams.split_strided(call, parent, everyone, 0);
        let team = team.inspect_err(|_| release_index(spaces, space.view().id))?;
        let has_neighbour_atomics = match &backing {
            Backing::Host(store, _) => {
                spaces.stores().insert(store.clone());
                true
            }
            Backing::Gpu(slab) => slab.has_neighbour_atomics(),
        };
        let created = Arc::new(Created {
            space: space.clone(),
            team: team.expect("a member of its own team"),
            bytes,
            state: Mutex::new(State {
                allocator: Allocator::new(size),
                room: bytes,
                backing: Some(backing),
            }),
        });
        self.live.lock().push(created.clone());
        spaces.table().insert(&space);
        if !has_neighbour_atomics {
            forward_atomics(call.transport, space.view(), size);
        }
        self.platforms
            .announce(call.transport, Change::SpaceCreated { space, has_neighbour_atomics })?;
        call.block_on(async |waiter| sync_team(waiter, &created.team, &signature).await)?;
        Ok(created)
    }

    /// Allocates `size` bytes, not 0, and ends with a barrier of the space's team. The alignment is
    /// a power of two. Every member gets the same answer, `Error::SpaceFull` and `Error::Refused`
    /// included.
    pub fn allocate(
        &self,
        (call, site): (Call, Site),
        created: &Created,
        size: usize,
        alignment: usize,
        zeroed: bool,
    ) -> Result<NonNull<u8>> {
        let State { allocator, room, backing } = &mut *created.state.lock();
        let (SpaceView { base, side, .. }, team) = (created.space.view(), &created.team);
        let fits = size <= *room && alignment <= PAGE;
        let signature = Signature::of_heap(Kind::Allocate, size, alignment, side);
        let Some(offset) = fits.then(|| allocator.allocate(size, alignment)).flatten() else {
            barrier_with(call, team, &signature)?;
            return Err(Error::SpaceFull { asked: size, free: *room, capacity: created.bytes });
        };
        if let Some(Backing::Host(store, _)) = backing {
            let (allocation, block) =
                (Allocation { call, team, signature, store }, offset..offset + size);
            allocation.back(&block, zeroed, || Ok(())).inspect_err(|_| {
                allocator.free(offset);
                store.abandon(pinning(call), allocator, &block);
            })?;
        } else {
            if let Some(block) = created.space.range(offset, size).filter(|_| zeroed) {
                call.block_on(async |waiter| local::fill(waiter, block.local().dest(), None).await);
            }
            barrier_with(call, team, &signature)?;
        }
        *room -= size;
        self.blocks.insert(base + offset, size, site);
        Ok(NonNull::new((base + offset) as *mut u8).expect("a space at address 0"))
    }

    /// Frees a block, after a barrier of the space's team.
    ///
    /// # Safety
    /// Nothing uses the block after that barrier, on any PE.
    pub unsafe fn free(&self, call: Call, created: &Created, address: usize) -> Result<()> {
        let State { allocator, room, backing } = &mut *created.state.lock();
        let SpaceView { base, side, .. } = created.space.view();
        let offset = address.wrapping_sub(base);
        let size = allocator.size_of(offset).ok_or(Error::NotInSpace { address })?;
        barrier_with(call, &created.team, &Signature::of_heap(Kind::Free, offset, 1, side))?;
        cancel_on_block(call, &self.blocks, address, size);
        *room += allocator.free(offset).unwrap_or(0);
        self.blocks.remove(address);
        if let Some(Backing::Host(store, _)) = backing {
            store.free(pinning(call), allocator, &(offset..offset + size));
        }
        Ok(())
    }

    /// Collective over the space's team.
    ///
    /// # Safety
    /// Neither the space nor its memory is used again.
    pub unsafe fn destroy(&self, call: Call, created: &Created) -> Result<()> {
        let (mut state, spaces) = (created.state.lock(), call.spaces());
        let Created { space, team, .. } = created;
        let (SpaceView { id, base, size, .. }, signature) =
            (space.view(), Signature::new(Kind::DestroySpace, 0));
        call.block_on(async |waiter| {
            // The space may be the local side of a transfer to any PE, on any context.
            quiesce(waiter, &self.blocks, team, signature, Some(id)).await?;
            // The GPU may still be reading the counter of a trigger that has been cancelled.
            local::finish(waiter, Some(waiter.engine().gpu().started())).await;
            sync_team(waiter, team, &signature).await
        })?;
        self.teams.release_area(team);
        let store = match &state.backing {
            Some(Backing::Host(store, _)) => Some(store.clone()),
            _ => None,
        };
        // SAFETY: no member has an operation left on the space, and `memory` lasts until the engine
        // has forgotten it.
        let memory =
            store.as_ref().map(|store| Arc::new(unsafe { spaces.stores().destroy(store) }));
        let change = Change::SpaceDestroyed { space: space.clone(), memory: memory.clone() };
        let announced = self.platforms.announce(call.transport, change);
        spaces.table().remove(space);
        call.engine().forget(id);
        self.blocks.remove_within(base..base + size);
        drop(memory);
        if let Some(Backing::Gpu(slab)) = state.backing.take() {
            call.in_driver(|| drop(slab));
        }
        spaces.table().remember_destroyed(space.clone(), store);
        self.live.lock().retain(|live| !Arc::ptr_eq(&live.space, space));
        announced
    }
}
