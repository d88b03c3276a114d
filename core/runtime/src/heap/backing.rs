//! Puts host memory behind a new block, on every member of a team or on none.

use std::ops::Range;

use symheap_base::Result;
use symheap_memory::{Pinning, Store};
use symheap_proxy::LaneId;

use super::share::pass_files;
use crate::call::Call;
use crate::collective::{Operation, Signature, agree, combine_bytes, sync_team};
use crate::ordering::complete;
use crate::team::Team;

pub fn pinning<'a>(call: Call<'a>) -> Pinning<'a> {
    call.spaces().pinning(call.engine())
}

/// One member's part in a collective allocation.
#[derive(Clone, Copy)]
pub struct Allocation<'a> {
    pub call: Call<'a>,
    pub team: &'a Team,
    pub signature: Signature,
    pub store: &'a Store,
}

impl Allocation<'_> {
    /// Backs a block, and ends with a barrier. `publish` runs once the block is mapped here, and
    /// before that barrier. After `Error::Refused`, which comes on every member, the caller frees
    /// the block and has the store abandon it.
    pub fn back(
        self,
        block: &Range<usize>,
        zeroed: bool,
        publish: impl Fn() -> Result<()>,
    ) -> Result<()> {
        self.store.take(pinning(self.call), block, zeroed);
        if let Some(len) = self.store.files_needed(block.end) {
            self.open_files(len)?;
        }
        // The outer error ends the call at once, and the inner is one that all members must hear
        // of.
        let attempt = || match self.call.spaces().map_block(self.store, block) {
            Ok(()) => publish().map(Ok),
            refusal => Ok(refusal),
        };
        if self.any_failed(attempt()?.is_err())? { self.try_again(&attempt) } else { Ok(()) }
    }

    /// Opens the files for the first `len` bytes of each copy.
    #[cold]
    #[inline(never)]
    fn open_files(self, len: usize) -> Result<()> {
        let (missing, made) = self.store.create_files(len);
        let files = self.call.block_on(async |waiter| {
            pass_files(waiter, self.team, self.signature, missing.len(), made).await
        })?;
        self.store.add_files(len, missing.into_iter().zip(files));
        Ok(())
    }

    /// A barrier that returns whether any member has failed.
    fn any_failed(self, has_failed: bool) -> Result<bool> {
        let mut any = [u8::from(has_failed)];
        self.call.block_on(async |waiter| {
            if waiter.engine().needs_progress() {
                complete(waiter, LaneId::DEFAULT, None).await;
            }
            combine_bytes(waiter, self.team, &self.signature, &mut any, &Operation::MERGE).await
        })?;
        Ok(any != [0])
    }

    /// The first attempt may have failed for want of memory that this PE had kept after a free, or
    /// that a slower neighbour was still releasing.
    #[cold]
    #[inline(never)]
    fn try_again(self, attempt: &dyn Fn() -> Result<Result<()>>) -> Result<()> {
        let Self { call, team, signature, store } = self;
        store.expire(pinning(call), 0);
        call.block_on(async |waiter| sync_team(waiter, team, &signature).await)?;
        let mine = attempt()?;
        call.block_on(async |waiter| {
            agree(waiter, team, signature, mine.as_ref().map(|()| 0)).await
        })
        .map(drop)
    }
}
