//! Teams: who is in one, and where each member keeps its slots for collectives.

use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use symheap_proxy::gpu::Mailbox;

use crate::collective::AREA_BYTES;
use crate::error::{Error, Result};
use crate::layout::Layout;
use crate::pe::Pe;
use crate::watch::Exchange;

/// The most teams that a PE is in at once, the two predefined ones included.
pub const MAX_TEAMS: usize = 2048;
/// A team has a second area for kernels' collectives. Those come first in the system space, and
/// in the GPU heap.
pub const KERNEL_AREA_BYTES: usize = 4096;
pub const KERNEL_BYTES: usize = MAX_TEAMS * KERNEL_AREA_BYTES;
/// Then come the PE's mailbox, for atomics on its neighbours' GPUs, and its word of `space::pins`.
pub const MAILBOX_OFFSET: usize = KERNEL_BYTES;
pub const PINS_OFFSET: usize = MAILBOX_OFFSET + size_of::<Mailbox>();
/// The host's areas come last, so that only those in use need be mapped.
const AREAS_OFFSET: usize = PINS_OFFSET + align_of::<Mailbox>();
/// The end of those that no split makes.
pub const FIRST_AREAS_END: usize = areas_end(VENDOR_AREAS[1]);
pub const SYSTEM_BYTES: usize =
    areas_end(MAX_TEAMS as u16 - 1).next_multiple_of(crate::space::PAGE);

pub const fn areas_end(last: u16) -> usize {
    AREAS_OFFSET + (last as usize + 1) * AREA_BYTES
}

const WORLD_AREA: u16 = 0;
const SHARED_AREA: u16 = 1;
/// NVSHMEM and Intel SHMEM predefine teams with these numbers: the node's PEs, and those that have
/// this PE's place in their nodes. Splits take these areas last.
const VENDOR_AREAS: [u16; 2] = [2, 3];

/// The areas of the system space that no team of this PE uses. Each PE chooses its own, so teams
/// made at once from different threads need no agreement.
pub(crate) struct Areas {
    /// Each with the last step that was stamped in it.
    pub spare: Vec<(u16, u64)>,
    has_vendors: bool,
}

impl Areas {
    pub fn new() -> Self {
        let areas = VENDOR_AREAS.into_iter().chain((VENDOR_AREAS[1] + 1..MAX_TEAMS as u16).rev());
        Self { spare: areas.map(|area| (area, 0)).collect(), has_vendors: false }
    }
}

impl Pe {
    /// Makes the teams of `VENDOR_AREAS`, or none if they exist. Every PE makes the same, in areas
    /// that were never used, so nothing is exchanged.
    pub fn vendor_teams(&self) -> Result<Vec<Team>> {
        let areas = &mut *self.areas.lock();
        if areas.has_vendors {
            return Ok(Vec::new());
        }
        if !areas.spare.starts_with(&VENDOR_AREAS.map(|area| (area, 0))) {
            return Err(Error::TooManyTeams { pe: self.me(), limit: MAX_TEAMS });
        }
        areas.spare.drain(..VENDOR_AREAS.len());
        areas.has_vendors = true;
        let (layout, me) = (&self.layout, self.me());
        let teams =
            [layout.node(me).collect(), layout.counterparts(me)].into_iter().zip(VENDOR_AREAS);
        Ok(Vec::from_iter(teams.map(|(pes, area)| {
            Team::new(layout, me, pes.into_iter().map(|pe| Member { pe, area }).collect(), 0, 0)
        })))
    }

    pub fn is_vendors(&self, team: &Team) -> bool {
        self.areas.lock().has_vendors && VENDOR_AREAS.contains(&(team.area() as u16))
    }
}

/// The host's calls and kernels' give the same errors for a team or a context that is not live.
impl Error {
    /// `invalid` is the name of the handle 0.
    #[cold]
    pub fn no_such_handle(kind: &str, invalid: &str, handle: usize) -> Self {
        match handle {
            0 => Self::Argument(format!("the {kind} is {invalid}; test for that before the call")),
            _ => Self::not_live(kind, format_args!("{handle:#x}")),
        }
    }

    /// For the number by which NVSHMEM's and Intel SHMEM's calls name a team.
    #[cold]
    pub fn no_such_team(number: i32) -> Self {
        Self::not_live("team", number)
    }

