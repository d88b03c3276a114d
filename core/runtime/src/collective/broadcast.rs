//! Broadcast.
//!
//! A small one goes through exchanges. In a large one the root's neighbours copy from its source.
//! The other nodes' leaders each fetch one piece from the root and the rest from each other, so
//! that no link carries the data more than once, and their own neighbours copy from them.

use std::ops::Range;

use symheap_base::SmallResult;
use symheap_memory::Symmetric;
use symheap_proxy::{Action, Source};

use super::exchange::{PAYLOAD_BYTES, Value, combine, combine_bytes};
use super::group::Group;
use super::operation::Operation;
use super::signature::Signature;
use super::transfer::{self, piece};
use crate::buffer::Input;
use crate::local;
use crate::wait::Waiter;

/// What the members other than the root merge with its data.
#[inline]
fn zeros(len: usize) -> Source {
    static ZEROS: [u8; PAYLOAD_BYTES] = [0; PAYLOAD_BYTES];
    // SAFETY: the bytes are static, and never written.
    unsafe { Source::of(&ZEROS[..len]) }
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
    if let Some(parts) = group.in_slots(len) {
        let source = is_root.then(|| source.check(waiter.transport, "source")).transpose()?;
        for (start, len) in parts {
            let mine = source.map_or(zeros(len), |source| source.slice(start, len));
            if is_root && !to_root {
                let bytes = &mut [0; PAYLOAD_BYTES][..len];
                local::read(waiter, mine, bytes).await;
                combine_bytes(waiter, team, &signature, bytes, &Operation::MERGE).await?;
            } else {
                let dest = dest.local().dest().slice(start, len);
                combine(
                    waiter,
                    team,
                    &signature,
                    &Value { dest, source: mine, operation: &Operation::MERGE },
                )
                .await?;
            }
        }
        return Ok(());
    }

    let source = waiter.spaces().find_source(source.address(), len)?;
    let signature = signature.with_source(source);
    let signature = &if team.nodes() > 1 { signature.with_dest(dest) } else { signature };
    let fetch = async |pe: u32, from: Symmetric<'_>, part: Range<usize>| {
        let get = Action::Get(dest.local().dest().slice(part.start, part.len()));
        transfer::start(waiter, pe, from.slice(part.start, part.len()), get).await;
    };
    let node_of = |pe| waiter.transport.layout().leader(pe);
    let far_leaders = || {
        team.leaders.iter().map(|rank| team.pe(*rank)).filter(|pe| node_of(*pe) != node_of(root_pe))
    };
    let (me, far_nodes) = (waiter.transport.me(), team.nodes() - 1);
    let is_near_root = node_of(me) == node_of(root_pe);
    let own_piece = far_leaders().position(|pe| pe == me);

    group.sync(waiter, signature).await?;
    group.require_array(source)?;
    // On one node each member writes only its own `dest`.
    if far_nodes > 0 {
        group.require_array(dest)?;
    }
    if let Some(index) = own_piece {
        fetch(root_pe, source, piece(len, far_nodes, index)).await;
    } else if is_near_root && !(is_root && (!to_root || dest.address() == source.address())) {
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
    if far_nodes > 0 && team.nodes() < team.members.len() {
        if !is_near_root && own_piece.is_none() {
            fetch(team.pe(team.near[0]), dest, 0..len).await;
        }
        group.sync(waiter, signature).await?;
    }
    Ok(())
}
