//! Which leaders talk to which. A leader's *node* is its index in `Team::leaders`.

use std::ops::Range;

use crate::team::Team;

/// Who meets whom in recursive doubling. Where the nodes exceed a power of two, the first few pair
/// up. The second of each pair is *extra*: it only gives its data to its *mate* and gets the result.
/// The others take part in the rounds, and are numbered by an *index*.
#[derive(Clone, Copy)]
pub struct Doubling<'a> {
    team: &'a Team,
    pub rounds: u32,
    pairs: usize,
}

impl<'a> Doubling<'a> {
    #[inline]
    pub fn of(team: &'a Team) -> Self {
        let rounds = team.nodes().ilog2();
        Self { team, rounds, pairs: team.nodes() - (1 << rounds) }
    }

    /// The rank of the other in this leader's pair.
    #[inline]
    pub fn mate(self) -> Option<u32> {
        (self.team.node < 2 * self.pairs).then(|| self.team.leaders[self.team.node ^ 1])
    }

    #[inline]
    pub fn is_extra(self) -> bool {
        self.mate().is_some() && self.team.node % 2 == 1
    }

    #[inline]
    pub fn index(self) -> usize {
        self.team.node - self.pairs.min(self.team.node.div_ceil(2))
    }

    /// The first node that an index stands for.
    #[inline]
    fn node(self, index: usize) -> usize {
        index + index.min(self.pairs)
    }

    /// The index and the rank of this leader's partner in a round.
    #[inline]
    pub fn partner(self, round: u32) -> (usize, u32) {
        let other = self.index() ^ (1 << round);
        (other, self.team.leaders[self.node(other)])
    }

    /// The nodes that an index has heard from before a round.
    pub fn heard(self, index: usize, round: u32) -> Range<usize> {
        let first = index >> round << round;
        self.node(first)..self.node(first + (1 << round))
    }
}

/// This leader's place in a binomial tree. Places count from the root, round the nodes.
#[derive(Clone, Copy)]
pub struct Tree<'a> {
    team: &'a Team,
    root: usize,
    place: usize,
}

impl<'a> Tree<'a> {
    #[inline]
    pub fn of(team: &'a Team, root: usize) -> Self {
        let place = team.node.checked_sub(root).unwrap_or(team.node + team.nodes() - root);
        Self { team, root, place }
    }

    #[inline]
    fn rank(self) -> u32 {
        self.team.leaders[(self.place + self.root) % self.team.nodes()]
    }

    #[inline]
    fn levels(self) -> u32 {
        self.place.trailing_zeros().min(self.team.nodes().next_power_of_two().ilog2())
    }

    /// The places of this leader and of all below it.
    #[inline]
    pub fn below(self) -> Range<usize> {
        self.place..self.team.nodes().min(self.place + (1 << self.levels()))
    }

    /// The parent's rank.
    #[inline]
    pub fn parent(self) -> Option<u32> {
        Some(Self { place: self.place & self.place.checked_sub(1)?, ..self }.rank())
    }

    /// Each child's rank and what is `below` it, in the order of their places.
    #[inline]
    pub fn children(self) -> impl DoubleEndedIterator<Item = (u32, Range<usize>)> {
        let children =
            (0..self.levels()).map(move |level| Self { place: self.place + (1 << level), ..self });
        children
            .filter(|child| child.place < child.team.nodes())
            .map(|child| (child.rank(), child.below()))
    }
}
