//! What goes to PE 0: a [`Profile`] of some PEs, and the [`Piece`]s of their traces.
//!
//! A profile grows with the number of PEs, and never with the number of pairs. Times are in
//! nanoseconds.

use std::hash::Hash;
use std::ops::AddAssign;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::site::Site;

/// The most rows of the traffic matrix. In a larger job each stands for several PEs.
const MOST_GROUPS: u32 = 64;
/// How many pairs are kept for their operations, and as many again for their bytes.
const MOST_PAIRS: usize = 32;

/// Puts, gets and atomics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, miniserde::Serialize)]
pub struct Traffic {
    pub operations: u64,
    pub bytes: u64,
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, more: Self) {
        self.operations += more.operations;
        self.bytes += more.bytes;
    }
}

/// What some calls have taken. Their time includes their waiting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    pub calls: u64,
    pub bytes: u64,
    pub time_ns: u64,
    pub waiting_ns: u64,
}

impl AddAssign for Cost {
    fn add_assign(&mut self, more: Self) {
        self.calls += more.calls;
        self.bytes += more.bytes;
        self.time_ns += more.time_ns;
        self.waiting_ns += more.waiting_ns;
    }
}

/// What a wait was for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Awaited {
    Pe(u32),
    /// Whoever writes this word of the waiting PE, as `Words` numbers it.
    Word(u64),
    /// A store to a word, by nobody that the profile can name.
    Store,
    /// The PE's own transfers.
    Transfers,
    /// The PE's kernels, streams or driver.
    Kernels,
    #[default]
    Other,
}

/// A set of symmetric words: from `first` to `last`, at a stride. It holds every word that was
/// added, and perhaps more. A word's number has its space above its offset.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Words {
    first: u64,
    last: u64,
    stride: u64,
}

impl Words {
    pub fn one(word: u64) -> Self {
        Self { first: word, last: word, stride: 0 }
    }

    pub fn contains(self, word: u64) -> bool {
        (self.first..=self.last).contains(&word) && (word - self.first).is_multiple_of(self.stride)
    }

    #[must_use]
    pub fn with(self, other: Self) -> Self {
        fn gcd(a: u64, b: u64) -> u64 {
            if b == 0 { a } else { gcd(b, a % b) }
        }
        Self {
            first: self.first.min(other.first),
            last: self.last.max(other.last),
            stride: gcd(gcd(self.first.abs_diff(other.first), self.stride), other.stride),
        }
    }
}

/// What concerns one PE alone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PeProfile {
    pub pe: u32,
    /// For how long it was recorded.
    pub elapsed: u64,
    /// The host's calls, summed over its threads.
    pub cost: Cost,
    /// The waiting of the thread that waited most.
    pub longest_waiting: u64,
    /// Its operations on other PEs.
    pub issued: Traffic,
    pub waits: Vec<(Awaited, u64)>,
    /// The words that it has written, on one PE or with `None` on any.
    pub written: Vec<(Option<u32>, Words)>,
}

/// One PE's operations on another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pair {
    pub from: u32,
    pub to: u32,
    pub traffic: Traffic,
    /// Where most of the operations come from, and where most of the bytes do.
    pub sites: [Site; 2],
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Profile {
    pub(crate) pes: Vec<PeProfile>,
    /// By routine and site.
    pub(crate) costs: Vec<((String, Site), Cost)>,
    /// For every PE of the job: other PEs' operations on it.
    pub(crate) received: Vec<Traffic>,
    /// A row for each group of PEs that issues, and in it a cell for each group of targets.
    pub(crate) matrix: Vec<Traffic>,
    pub(crate) pairs: Vec<Pair>,
}

