//! A team: who is in it, how its members are spread over nodes, and which area each one uses.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::Mutex;
use symheap_base::{Error, Exchange, Layout, Result};

use crate::history::History;

#[derive(Clone, Copy)]
pub(crate) struct Member {
    /// Its number in the world.
    pub pe: u32,
    pub area: u16,
}

/// A member's *rank* is its number in the team.
pub struct Team {
    /// By rank.
    pub(crate) members: Box<[Member]>,
    pub(crate) rank: u32,
    /// The ranks on this node, in order. The first is the team's *leader* on this node, which need
    /// not be the node's lowest PE.
    pub(crate) near: Box<[u32]>,
    /// The rank of each node's leader, in order.
    pub(crate) leaders: Box<[u32]>,
    /// Where this node's leader is among them.
    pub(crate) node: usize,
    /// Each member's node, as an index into `leaders`, by rank.
    pub(crate) nodes: Box<[u32]>,
    /// The ranks in the order of their nodes. Few collectives need it.
    by_node: OnceLock<Box<[u32]>>,
    /// What the cost model has chosen for exchanges, which are too quick to ask it each time.
    pub(crate) exchanges_by_tree: OnceLock<bool>,
    pub(crate) is_world: bool,
    /// The credit that broadcasts have used since the members last all heard from each other.
    /// Relaxed, as `exchanges` is.
    used_credit: AtomicUsize,
    /// The number of the latest exchange. Relaxed: one thread at a time runs a team's collectives.
    pub(crate) exchanges: AtomicU64,
    /// The Rust API holds this through each collective, so that its threads run them one at a time.
    pub collective_lock: Mutex<()>,
    /// What the program asked for when it made the team. It reserves nothing.
    pub num_contexts: i32,
}

impl Team {
    /// `me` is one of the members, and `exchanges` is past every stamp that is left in their areas.
    pub(crate) fn new(layout: &Layout, me: u32, members: Box<[Member]>, exchanges: u64) -> Self {
        let ranks = || members.iter().map(|member| member.pe).zip(0..);
        let near: Box<[u32]> = ranks()
            .filter(|(pe, _)| layout.leader(*pe) == layout.leader(me))
            .map(|(_, rank)| rank)
            .collect();
        let (mut seen, mut leaders) = (HashMap::new(), Vec::new());
        let node_of = |(pe, rank)| {
            *seen.entry(layout.leader(pe)).or_insert_with(|| {
                leaders.push(rank);
                leaders.len() as u32 - 1
            })
        };
        let nodes: Box<[u32]> = ranks().map(node_of).collect();
        Self {
            rank: ranks().find(|(pe, _)| *pe == me).expect("a team without this PE").1,
            node: nodes[near[0] as usize] as usize,
            members,
            near,
            leaders: leaders.into(),
            nodes,
            by_node: OnceLock::new(),
            exchanges_by_tree: OnceLock::new(),
            is_world: false,
            used_credit: AtomicUsize::new(0),
            exchanges: exchanges.into(),
            collective_lock: Mutex::new(()),
            num_contexts: 0,
        }
    }

    #[inline]
    pub fn rank(&self) -> u32 {
        self.rank
    }

    #[inline]
    pub fn size(&self) -> u32 {
        self.members.len() as u32
    }

    #[inline]
    pub fn nodes(&self) -> usize {
        self.leaders.len()
    }

    #[inline]
    pub(crate) fn is_leader(&self) -> bool {
        self.rank == self.near[0]
    }

    /// Whether any node has more than one member.
    #[inline]
    pub(crate) fn has_neighbours(&self) -> bool {
        self.nodes() < self.members.len()
    }

    /// The ranks on some nodes, one node after another.
    pub(crate) fn ranks_on(&self, nodes: Range<usize>) -> &[u32] {
        let node = |rank: &u32| self.nodes[*rank as usize] as usize;
        let ranks = self.by_node.get_or_init(|| {
            let mut ranks = Box::from_iter(0..self.size());
            ranks.sort_by_key(node);
            ranks
        });
        let start = |first| ranks.partition_point(|rank| node(rank) < first);
        &ranks[start(nodes.start)..start(nodes.end)]
    }

    /// Adds to the credit that has been used, and returns the sum.
    #[inline]
    pub(crate) fn use_credit(&self, history: &History, amount: usize) -> usize {
        let before = self.used_credit.load(Relaxed);
        if before == 0 {
            history.add_unconfirmed();
        }
        self.used_credit.store(before + amount, Relaxed);
        before + amount
    }

    #[inline]
    pub(crate) fn restore_credit(&self, history: &History) {
        if self.used_credit.load(Relaxed) != 0 {
            self.used_credit.store(0, Relaxed);
            history.remove_unconfirmed();
        }
    }

    /// This PE's area, which no other of its teams has.
    pub fn area(&self) -> usize {
        self.members[self.rank as usize].area.into()
    }

    /// Each member's number in the world and its area, by rank.
    pub fn members(&self) -> impl Iterator<Item = (u32, u16)> {
        self.members.iter().map(|member| (member.pe, member.area))
    }

    /// The world's number for a rank that the program has given.
    #[inline]
    pub fn member(&self, rank: i32) -> Result<u32> {
        match self.members.get(rank as usize) {
            Some(member) => Ok(member.pe),
            None => Err(Error::NoSuchPe { pe: rank.into(), npes: self.size() }),
        }
    }

    /// The world's number for a rank that is known to be in the team.
    #[inline]
    pub(crate) fn pe(&self, rank: u32) -> u32 {
        self.members[rank as usize].pe
    }

    /// The rank of a PE of the world, if it is a member.
    pub fn rank_of(&self, pe: u32) -> Option<u32> {
        self.members.iter().position(|member| member.pe == pe).map(|rank| rank as u32)
    }

    /// The index of a member of this node among the team's members here.
    pub(crate) fn index_on_node(&self, rank: u32) -> usize {
        self.near.partition_point(|near| *near < rank)
    }

    /// Whether the Rust API is running the collective. Its other threads and PEs may use the arrays
    /// meanwhile, so they are only copied to and from, and the arithmetic is done elsewhere.
    #[inline]
    pub(crate) fn has_racing_arrays(&self) -> bool {
        self.collective_lock.is_locked()
    }

    /// The number of the latest exchange.
    pub fn exchanges(&self) -> u64 {
        self.exchanges.load(Relaxed)
    }

    #[inline]
    pub(crate) fn next_exchange(&self) -> u64 {
        let number = self.exchanges.load(Relaxed) + 1;
        self.exchanges.store(number, Relaxed);
        number
    }

    /// Describes a wait for the PE `awaited` in one of this team's collectives, which is `what`.
    /// A kernel's collective never pairs with the host's, so it counts as another team's.
    pub fn describe_exchange(&self, what: String, awaited: u32, in_kernel: bool) -> Exchange {
        let mut hasher = DefaultHasher::new();
        (in_kernel, Vec::from_iter(self.members())).hash(&mut hasher);
        Exchange {
            team: hasher.finish(),
            number: 0,
            is_world: false,
            is_finalize: false,
            what,
            members: self.members().map(|(pe, _)| pe).collect(),
            awaited,
        }
    }
}
