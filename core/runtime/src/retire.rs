//! Completes this PE's operations and cancels its triggers before their memory is freed: one block,
//! a created space, or everything at finalize. Each function is collective, since another member's
//! last operation may fire a trigger here.

use symheap_base::Result;
use symheap_proxy::Side;
use symheap_proxy::descriptor::SpaceId;
use symheap_proxy::trigger::Trigger;

use crate::blocks::Blocks;
use crate::call::Call;
use crate::collective::{self, Kind, Operation, Reduction, Signature};
use crate::ordering::{complete_all, issue_due_triggers};
use crate::team::Team;
use crate::trigger::{cancel_on_block, cancel_with_warning};
use crate::wait::Waiter;

/// Completes or cancels all that this PE has begun on a block, on any context. A C program must do
/// that itself before a free, but safe Rust cannot rely on its users. It is collective over the
/// team that has the block, whose next barrier finds the block unused.
pub fn block(call: Call, blocks: &Blocks, team: &Team, address: usize, size: usize) -> Result<()> {
    let block = call.spaces().find(address, size)?;
    // The free that follows has a signature of its own, with the block's side.
    let signature = Signature::of_heap(Kind::Free, block.place().offset as usize, 1, Side::Host);
    call.block_on(async |waiter| {
        complete_all(waiter).await;
        collective::sync_team(waiter, team, &signature).await?;
        // The others' last operations may have brought counters to their thresholds.
        issue_due_triggers(waiter).await;
        cancel_on_block(call, blocks, address, size);
        complete_all(waiter).await;
        Ok(())
    })
}

/// The collective part of the last finalize.
pub fn everything(call: Call, blocks: &Blocks, world: &Team) -> Result<()> {
    let signature = Signature::new(Kind::Finalize, 0);
    call.block_on(async |waiter| quiesce(waiter, blocks, world, signature, None).await)?;
    // Every PE completed its sends before that exchange.
    collective::check_earlier_calls(call.transport, true)
}

/// Synchronizes the team with everything complete, however long a chain of triggers that takes.
/// Then cancels the triggers that are left, on one space or on all.
pub(crate) async fn quiesce(
    waiter: &Waiter<'_>,
    blocks: &Blocks,
    team: &Team,
    signature: Signature,
    space: Option<SpaceId>,
) -> Result<()> {
    let triggers = waiter.engine().triggers();
    // Triggers that leave the space alone may go on firing for ever, so they are not counted.
    let touches = |trigger: &Trigger| space.is_none_or(|space| trigger.spaces.contains(&space));
    let sum = Operation::of::<u64>(Reduction::Sum).expect("words have a sum");
    let mut armed_earlier = None;
    loop {
        let before = triggers.count(touches);
        complete_all(waiter).await;
        let mut armed = [before, triggers.count(touches)];
        let value = bytemuck::bytes_of_mut(&mut armed);
        collective::combine_bytes(waiter, team, &signature, value, &sum).await?;
        // `armed` now has the team's totals before and after this round's completion. If none has
        // fired since the previous round began, none is about to.
        if armed[0] == 0 || armed_earlier.replace(armed[0]) == Some(armed[1]) {
            break;
        }
    }
    cancel_with_warning(Call::of(waiter), blocks, touches);
    complete_all(waiter).await;
    Ok(())
}
