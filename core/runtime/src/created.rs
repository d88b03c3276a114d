//! A space that the program has created: its blocks, and its end.

use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;
use symheap_proxy::LaneId;

use super::{Allocator, Collective, Space, SpaceView, Store};
use crate::collective::{Kind, Signature};
use crate::error::{Error, Result};
use crate::gpu::Slab;
use crate::heap::Block;
use crate::kernels::Change;
use crate::pe::Pe;
use crate::routine::Routine;
use crate::team::Team;
use crate::watch::Site;

pub(super) enum Backing {
    Host(Arc<Store>),
    Gpu(Box<dyn Slab>),
}

pub(super) struct Ledger {
    pub allocator: Allocator,
    /// What is left of the bytes that the space was created with.
    pub room: usize,
    /// `None` on a GPU.
    pub store: Option<Arc<Store>>,
}

pub struct Created {
    pub(super) space: Arc<Space>,
    pub team: Team,
    pub(super) bytes: usize,
    /// Held through a call's meeting, which makes threads take turns at the team.
    pub(super) ledger: Mutex<Ledger>,
    /// `None` once destroyed.
    pub(super) backing: Mutex<Option<Backing>>,
}

impl Created {
    pub fn view(&self) -> SpaceView<'_> {
        self.space.view()
    }

    /// Whether this PE is the first of the space's team.
    pub fn is_first(&self) -> bool {
        self.team.rank() == 0
    }

    /// Whether a GPU's atomics on a neighbour's copy are atomic against its owner's.
    pub fn has_neighbour_atomics(&self) -> bool {
        !matches!(&*self.backing.lock(), Some(Backing::Gpu(slab)) if !slab.has_neighbour_atomics())
    }
}

impl Pe {
    fn barrier_on(&self, routine: Routine, created: &Created, signature: Signature) -> Result<()> {
        self.block_on(routine, async |call| {
            call.quiet(LaneId::DEFAULT, None).await;
            Ok(call.meet(&created.team, signature).await?)
        })
    }

    /// Allocates `size` bytes, not 0, and ends with a barrier of the space's team. The alignment is
    /// a power of two. Every member gets the same answer, `Error::SpaceFull` and `Error::Refused`
    /// included. Only a block on the host can be `zeroed`.
    pub fn allocate_in(
        &self,
        (routine, site): (Routine, Site),
        created: &Created,
        size: usize,
        alignment: usize,
        zeroed: bool,
    ) -> Result<NonNull<u8>> {
        let Ledger { allocator, room, store } = &mut *created.ledger.lock();
        let fits = size <= *room && alignment <= super::PAGE;
        let offset = fits.then(|| allocator.allocate(size, alignment)).flatten();
        let signature = Signature::of_heap(Kind::Allocate, size, alignment, created.space.side);
        if let Some((offset, store)) = offset.zip(store.as_ref()) {
            let call = Collective { pe: self, routine, team: &created.team, signature };
            let block = offset..offset + size;
            store.back(call, &block, zeroed, || Ok(())).inspect_err(|_| {
                allocator.free(offset);
                store.abandon(self, allocator, &block);
            })?;
        } else {
            self.barrier_on(routine, created, signature)?;
        }
        let block =
            offset.and_then(|offset| NonNull::new((created.space.base + offset) as *mut u8));
        if let Some(block) = block {
            *room -= size;
            self.blocks.lock().insert(block.addr().get(), Block { size, site });
        }
        block.ok_or(Error::SpaceFull { asked: size, free: *room, capacity: created.bytes })
    }

    /// Frees a block, after a barrier of the space's team.
    ///
    /// # Safety
    /// As for `free`.
    pub unsafe fn free_in(
        &self,
        routine: Routine,
        created: &Created,
        address: usize,
    ) -> Result<()> {
        let Ledger { allocator, room, store } = &mut *created.ledger.lock();
        let offset = address.wrapping_sub(created.space.base);
        let size = allocator.size_of(offset).ok_or(Error::NotInSpace { address })?;
        self.barrier_on(
            routine,
            created,
            Signature::of_heap(Kind::Free, offset, 1, created.space.side),
        )?;
        self.cancel_triggers_on(routine, address, size);
        *room += allocator.free(offset).unwrap_or(0);
        self.blocks.lock().remove(&address);
        if let Some(store) = store {
            store.free(self, allocator, &(offset..offset + size));
        }
        Ok(())
    }

    /// Collective over the space's team.
    ///
    /// # Safety
    /// Neither the space nor its memory is used again.
    pub unsafe fn destroy_space(&self, routine: Routine, created: &Arc<Created>) -> Result<()> {
        let (_turn, space) = (created.ledger.lock(), &created.space);
        let signature = Signature::new(Kind::DestroySpace, 0);
        self.block_on(routine, async |call| {
            // The space may be the local side of a transfer to any PE, on any context.
            call.come_to_rest(&created.team, signature, Some(space.id)).await?;
            // The GPU may still be reading the counter of a trigger that has been cancelled.
            call.finish_on_gpu(self.engine.gpu().started()).await;
            call.meet(&created.team, signature).await
        })?;
        self.release_area(&created.team);
        self.announce(Change::Space(created.clone(), false))?;
        self.spaces().table.remove(space);
        self.engine.forget(space.id);
        let range = space.base..space.base + space.stride;
        self.blocks.lock().retain(|address, _| !range.contains(address));
        let backing = created.backing.lock().take();
        let window = match backing {
            Some(Backing::Host(store)) => {
                self.spaces().created.lock().retain(|live| !Arc::ptr_eq(live, &store));
                // SAFETY: every member has come to rest, and the engine has forgotten the space.
                unsafe { store.destroy() }
            }
            slab => self.in_driver(routine, || {
                drop(slab);
                None
            }),
        };
        self.spaces().table.bury(space.clone(), window);
        Ok(())
    }
}
