//! The first part of creating a space on a team: the members claim an id that is free on all of
//! them, and each node gets the memory. `created` does the rest, and keeps the space.

use std::sync::Arc;

use symheap_base::{Error, Result};
use symheap_memory::table::{FIRST_INDEX, INDICES, index_of};
use symheap_memory::{Adopted, Files, Offered, Slab, Space, Spaces, Store};
use symheap_proxy::Side;
use symheap_proxy::descriptor::SpaceId;

use super::share::{exchange_shares, pass_files};
use crate::call::Call;
use crate::collective::{Operation, Signature, agree, combine_bytes, gather_words};
use crate::local::zero_on_gpu;
use crate::team::Team;
use crate::wait::Waiter;

const MAX_SPACES: usize = INDICES - FIRST_INDEX;
/// What a member says instead of a generation, when another of its threads took the index first.
const LOST: u64 = u64::MAX - 1;

/// The memory of a created space's copies on this node.
pub enum Backing {
    /// With the program's pages, if they are this PE's copy.
    Host(Arc<Store>, Option<Adopted>),
    Gpu(Box<dyn Slab>),
}

/// Gives up the index in an id that `Creation` has claimed.
pub fn release_index(spaces: &Spaces, id: SpaceId) {
    spaces.table().claims.lock().set(index_of(id), false);
}

/// One member's part in the creation of a space.
pub struct Creation<'a> {
    pub waiter: &'a Waiter<'a>,
    pub team: &'a Team,
    pub signature: Signature,
    /// The bytes in each copy.
    pub size: usize,
}

impl Creation<'_> {
    /// `side` is where this PE would put the space, or why it cannot. The space must not outlive
    /// its backing. If there are `pages`, they become this PE's copy, and all of the space.
    pub async fn run(
        &self,
        side: Result<Side>,
        pages: Option<Offered>,
    ) -> Result<(Space, Backing)> {
        let (side, id) = (self.agree(side).await?, self.claim().await?);
        let backing =
            if side == Side::Host { self.on_host(id, pages).await } else { self.on_gpu().await };
        let backing = backing.inspect_err(|_| release_index(self.waiter.spaces(), id))?;

        let mut copies = vec![None; self.waiter.transport.npes() as usize];
        self.team.members().for_each(|(pe, _)| copies[pe as usize] = Some(0));
        for (index, rank) in self.team.near.iter().enumerate() {
            copies[self.team.pe(*rank) as usize] = Some(match &backing {
                Backing::Host(store, _) => store.address(index),
                Backing::Gpu(slab) => slab.address(index),
            });
        }
        let (me, mut size) = (self.waiter.transport.me(), self.size);
        if let Backing::Host(_, Some(adopted)) = &backing {
            (copies[me as usize], size) = (Some(adopted.pages().start), adopted.pages().len());
        }
        // SAFETY: the backing has mapped those copies, and is kept until the space is destroyed.
        let space = unsafe { Space::created(id, side, size, &copies, me) };
        if matches!(backing, Backing::Gpu(_)) {
            // No other member has the space before the creation's last synchronization.
            let whole = space.range(0, self.size).expect("a space has its own size");
            zero_on_gpu(self.waiter, whole.local().dest()).await;
        }
        Ok((space, backing))
    }

    /// Makes any member's failure every member's.
    async fn agree<T>(&self, mine: Result<T>) -> Result<T> {
        agree(self.waiter, self.team, self.signature, mine.as_ref().map(|_| 0)).await?;
        mine
    }

    /// Claims an id: an index that is free on every member, with a generation that is new to all.
    async fn claim(&self) -> Result<SpaceId> {
        let claims = &self.waiter.spaces().table().claims;
        let mut skip = 0;
        loop {
            let mut taken = claims.lock().taken;
            combine_bytes(self.waiter, self.team, &self.signature, &mut taken, &Operation::MERGE)
                .await?;
            let free =
                (FIRST_INDEX..INDICES).filter(|index| taken[index / 8] >> (index % 8) & 1 == 0);
            let index = free.cycle().nth(skip).ok_or(Error::TooManySpaces { limit: MAX_SPACES })?;
            let offer = {
                let claims = &mut *claims.lock();
                if claims.set(index, true) { claims.generations[index] } else { LOST }
            };
            let offers = gather_words(self.waiter, self.team.into(), self.signature, offer).await?;
            let (generation, claims) = (offers.into_iter().max().unwrap_or(0), &mut *claims.lock());
            if generation != LOST {
                claims.generations[index] = generation + 1;
                return Ok((generation as SpaceId) << 8 | index as SpaceId);
            }
            claims.set(index, offer == LOST);
            // Another thread is creating a space on another team, whose first member differs in its
            // PE or its area. So the two will skip different numbers of indices next time.
            let first = self.team.members[0];
            skip = (skip * 31 + first.pe as usize * 7 + usize::from(first.area) + 1) % 251;
        }
    }

    /// This PE's index among the members on its node, and their number.
    fn place_on_node(&self) -> (usize, usize) {
        (self.team.index_on_node(self.team.rank()), self.team.near.len())
    }

    /// The node's first member makes one file for all its members, or more if one may not be so
    /// large.
    async fn on_host(&self, id: SpaceId, pages: Option<Offered>) -> Result<Backing> {
        let (own, count) = self.place_on_node();
        let mut files = Files::new(self.size * count, self.waiter.spaces().largest_file());
        let all = Vec::from_iter(0..files.count());
        let made = files.create(&all, own == 0);
        let opened = pass_files(self.waiter, self.team, self.signature, all.len(), made).await?;
        files.insert(all.into_iter().zip(opened));
        let store =
            Store::of_created_space(id, self.team.size() as usize, files, self.size, (own, count));
        let backing = store.and_then(|store| {
            let adopted = pages.map(|pages| store.adopt(pages)).transpose()?;
            Ok(Backing::Host(store, adopted))
        });
        self.agree(backing.map_err(|cause| Error::cannot_map(self.size, count, cause))).await
    }

    async fn on_gpu(&self) -> Result<Backing> {
        let (call, (own, count)) = (Call::of(self.waiter), self.place_on_node());
        let memory = call.spaces().gpu_memory().expect("the GPU heap is open");
        let (mut slab, share) =
            self.agree(call.in_driver(|| memory.slab(self.size, own, count))).await?;
        let given = exchange_shares(self.waiter, self.team, self.signature, Some(&share)).await?;
        let map = |(rank, share)| slab.map(self.team.index_on_node(rank), share);
        let mapped = call.in_driver(|| given.into_iter().try_for_each(map));
        self.agree(mapped).await.map(|()| Backing::Gpu(slab))
    }
}
