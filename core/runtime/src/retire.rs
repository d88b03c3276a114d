//! Bringing a block to rest before it is freed. In C that is the program's duty, and safe Rust
//! cannot leave it there.

use symheap_proxy::Side;

use crate::collective::{Kind, Signature};
use crate::error::Result;
use crate::pe::Pe;
use crate::routine::Routine;
use crate::team::Team;

impl Pe {
    /// Completes or cancels all that this PE has begun on a block of the host, on any context.
    /// Collective over the team that has the block, whose next barrier finds it unused.
    pub fn retire(&self, routine: Routine, team: &Team, block: usize, size: usize) -> Result<()> {
        let offset = self.spaces().find(block, size)?.place().offset;
        let signature = Signature::of_heap(Kind::Free, offset as usize, 1, Side::Host);
        self.block_on(routine, async |call| {
            call.quiet_all().await;
            call.meet(team, signature).await?;
            // The others' last operations may have brought counters to their thresholds.
            call.settle_triggers().await;
            self.cancel_triggers_on(routine, block, size);
            call.quiet_all().await;
            Ok(())
        })
    }
}