    fn not_live(kind: &str, name: impl Display) -> Self {
        Self::Argument(format!(
            "{kind} {name} has been destroyed, or was never created; use a live {kind}"
        ))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Member {
    /// Its number in the world.
    pub pe: u32,
    pub area: u16,
}

impl Member {
    /// Where its area starts in its system space.
    #[inline]
    pub fn area_offset(self) -> usize {
        AREAS_OFFSET + usize::from(self.area) * AREA_BYTES
    }
}

pub struct Team {
    /// By rank.
    pub(crate) members: Box<[Member]>,
    pub(crate) rank: u32,
    /// The ranks on this node, in order. The first leads them.
    pub(crate) near: Box<[u32]>,
    /// The rank of each node's leader, in order.
    pub(crate) leaders: Box<[u32]>,
    /// Where this node's leader is among them.
    pub(crate) node: usize,
    /// The exchanges so far. Relaxed: one thread at a time runs a team's collectives.
    pub(crate) step: AtomicU64,
    /// Makes safe Rust's threads take turns at the team's collectives.
    pub turn: Mutex<()>,
    /// What the user asked for when making the team. It reserves nothing.
    pub num_contexts: i32,
}

impl Team {
    /// `me` is one of the members, and `step` is past every stamp left in their areas.
    pub(crate) fn new(
        layout: &Layout,
        me: u32,
        members: Box<[Member]>,
        step: u64,
        num_contexts: i32,
    ) -> Self {
        let ranks = || members.iter().map(|member| member.pe).zip(0..);
        let near: Box<[u32]> = ranks()
            .filter(|(pe, _)| layout.leader(*pe) == layout.leader(me))
            .map(|(_, rank)| rank)
            .collect();
        let mut seen = std::collections::HashSet::new();
        let leaders: Box<[u32]> = ranks()
            .filter(|(pe, _)| seen.insert(layout.leader(*pe)))
            .map(|(_, rank)| rank)
            .collect();
        let rank = ranks().find(|(pe, _)| *pe == me).expect("a team without this PE").1;
        let node = leaders.partition_point(|leader| *leader < near[0]);
        Self {
            members,
            rank,
            near,
            leaders,
            node,
            step: AtomicU64::new(step),
            turn: Mutex::new(()),
            num_contexts,
        }
    }

    /// The world team and the shared team.
    pub(crate) fn predefined(layout: &Layout, me: u32) -> (Arc<Self>, Arc<Self>) {
        let world = (0..layout.npes()).map(|pe| Member { pe, area: WORLD_AREA });
        let shared = layout.node(me).map(|pe| Member { pe, area: SHARED_AREA });
        let team = |members| Arc::new(Self::new(layout, me, members, 0, 0));
        (team(world.collect()), team(shared.collect()))
    }

    #[inline]
    pub fn rank(&self) -> u32 {
        self.rank
    }

    #[inline]
    pub fn size(&self) -> u32 {
        self.members.len() as u32
    }

    pub fn nodes(&self) -> usize {
        self.leaders.len()
    }

    /// This PE's area, which no other of its teams has.
    pub fn area(&self) -> usize {
        self.members[self.rank as usize].area.into()
    }

    /// Each member's number in the world and its area, by rank.
    pub fn roll(&self) -> impl Iterator<Item = (u32, u16)> {
        self.members.iter().map(|member| (member.pe, member.area))
    }

    /// The world's number for a rank.
    #[inline]
    pub fn member(&self, rank: i32) -> Result<u32> {
        match self.members.get(rank as usize) {
            Some(member) => Ok(member.pe),
            None => Err(Error::NoSuchPe { pe: rank.into(), npes: self.size() }),
        }
    }

    /// The rank of a PE of the world, if it is a member.
    pub fn rank_of(&self, pe: u32) -> Option<u32> {
        self.members.iter().position(|member| member.pe == pe).map(|rank| rank as u32)
    }

    /// Whether safe Rust is running the collective. Its other threads and PEs may use the arrays
    /// meanwhile, so they are only copied to and from, and the arithmetic is done elsewhere.
    #[inline]
    pub(crate) fn has_racing_arrays(&self) -> bool {
        self.turn.is_locked()
    }

    pub(crate) fn steps(&self) -> u64 {
        self.step.load(Relaxed)
    }

    /// For the watchdog: a collective of this team, apart from the host's if it is `in_kernel`.
    pub fn meeting(&self, what: String, awaited: u32, in_kernel: bool) -> Exchange {
        let mut hasher = DefaultHasher::new();
        (in_kernel, Vec::from_iter(self.roll())).hash(&mut hasher);
        let members = self.roll().map(|(pe, _)| pe).collect();
        Exchange {
            team: hasher.finish(),
            step: 0,
            is_world: false,
            is_finalize: false,
            what,
            members,
            awaited,
        }
    }

    #[inline]
    pub(crate) fn next_step(&self) -> u64 {
        let step = self.step.load(Relaxed) + 1;
        self.step.store(step, Relaxed);
        step
    }
}
