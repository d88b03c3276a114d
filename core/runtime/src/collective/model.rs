//! The cost model, which predicts how long each algorithm takes between nodes and picks the fastest.
//!
//! Every PE of a job has the same `Costs`, so the members of a team choose alike. Nothing is
//! measured at run time: a choice can change a reduction's rounding, which must be the same whenever
//! a job runs on the same resources. Times are in microseconds, and work within a node is left out.

use symheap_base::Costs;
use symheap_proxy::{Engine, MAX_SEND};

use super::transfer::SMALLEST_PIECE;
use crate::team::Team;
use crate::transport::Transport;

/// The most data in a send, which leaves room for its envelope.
pub(super) const MOST_SENT: usize = MAX_SEND / 2;
/// The most bytes of GPU memory that a reduction brings to the CPU. The model has no costs for a GPU.
const MOST_STAGED: usize = 2 << 10;
/// A send is copied into a message, into the receive queue, and from there to its place.
const COPIES_PER_SEND: f64 = 3.0;

/// A node that shares a core takes about this part of a latency to find that nothing has come.
const WAITING_TURN: f64 = 0.25;

/// How a collective moves its data between nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// Leaders swap all that they have, in each round of recursive doubling.
    Doubling,
    /// Leaders reduce halves of halves, and then double the results back.
    Halving,
    /// The same with gets and puts, which take more trips and copy nothing.
    FetchedHalves,
    /// Leaders pass the data down a binomial tree. Unless one has it all, they first pass it up.
    Tree,
    /// Each member sends to every other, unasked.
    Sends,
    /// After an exchange, each member puts to every other.
    Puts,
    /// Between exchanges, each leader deals with one piece of the array for all.
    Pieces,
}

/// An algorithm, and how long it should take.
pub type Choice = (Algorithm, f64);

/// The model, for a team of so many `members` on so many `nodes`.
#[derive(Clone, Copy, Debug)]
pub struct Model {
    pub costs: Costs,
    pub nodes: usize,
    pub members: usize,
}

fn fastest(choices: impl IntoIterator<Item = Choice>) -> Choice {
    choices.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)).expect("some algorithm always applies")
}

impl Model {
    #[inline]
    pub fn of(transport: &Transport, team: &Team) -> Self {
        Self { costs: transport.costs(), nodes: team.nodes(), members: team.size() as usize }
    }

    /// The most bytes that go as a send. Above that, the copies cost more than it does to wait
    /// until the receiver is ready, and put them in place.
    pub fn eager_limit(self) -> usize {
        let Costs { latency, overhead, copy_rate, .. } = self.costs;
        (((latency + overhead) * copy_rate / COPIES_PER_SEND) as usize).min(MOST_SENT)
    }

    pub(super) fn on_wire(self, bytes: f64) -> f64 {
        bytes / self.costs.bandwidth
    }

    pub(super) fn copy(self, bytes: f64) -> f64 {
        bytes / self.costs.copy_rate
    }

    fn send(self, bytes: f64) -> f64 {
        self.costs.latency + self.on_wire(bytes) + COPIES_PER_SEND * self.copy(bytes)
    }

    /// A send, or for more bytes a put between two notices.
    fn transfer(self, bytes: f64) -> f64 {
        let Costs { latency, overhead, .. } = self.costs;
        self.send(bytes).min(2.0 * latency + overhead + self.on_wire(bytes))
    }

    /// How long so many nodes take if each is busy for `time`. Where nodes outnumber the cores they
    /// take turns, and so do those that only wait.
    fn at_once(self, busy: usize, time: f64) -> f64 {
        let Some(cores) = self.costs.cores.filter(|cores| *cores < self.nodes as f64) else {
            return time;
        };
        let waiting = (self.nodes - busy) as f64 * WAITING_TURN * self.costs.latency;
        time * (busy as f64 / cores).max(1.0) + waiting / cores
    }

    /// Recursive doubling, given the time of each round from 1 on, and that in which the nodes
    /// beyond a power of two fold in and out.
    pub(super) fn doubling(self, round: impl Fn(u32) -> f64, folding: f64) -> f64 {
        let (rounds, extra) = (self.nodes.ilog2(), self.nodes - (1 << self.nodes.ilog2()));
        let folding = if extra == 0 { 0.0 } else { self.at_once(extra, folding) };
        self.at_once(1 << rounds, (1..=rounds).map(round).sum()) + folding
    }

    /// One way through a binomial tree, given the time of a transfer to or from so many nodes.
    fn tree(self, transfer: impl Fn(usize) -> f64) -> f64 {
        let levels = (0..self.nodes.next_power_of_two().ilog2()).map(|level| 1 << level);
        let edges = |below: usize| (self.nodes + below - 1) / (2 * below);
        levels.map(|below| self.at_once(edges(below), transfer(below))).sum()
    }

    /// The ways to combine a value on every leader in whole sends, each of which takes `time`.
    fn whole(self, time: f64) -> [Choice; 2] {
        [
            (Algorithm::Doubling, self.doubling(|_| time, 2.0 * time)),
            (Algorithm::Tree, 2.0 * self.tree(|_| time)),
        ]
    }

