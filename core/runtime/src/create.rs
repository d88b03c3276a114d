//! Creating a space on a team: the members agree on an index, and each node gets its memory.

use std::sync::Arc;

use parking_lot::Mutex;
use symheap_proxy::Side;
use symheap_proxy::descriptor::SpaceId;

use super::copies::Copies;
use super::created::{Backing, Created, Ledger};
use super::files::Files;
use super::table::{FIRST_INDEX, GRANULE, INDICES, index_of};
use super::window::Window;
use super::{Allocator, PAGE, Space, Store, mapping};
use crate::collective::{Kind, Signature, Triplet};
use crate::error::{Error, Result};
use crate::kernels::Change;
use crate::pe::Pe;
use crate::routine::Routine;
use crate::team::Team;
use crate::wait::Call;

pub const MAX_SPACES: usize = INDICES - FIRST_INDEX;
/// What a member says instead of a generation, when another of its threads took the index first.
const LOST: u64 = u64::MAX - 1;

/// One creation in progress.
struct Making<'a> {
    call: &'a Call<'a>,
    team: &'a Team,
    signature: Signature,
    /// The bytes in each copy.
    stride: usize,
}

impl Making<'_> {
    async fn agree<T>(&self, mine: Result<T>) -> Result<T> {
        self.call.agree(self.team, self.signature, mine.as_ref().map(|_| 0)).await?;
        mine
    }

    /// Claims an index that is free on every member, with a generation that is new to all.
    async fn claim(&self) -> Result<SpaceId> {
        let claims = &self.call.pe.spaces().table.claims;
        let mut skip = 0;
        loop {
            let mut taken = claims.lock().taken;
            let (bits, len) = (taken.as_mut_ptr(), taken.len());
            // SAFETY: `taken` has that many bytes, far fewer than a payload.
            unsafe { self.call.merge(self.team, self.signature, bits, bits, len) }.await?;
            let free =
                (FIRST_INDEX..INDICES).filter(|index| taken[index / 8] >> (index % 8) & 1 == 0);
            let index = free.cycle().nth(skip).ok_or(Error::TooManySpaces { limit: MAX_SPACES })?;
            let offer = {
                let claims = &mut *claims.lock();
                if claims.set(index, true) { claims.generations[index] } else { LOST }
            };
            let offers = self.call.gather_words(self.team.into(), self.signature, offer).await?;
            let (generation, claims) = (offers.into_iter().max().unwrap_or(0), &mut *claims.lock());
            if generation != LOST {
                claims.generations[index] = generation + 1;
                return Ok((generation as SpaceId) << 8 | index as SpaceId);
            }
            claims.set(index, offer == LOST);
            // The rival is a space of another team, whose first member has another area.
            let first = self.team.members[0];
            skip = (skip * 31 + first.pe as usize * 7 + usize::from(first.area) + 1) % 251;
        }
    }

    fn seat(&self, rank: u32) -> usize {
        self.team.near.partition_point(|near| *near < rank)
    }

    /// One file for the node's members if it may be that large, made by the first.
    async fn on_host(&self, id: SpaceId) -> Result<Backing> {
        let (count, own) = (self.team.near.len(), self.seat(self.team.rank()));
        let mut files = Files::new(self.stride * count, self.call.pe.spaces().largest_file);
        let all = Vec::from_iter(0..files.count());
        let made = files.create(&all, own == 0);
        let opened = self.call.pass_files(self.team, self.signature, all.len(), made).await?;
        files.insert(all.into_iter().zip(opened));
        let mapped = Window::new(self.stride, count, GRANULE).and_then(|window| {
            let mut copies = Copies { files, window, own };
            copies.grow(self.stride, self.stride)?;
            mapping::leave_out_of_dumps(copies.window.address(own), self.stride);
            Ok(Backing::Host(Store::new(id, self.team.size() as usize, copies, true)))
        });
        self.agree(mapped.map_err(|cause| Error::cannot_map(self.stride, count, cause))).await
    }

    async fn on_gpu(&self) -> Result<Backing> {
        let memory = self.call.pe.spaces().gpu_memory().expect("the GPU heap is open");
        let (&Call { pe, routine, .. }, seat) = (self.call, self.seat(self.team.rank()));
        let slab = pe.in_driver(routine, || memory.slab(self.stride, seat, self.team.near.len()));
        let (mut slab, share) = self.agree(slab).await?;
        // SAFETY: the copy is new, and has that size.
        unsafe { self.call.zero_on_gpu(slab.address(seat) as *mut u8, self.stride) }.await;
        let given = self.call.exchange_shares(self.team, self.signature, Some(&share)).await?;
        let mapped = pe.in_driver(routine, || {
            given.into_iter().try_for_each(|(rank, share)| slab.map(self.seat(rank), share))
        });
        self.agree(mapped).await.map(|()| Backing::Gpu(slab))
    }

    fn space(&self, id: SpaceId, side: Side, backing: &Backing) -> Space {
        let (npes, pe_of) = (self.call.pe.npes() as usize, |rank: u32| {
            self.team.members[rank as usize].pe as usize
        });
        let (mut copies, mut outsiders) = (vec![0; npes], vec![true; npes]);
        for (seat, rank) in self.team.near.iter().enumerate() {
            copies[pe_of(*rank)] = match backing {
                Backing::Host(store) => store.address(seat),
                Backing::Gpu(slab) => slab.address(seat),
            };
        }
        self.team.members.iter().for_each(|member| outsiders[member.pe as usize] = false);
        Space {
            id,
            name: "a space from shmemx_space_create",
            side,
            base: copies[pe_of(self.team.rank())],
            size: self.stride.into(),
            copies: copies.into(),
            outsiders: outsiders.into(),
            reach: self.stride.into(),
            stride: self.stride,
        }
    }
}

