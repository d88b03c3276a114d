//! *Areas*: the memory in the system space through which a team's members exchange values.
//!
//! Each PE has `MAX_TEAMS` areas, and gives one to each team that it is in. An area is a row of
//! slots, which `collective::exchange` uses within a node. Its number is also the channel on which
//! far members send to its owner.

use symheap_memory::PAGE;
use symheap_memory::system::{AREAS_OFFSET, KERNEL_AREAS};

/// The most teams that a PE is in at once, the predefined ones included.
pub const MAX_TEAMS: usize = KERNEL_AREAS;
/// The size of the whole system space.
pub const SYSTEM_BYTES: usize = areas_end(MAX_TEAMS as u16 - 1).next_multiple_of(PAGE);

pub const SLOT_BYTES: usize = 512;
/// Two pairs of slots.
const AREA_BYTES: usize = 4 * SLOT_BYTES;

pub const WORLD_AREA: u16 = 0;
pub const SHARED_AREA: u16 = 1;
/// For the two teams that are predefined on request: see `Teams::predefine_node_teams`.
pub const NODE_TEAM_AREAS: [u16; 2] = [2, 3];

/// The channel of `messaging`, which no area has.
pub const MESSAGING_CHANNEL: u16 = u16::MAX;

/// Where an area starts in its owner's system space.
#[inline]
pub const fn area_offset(area: u16) -> usize {
    AREAS_OFFSET + area as usize * AREA_BYTES
}

/// How much of the system space the areas up to `last` need.
pub const fn areas_end(last: u16) -> usize {
    area_offset(last) + AREA_BYTES
}
