//! Broadcast.
//!
//! A small one rides in the slots. In a large one the root's neighbours copy from its source.
//! The other nodes' leaders each fetch one piece from the root and the rest from each other, so
//! that no link carries the data more than once, and their own neighbours copy from them.

use std::mem::MaybeUninit;

use symheap_proxy::Action;

use super::exchange::Payload;
use super::{Group, Signature, piece};
use crate::context::SYSTEM_LANE;
use crate::error::SmallResult;
use crate::rma::non_null;
use crate::space::Symmetric;
use crate::wait::Call;

impl Call<'_> {
    /// The deprecated form leaves the root's own `dest` alone, which `to_root` says.
    ///
    /// # Safety
    /// On the root, `source` is valid for `len` bytes.
    pub async unsafe fn broadcast(
        &self,
        group: Group<'_>,
        (dest, source, len): (usize, *const u8, usize),
        root: i32,
        to_root: bool,
    ) -> SmallResult<()> {
        let (team, root_pe) = (group.team, group.team.member(root)?);
        let signature = Signature::of_broadcast(len, root as u32);
        if len == 0 {
            return self.meet_empty(group, signature).await;
        }
        let dest = self.pe.spaces().find(dest, len)?;
        let is_root = team.rank() == root as u32;
        if let Some(parts) = group.in_slots(len) {
            if is_root {
                non_null(source, "source")?;
            }
            for (at, len) in parts {
                let mine = if is_root { source.wrapping_add(at) } else { Payload::ZEROS.as_ptr() };
                let mut unwanted = MaybeUninit::<Payload>::uninit();
                let is_wanted = !is_root || to_root;
                let into =
                    if is_wanted { dest.plus(at).local() } else { unwanted.as_mut_ptr().cast() };
                // SAFETY: the caller vouches for `source`, and the others have room for `len` bytes.
                unsafe { self.merge(team, &signature, mine, into, len) }.await?;
            }
            return Ok(());
        }

        let source = self.pe.spaces().find_source(source as usize, len)?;
        let mut signature = signature.with_source(source);
        if team.nodes() > 1 {
            signature = signature.with_dest(dest);
        }
        let fetch = async |pe: u32, from: Symmetric<'_>, range: std::ops::Range<usize>| {
            let get = Action::Get { dest: dest.plus(range.start).local() };
            // SAFETY: both are checked for `len` bytes, and each phase ends by settling.
            unsafe { self.start(SYSTEM_LANE, pe, from.plus(range.start), range.len(), get) }.await;
        };
        let node_of = |pe| self.pe.layout.leader(pe);
        let far_leaders = || {
            team.leaders
                .iter()
                .map(|rank| group.pe(*rank))
                .filter(|pe| node_of(*pe) != node_of(root_pe))
        };
        let (me, far_nodes) = (self.pe.me(), team.leaders.len() - 1);
        let is_near_root = node_of(me) == node_of(root_pe);
        let seat = far_leaders().position(|pe| pe == me);

        self.meet_group(group, signature).await?;
        if let Some(seat) = seat {
            fetch(root_pe, source, piece(len, far_nodes, seat)).await;
        } else if is_near_root && !(is_root && (!to_root || dest.local() == source.local())) {
            fetch(root_pe, source, 0..len).await;
        }
        self.settle(group, signature).await?;
        if far_nodes > 1 {
            for (other, pe) in
                far_leaders().enumerate().filter(|(_, pe)| seat.is_some() && *pe != me)
            {
                fetch(pe, dest, piece(len, far_nodes, other)).await;
            }
            self.settle(group, signature).await?;
        }
        if far_nodes > 0 && team.leaders.len() < team.members.len() {
            if !is_near_root && seat.is_none() {
                fetch(group.pe(team.near[0]), dest, 0..len).await;
            }
            self.meet_group(group, signature).await?;
        }
        Ok(())
    }
}