    /// An exchange, whose few bytes make no difference.
    pub fn exchange(self) -> Choice {
        fastest(self.whole(self.costs.latency))
    }

    /// Every node's gets or puts of `bytes` with so many peers, and the wait for their completion.
    /// Each takes two messages, for which both ends are busy.
    pub(super) fn phase(self, peers: usize, bytes: f64) -> f64 {
        let Costs { latency, overhead, .. } = self.costs;
        let busy = peers as f64 * (4.0 * overhead + self.on_wire(bytes));
        2.0 * latency + self.at_once(self.nodes, busy)
    }

    fn piece(len: usize, owners: usize) -> f64 {
        len.div_ceil(owners).max(SMALLEST_PIECE).min(len) as f64
    }

    /// A reduction of `len` bytes. Only `Pieces` has a GPU do the arithmetic on its memory.
    pub fn reduce(self, len: usize, is_on_gpu: bool) -> Choice {
        let bytes = len as f64;
        let whole = self.send(bytes) + self.copy(bytes);
        let there_and_back = |half: f64| self.send(half) + self.transfer(half);
        let halves = |round: u32| there_and_back(bytes / f64::from(1 << round));
        let halving = (Algorithm::Halving, self.doubling(halves, 2.0 * whole) + self.copy(bytes));
        let most = if is_on_gpu { MOST_STAGED } else { MOST_SENT };
        let by_sends = self.whole(whole).into_iter().chain([halving]).filter(|_| len <= most);
        let phases = 2.0 * self.phase(self.nodes - 1, Self::piece(len, self.nodes));
        // Besides its two exchanges, it asks for the first one's acknowledgements and gets them.
        let pieces = (Algorithm::Pieces, 4.0 * self.exchange().1 + phases + self.copy(bytes));
        // A notice, a get, and then a put with its own notice. With the acknowledgements that the
        // transfers wait for, those are eight messages in six trips.
        let Costs { latency, overhead, .. } = self.costs;
        let fetch =
            |part: f64| 6.0 * latency + 8.0 * overhead + 2.0 * self.on_wire(part) + self.copy(part);
        let fetched = self.doubling(|round| fetch(bytes / f64::from(1 << round)), fetch(bytes));
        let fetched = (!is_on_gpu).then_some((Algorithm::FetchedHalves, fetched));
        fastest(by_sends.chain([pieces]).chain(fetched))
    }

    /// A broadcast of `len` bytes.
    pub fn broadcast(self, len: usize) -> Choice {
        let far = (self.nodes - 1).max(1);
        let phases = 2.0 * self.phase(far, Self::piece(len, far));
        fastest([
            (Algorithm::Tree, self.tree(|_| self.transfer(len as f64))),
            (Algorithm::Pieces, 3.0 * self.exchange().1 + phases),
        ])
    }

    /// The members on one node, which share its link, and those on the others.
    pub(super) fn near_and_far(self) -> (f64, usize) {
        let near = self.members.div_ceil(self.nodes);
        (near as f64, self.members - near)
    }

    /// Every member's transfer of `bytes` to each far member, which keeps it `busy` for so long.
    pub(super) fn to_all(self, bytes: f64, busy: f64) -> f64 {
        let (near, far) = self.near_and_far();
        let each = busy + near * self.on_wire(bytes);
        let in_flight = (self.costs.latency - 2.0 * self.costs.overhead).max(0.0);
        in_flight + self.at_once(self.nodes, far as f64 * each)
    }

    /// A put and its notice to each far member, after an exchange.
    fn puts(self, bytes: f64) -> Choice {
        let messages = if Engine::copies(bytes as usize) { 1.0 } else { 2.0 };
        let busy = messages * 2.0 * self.costs.overhead;
        (Algorithm::Puts, self.exchange().1 + self.to_all(bytes, busy))
    }

    /// A collect or an fcollect of `total` bytes in all.
    pub fn concatenate(self, total: usize) -> Choice {
        let bytes = total as f64;
        let from = |nodes: usize| self.transfer(bytes * nodes as f64 / self.nodes as f64);
        let halves = |round: u32| self.transfer(bytes / f64::from(1 << round));
        fastest([
            (Algorithm::Doubling, self.doubling(halves, from(1) + from(self.nodes - 1))),
            (Algorithm::Tree, self.tree(from) + self.tree(|below| from(self.nodes - below))),
            self.puts(bytes / self.members as f64),
        ])
    }

    /// An alltoall with `len` bytes for each pair. `MOST_SENT` also bounds what a member may find
    /// in its receive queue.
    pub fn alltoall(self, len: usize) -> Choice {
        let (bytes, total) = (len as f64, len.saturating_mul(self.members));
        let busy = 2.0 * self.costs.overhead + COPIES_PER_SEND * self.copy(bytes);
        let sends = (total <= MOST_SENT).then(|| (Algorithm::Sends, self.to_all(bytes, busy)));
        fastest(sends.into_iter().chain([self.puts(bytes)]))
    }
}
