//! *Areas*: the memory in the system space through which a team's members exchange values.
//!
//! Each PE has `MAX_TEAMS` areas, and gives one to each team that it is in. An area is a row of
//! slots, which `collective::exchange` uses, and then the *posted word*, where its owner leaves its
//! part of an all-gather that is too large for a slot. The other members fetch it with gets.

use symheap_memory::PAGE;
use symheap_memory::system::{AREAS_OFFSET, KERNEL_AREAS};
use symheap_proxy::MAX_PES;

/// The most teams that a PE is in at once, the predefined ones included.
pub const MAX_TEAMS: usize = KERNEL_AREAS;
/// The size of the whole system space.
pub const SYSTEM_BYTES: usize = areas_end(MAX_TEAMS as u16 - 1).next_multiple_of(PAGE);

pub const SLOT_BYTES: usize = 512;
/// An area is padded to two cache lines, since processors fetch them in pairs.
const ALIGNMENT: usize = 128;
/// The posted word's offset in an area. Before it are two slots for each `Purpose` of
/// `collective::exchange`: three fixed ones, and one for each round of recursive doubling.
pub const POSTED_WORD: usize = (3 + MAX_PES.ilog2() as usize) * 2 * SLOT_BYTES;
const AREA_BYTES: usize = POSTED_WORD + ALIGNMENT;

pub const WORLD_AREA: u16 = 0;
pub const SHARED_AREA: u16 = 1;
/// For the two teams that are predefined on request: see `Teams::predefine_node_teams`.
pub const NODE_TEAM_AREAS: [u16; 2] = [2, 3];

/// Where an area starts in its owner's system space.
#[inline]
pub const fn area_offset(area: u16) -> usize {
    AREAS_OFFSET + area as usize * AREA_BYTES
}

/// How much of the system space the areas up to `last` need.
pub const fn areas_end(last: u16) -> usize {
    area_offset(last) + AREA_BYTES
}
