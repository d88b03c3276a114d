//! A space that the program has created: its blocks, and its end.

use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;
use symheap_proxy::LaneId;

use super::mapping::Mapping;
use super::{Allocator, Space, SpaceView};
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
    Host(Mapping),
    Gpu(Box<dyn Slab>),
}

pub(super) struct Ledger {
    pub allocator: Allocator,
    /// What is left of the bytes that the space was created with.
    pub room: usize,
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
            call.meet(&created.team, signature).await
        })
    }

    /// Allocates `size` bytes, not 0, and ends with a barrier of the space's team. The alignment is
    /// a power of two. Every member gets the same answer, `Error::SpaceFull` included.
    pub fn allocate_in(
        &self,
        (routine, site): (Routine, Site),
        created: &Created,
        size: usize,
        alignment: usize,
        zeroed: bool,
    ) -> Result<NonNull<u8>> {
        let Ledger { allocator, room } = &mut *created.ledger.lock();
        let fits = size <= *room && alignment <= super::PAGE;
        let block = fits.then(|| allocator.allocate(size, alignment)).flatten();
        let block = block.and_then(|offset| NonNull::new((created.space.base + offset) as *mut u8));
        if let Some(block) = block {
            *room -= size;
            self.blocks.lock().insert(block.addr().get(), Block { size, site });
            if zeroed {
                // SAFETY: only the Rust API asks, whose spaces are on the host; and the block is new.
                unsafe { block.write_bytes(0, size) };
            }
        }
        self.barrier_on(
            routine,
            created,
            Signature::of_heap(Kind::Allocate, size, alignment, created.space.side),
        )?;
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
        let Ledger { allocator, room } = &mut *created.ledger.lock();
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
        let reservation = match backing {
            Some(Backing::Host(mapping)) => mapping.emptied(),
            slab => self.in_driver(routine, || {
                drop(slab);
                None
            }),
        };
        self.spaces().table.bury(space.clone(), reservation);
        Ok(())
    }
}
