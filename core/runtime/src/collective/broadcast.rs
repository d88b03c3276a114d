//! Broadcast.
//!
//! A small one goes in an exchange. In a larger one the root's neighbours copy from its source, and
//! the other nodes' members from their leaders. The leaders get the data in one of two ways:
//!
//! - Down a tree, in which nobody waits for more than its parent. So a root can run ahead of the
//!   others, as far as the team's *credit* allows.
//! - In pieces. Each fetches one from the root and the rest from each other, so that no link
//!   carries the data more than once.

use std::mem::MaybeUninit;
use std::ops::Range;

use symheap_base::SmallResult;
use symheap_memory::Symmetric;
use symheap_proxy::{Action, Dest, Side, Source};

use super::exchange::{PAYLOAD_BYTES, Value, combine, through_leaders};
use super::group::Group;
use super::leaders;
use super::model::Algorithm;
use super::operation::Operation;
use super::participant::Participant;
use super::signature::Signature;
use super::transfer::{self, piece};
use crate::buffer::Input;
use crate::history::MOST_AHEAD;
use crate::wait::Waiter;

/// The most bytes that a team's broadcasts can leave in a member's receive queue.
const CREDIT: usize = 1 << 20;

/// What the members other than the root merge with its data.
#[inline]
fn zeros(len: usize) -> Source {
    static ZEROS: [u8; PAYLOAD_BYTES] = [0; PAYLOAD_BYTES];
    // SAFETY: the bytes are static, and never written.
    unsafe { Source::of(&ZEROS[..len]) }
}

/// Counts a broadcast that sends `len` bytes unasked against the team's credit. Once that is used
/// up, an exchange among all members restores it, which bounds every receive queue.
async fn use_credit(
    waiter: &Waiter<'_>,
    group: Group<'_>,
    signature: &Signature,
    len: usize,
) -> SmallResult<()> {
    let (history, amount) = (&waiter.transport.broadcasts, len.max(CREDIT / MOST_AHEAD));
    if group.team.use_credit(history, amount) > CREDIT {
        group.sync(waiter, signature).await?;
        group.team.use_credit(history, amount);
    }
    Ok(())
}

/// Only the root's `source` is read. The deprecated form leaves the root's own `dest` alone, which
/// `to_root` says.
pub async fn broadcast(
    waiter: &Waiter<'_>,
    group: Group<'_>,
    (dest, source): (usize, Input),
    root: i32,
    to_root: bool,
) -> SmallResult<()> {
    let (team, root_pe, len) = (group.team, group.team.member(root)?, source.len());
    let signature = Signature::of_broadcast(len, root as u32);
    if len == 0 {
        return group.sync_empty(waiter, &signature).await;
    }
    let dest = waiter.spaces().find(dest, len)?;
    let is_root = team.rank() == root as u32;
    let root_node = team.nodes[root as usize] as usize;
    if group.has_slot_for(len) {
        let source = is_root.then(|| source.check(waiter.transport, "source")).transpose()?;
        if team.nodes() > 1 {
            use_credit(waiter, group, &signature, len).await?;
        }
        let mut unwanted = MaybeUninit::<[u8; PAYLOAD_BYTES]>::uninit();
        let dest = match is_root && !to_root {
            // SAFETY: the room is filled before it is read, and outlives the exchange.
            true => unsafe { Dest::new(unwanted.as_mut_ptr().cast(), PAYLOAD_BYTES, Side::Host) },
            false => dest.local().dest(),
        };
        let (dest, source) = (dest.slice(0, len), source.unwrap_or(zeros(len)));
        let root = (team.nodes() > 1).then_some(root_node);
        let value = Value { dest, source, operation: &Operation::MERGE, root };
        return combine(waiter, team, &signature, &value).await;
    }

    let source = waiter.spaces().find_source(source.address(), len)?;
    let signature = signature.with_source(source);
    let signature = &if team.nodes() > 1 { signature.with_dest(dest) } else { signature };
    let is_near_root = team.node == root_node;
    let copies_source =
        is_near_root && !(is_root && (!to_root || dest.address() == source.address()));
    let fetch = async |pe: u32, from: Symmetric<'_>, part: Range<usize>| {
        let get = Action::Get(dest.local().dest().slice(part.start, part.len()));
        transfer::start(waiter, pe, from.slice(part.start, part.len()), get).await;
    };
    if let Some(model) = group.model(waiter)
        && model.broadcast(len).0 == Algorithm::Tree
    {
        group.require_arrays_first(waiter, signature, &[source, dest]).await?;
        use_credit(waiter, group, signature, len.min(model.eager_limit())).await?;
        let data = source.mapped(root_pe).filter(|_| is_near_root).unwrap_or(dest.local()).source();
        through_leaders(Participant::begin(waiter, team, signature), async |channel| {
            leaders::broadcast_array(channel, root_node, dest, data).await
        })
        .await?;
        if !is_near_root {
            return group.copy_from_leaders(waiter, signature, dest).await;
        }
        if copies_source {
            fetch(root_pe, source, 0..len).await;
        }
        return group.sync_nodes(waiter, signature).await;
    }

    let far_leaders = || {
        let far = team.leaders.iter().enumerate().filter(|(node, _)| *node != root_node);
        far.map(|(_, rank)| team.pe(*rank))
    };
    let (me, far_nodes) = (waiter.transport.me(), team.nodes() - 1);
    let own_piece = far_leaders().position(|pe| pe == me);
    // On one node each member writes only its own `dest`.
    let shared = if far_nodes > 0 { &[source, dest][..] } else { &[source] };
    group.sync(waiter, signature).await?;
    group.require_arrays(shared)?;
    if let Some(index) = own_piece {
        fetch(root_pe, source, piece(len, far_nodes, index)).await;
    } else if copies_source {
        fetch(root_pe, source, 0..len).await;
    }
    group.drain_and_sync(waiter, signature).await?;
    if far_nodes > 1 {
        for (index, pe) in
            far_leaders().enumerate().filter(|(_, pe)| own_piece.is_some() && *pe != me)
        {
            fetch(pe, dest, piece(len, far_nodes, index)).await;
        }
        group.drain_and_sync(waiter, signature).await?;
    }
    if far_nodes > 0 && team.has_neighbours() {
        if !is_near_root && own_piece.is_none() {
            fetch(team.pe(team.near[0]), dest, 0..len).await;
        }
        group.sync(waiter, signature).await?;
    }
    Ok(())
}