impl Profile {
    /// The profile of one PE of `npes`. `pairs` has each of its targets once.
    pub(crate) fn of_pe(
        npes: u32,
        mut pe: PeProfile,
        costs: Vec<((String, Site), Cost)>,
        mut pairs: Vec<Pair>,
    ) -> Self {
        let mut profile =
            Self { received: vec![Traffic::default(); npes as usize], ..Self::default() };
        let (size, groups) = profile.groups();
        profile.matrix = vec![Traffic::default(); groups * groups];
        for Pair { from, to, traffic, .. } in &pairs {
            profile.matrix[*from as usize / size * groups + *to as usize / size] += *traffic;
        }
        pairs.retain(|pair| pair.from != pair.to);
        for pair in &pairs {
            profile.received[pair.to as usize] += pair.traffic;
            pe.issued += pair.traffic;
        }
        Self { pes: vec![pe], costs: sum_by_key(costs), pairs: busiest(pairs), ..profile }
    }

    /// How many PEs a row of the matrix stands for, and how many rows it has.
    pub(crate) fn groups(&self) -> (usize, usize) {
        let size = self.received.len().div_ceil(MOST_GROUPS as usize).max(1);
        (size, self.received.len().div_ceil(size))
    }

    /// Adds the profile of other PEs of the same job.
    pub fn merge(&mut self, other: Self) {
        self.pes.extend(other.pes);
        self.costs.extend(other.costs);
        self.costs = sum_by_key(std::mem::take(&mut self.costs));
        self.received.iter_mut().zip(other.received).for_each(|(sum, more)| *sum += more);
        self.matrix.iter_mut().zip(other.matrix).for_each(|(sum, more)| *sum += more);
        self.pairs.extend(other.pairs);
        self.pairs = busiest(std::mem::take(&mut self.pairs));
    }
}

/// The pairs with the most operations and those with the most bytes, in descending order of bytes.
fn busiest(pairs: Vec<Pair>) -> Vec<Pair> {
    let by_operations = descending(pairs, |pair| pair.traffic.operations);
    let ranked = Vec::from_iter(by_operations.into_iter().enumerate());
    let by_bytes = descending(ranked, |(_, pair)| pair.traffic.bytes).into_iter().enumerate();
    let kept = by_bytes.filter(|(rank, (other_rank, _))| *rank.min(other_rank) < MOST_PAIRS);
    kept.map(|(_, (_, pair))| pair).collect()
}

/// Sums the values that have equal keys. The keys keep their order.
pub fn sum_by_key<K: Clone + Eq + Hash, V: AddAssign>(items: Vec<(K, V)>) -> Vec<(K, V)> {
    let (mut sums, mut places) = (Vec::<(K, V)>::new(), FxHashMap::default());
    for (key, value) in items {
        let place = *places.entry(key.clone()).or_insert(sums.len());
        match sums.get_mut(place) {
            Some((_, sum)) => *sum += value,
            None => sums.push((key, value)),
        }
    }
    sums
}

/// A stable sort, largest first. It sorts indices, so that the library holds one copy of the sort
/// and not one for each type.
pub fn descending<T>(items: Vec<T>, key: impl Fn(&T) -> u64) -> Vec<T> {
    let mut order = Vec::from_iter(items.iter().enumerate().map(|(at, item)| (!key(item), at)));
    order.sort_unstable();
    let mut items = Vec::from_iter(items.into_iter().map(Some));
    order.into_iter().filter_map(|(_, at)| items[at].take()).collect()
}

/// The kinds of event. Each has a limit of its own, so that one cannot crowd the others out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Call,
    Entry,
    Sleep,
}

/// A call, a ring's entry or a sleep, on its PE's clock.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Event {
    pub start: u64,
    pub end: u64,
    pub bytes: u64,
    /// For how long a call waited, or an entry may have been in its ring unseen.
    pub waiting: u64,
    /// An index into the piece's `sites`.
    pub site: u32,
    pub thread: i32,
    pub target: Option<u32>,
    /// The PE that the call waited for last.
    pub awaited: Option<u32>,
}

/// The events of one kind that were over a PE's limit.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Dropped {
    pub kind: Kind,
    pub count: u64,
    pub start: u64,
    pub end: u64,
}

/// Some of one PE's trace.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Piece {
    pub(crate) pe: u32,
    /// The id of its main thread.
    pub(crate) process: i32,
    pub(crate) sites: Vec<(String, Site)>,
    pub(crate) events: Vec<Event>,
    pub(crate) dropped: Vec<Dropped>,
}
