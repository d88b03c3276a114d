//! A PE's teams: the predefined ones, and making and destroying the rest.
//!
//! Each member of a new team picks one of its own spare areas, and tells the others. So teams that
//! different threads make at once need no agreement.

use std::sync::Arc;

use parking_lot::Mutex;
use symheap_base::{Error, Layout, Result};

use crate::area::{MAX_TEAMS, NODE_TEAM_AREAS, SHARED_AREA, WORLD_AREA, areas_end};
use crate::call::Call;
use crate::collective::{Kind, Signature, gather_words, sync_team};
use crate::team::{Member, Team};
use crate::transport::Transport;
use crate::triplet::Triplet;

/// What a PE with no area to spare tells the others.
const NO_AREA: u64 = u64::MAX;

struct Areas {
    /// The areas that no team uses, each with the last exchange that was stamped in it. Splits take
    /// them from the end, so `NODE_TEAM_AREAS` go last.
    spare: Vec<(u16, u64)>,
    has_node_teams: bool,
}

pub struct Teams {
    world: Arc<Team>,
    shared: Arc<Team>,
    areas: Mutex<Areas>,
}

/// A team whose members all use the same area, which has never been used.
fn predefined(layout: &Layout, me: u32, pes: impl IntoIterator<Item = u32>, area: u16) -> Team {
    Team::new(layout, me, pes.into_iter().map(|pe| Member { pe, area }).collect(), 0)
}

impl Teams {
    pub(crate) fn new(layout: &Layout, me: u32) -> Self {
        let mut world = predefined(layout, me, 0..layout.npes(), WORLD_AREA);
        world.is_world = true;
        let rest = (NODE_TEAM_AREAS[1] + 1..MAX_TEAMS as u16).rev();
        let spare = NODE_TEAM_AREAS.into_iter().chain(rest).map(|area| (area, 0)).collect();
        Self {
            world: world.into(),
            shared: predefined(layout, me, layout.node(me), SHARED_AREA).into(),
            areas: Mutex::new(Areas { spare, has_node_teams: false }),
        }
    }

    #[inline(always)]
    pub fn world(&self) -> &Arc<Team> {
        &self.world
    }

    /// The PEs of this node.
    #[inline]
    pub fn shared(&self) -> &Arc<Team> {
        &self.shared
    }

    /// Makes two more predefined teams, unless an earlier call has: the PEs of this node, and those
    /// that have this PE's place in their nodes. Every PE makes the same, so nothing is exchanged.
    pub fn predefine_node_teams(&self, transport: &Transport) -> Result<Vec<Team>> {
        let (areas, layout, me) = (&mut *self.areas.lock(), transport.layout(), transport.me());
        if areas.has_node_teams {
            return Ok(Vec::new());
        }
        if !areas.spare.starts_with(&NODE_TEAM_AREAS.map(|area| (area, 0))) {
            return Err(Error::TooManyTeams { pe: me, limit: MAX_TEAMS });
        }
        areas.spare.drain(..NODE_TEAM_AREAS.len());
        areas.has_node_teams = true;
        let members = [layout.node(me).collect(), layout.counterparts(me)].into_iter();
        Ok(members
            .zip(NODE_TEAM_AREAS)
            .map(|(pes, area)| predefined(layout, me, pes, area))
            .collect())
    }

    /// Whether `predefine_node_teams` made the team.
    pub fn is_node_team(&self, team: &Team) -> bool {
        self.areas.lock().has_node_teams && NODE_TEAM_AREAS.contains(&(team.area() as u16))
    }

    /// Collective over the parent, whose members may each name a different new team.
    fn split(
        &self,
        call: Call,
        parent: &Team,
        signature: Signature,
        triplet: Triplet,
        num_contexts: i32,
    ) -> Result<Option<Team>> {
        let joins = triplet.ranks().any(|rank| rank == parent.rank() as usize);
        let area = joins.then(|| self.areas.lock().spare.pop()).flatten();
        call.spaces().map_system(area.map_or(0, |(area, _)| areas_end(area)))?;
        // An offer is an area in the low 16 bits, and the last exchange that was stamped there.
        let no_offer = if joins { NO_AREA } else { 0 };
        let offer = area.map_or(no_offer, |(area, exchange)| exchange << 16 | u64::from(area));
        let offers = call
            .block_on(async |waiter| gather_words(waiter, parent.into(), signature, offer).await)?;
        if let Some(rank) = offers.iter().position(|offer| *offer == NO_AREA) {
            self.areas.lock().spare.extend(area);
            return Err(Error::TooManyTeams { pe: parent.members[rank].pe, limit: MAX_TEAMS });
        }
        let last = offers.iter().map(|offer| *offer as u16).max();
        call.spaces().map_system(last.map_or(0, areas_end))?;
        Ok(joins.then(|| {
            let members = triplet
                .ranks()
                .map(|rank| Member { pe: parent.members[rank].pe, area: offers[rank] as u16 });
            let exchanges = triplet.ranks().map(|rank| offers[rank] >> 16).max().unwrap_or(0);
            let (layout, me) = (call.transport.layout(), call.transport.me());
            let mut team = Team::new(layout, me, members.collect(), exchanges);
            team.num_contexts = num_contexts;
            team
        }))
    }

    /// The new team, on its members. `Error::Split` and `Error::TooManyTeams` come on every PE.
    pub fn split_strided(
        &self,
        call: Call,
        parent: &Team,
        triplet: Triplet,
        num_contexts: i32,
    ) -> Result<Option<Team>> {
        if !triplet.fits(parent.size()) {
            let Triplet { start, stride, size } = triplet;
            let arguments = format!("start {start}, stride {stride} and size {size}");
            return Err(refuse_split(call, parent, arguments));
        }
        self.split(call, parent, Signature::of_split(triplet), triplet, num_contexts)
    }

    /// This PE's row and column, when the parent is laid out in rows of `width`.
    pub fn split_2d(
        &self,
        call: Call,
        parent: &Team,
        width: i32,
        num_contexts: [i32; 2],
    ) -> Result<[Team; 2]> {
        if width < 1 {
            return Err(refuse_split(call, parent, format!("rows of {width}")));
        }
        let (row, column) =
            Triplet::row_and_column(parent.rank() as i32, parent.size() as i32, width);
        let signature = Signature::of_split_in_rows(width);
        let split = |triplet, num_contexts| -> Result<Team> {
            let team = self.split(call, parent, signature, triplet, num_contexts)?;
            Ok(team.expect("a PE is in its own row and column"))
        };
        let row = split(row, num_contexts[0])?;
        let column = split(column, num_contexts[1]).inspect_err(|_| self.release_area(&row))?;
        Ok([row, column])
    }

    pub(crate) fn release_area(&self, team: &Team) {
        self.areas.lock().spare.push((team.area() as u16, team.exchanges()));
    }

    /// Collective over a team that a split made, which must not be used again.
    pub fn destroy(&self, call: Call, team: &Team) -> Result<()> {
        let signature = Signature::new(Kind::Destroy, 0);
        call.block_on(async |waiter| sync_team(waiter, team, &signature).await)?;
        self.release_area(team);
        Ok(())
    }
}

/// The error for a split with bad arguments. This PE still synchronizes, or a member whose
/// arguments are good would pair its split with this PE's next collective.
fn refuse_split(call: Call, parent: &Team, arguments: String) -> Error {
    let signature = Signature::of_refused_split();
    let synced = call.block_on(async |waiter| sync_team(waiter, parent, &signature).await);
    synced.err().map_or(Error::Split { arguments, size: parent.size() }, Error::from)
}