impl Pe {
    /// Collective over `parent`. `side` is where this PE would put it, or why it cannot.
    /// `Error::Refused`, `Error::TooManySpaces` and `Error::TooManyTeams` come on every member.
    pub fn create_space(
        &self,
        routine: Routine,
        parent: &Team,
        bytes: usize,
        side: Result<Side>,
    ) -> Result<Arc<Created>> {
        symheap_proxy::stack::with_stack(|| self.make_space(routine, parent, bytes, side))
    }

    fn make_space(
        &self,
        routine: Routine,
        parent: &Team,
        bytes: usize,
        side: Result<Side>,
    ) -> Result<Arc<Created>> {
        let asked = side.as_ref().map_or(Side::Host, |side| *side);
        let signature = Signature::of_heap(Kind::CreateSpace, bytes, 1, asked);
        // Blocks are padded, so that they fit even when their sizes add up to `bytes`.
        let stride = (bytes.min(isize::MAX as usize) + PAGE / 2).next_multiple_of(PAGE);
        let side = side.and_then(|side| {
            let limit = if side == Side::Host { self.heap_capacity } else { isize::MAX as usize };
            if bytes <= limit { Ok(side) } else { Err(Error::SpaceTooLarge { bytes, limit }) }
        });
        let (space, backing) = self.block_on(routine, async |call| {
            let making = Making { call, team: parent, signature, stride };
            let (side, id) = (making.agree(side).await?, making.claim().await?);
            let backing =
                if side == Side::Host { making.on_host(id).await } else { making.on_gpu().await };
            let backing = backing.inspect_err(|_| self.release_index(id))?;
            Ok::<_, Error>((Arc::new(making.space(id, side, &backing)), backing))
        })?;

        // A team of its own lets it outlive the parent, and be used beside it from another thread.
        let everyone = Triplet { start: 0, stride: 1, size: parent.size() as i32 };
        let team = self
            .split_strided(routine, parent, everyone, 0)
            .inspect_err(|_| self.release_index(space.id))?;
        let store = match &backing {
            Backing::Host(store) => Some(store.clone()),
            Backing::Gpu(_) => None,
        };
        self.spaces().created.lock().extend(store.clone());
        let ledger = Mutex::new(Ledger { allocator: Allocator::new(stride), room: bytes, store });
        let team = team.expect("a member of its own team");
        let created =
            Arc::new(Created { space, team, bytes, ledger, backing: Mutex::new(Some(backing)) });
        self.spaces().table.insert(&created.space);
        if !created.has_neighbour_atomics() {
            self.forward_atomics(created.view(), stride);
        }
        self.announce(Change::Space(created.clone(), true))?;
        self.block_on(routine, async |call| call.meet(&created.team, signature).await)?;
        Ok(created)
    }

    fn release_index(&self, id: SpaceId) {
        self.spaces().table.claims.lock().set(index_of(id), false);
    }
}
