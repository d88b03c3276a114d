//! The cost model, which predicts how long each algorithm takes between nodes and picks the fastest.
//!
//! Every PE of a job has the same `Costs`, so the members of a team choose alike. Nothing is
//! measured at run time: a choice can change a reduction's rounding, which must be the same from
//! run to run. Times are in microseconds, and work within a node is left out.

use symheap_base::Costs;
use symheap_proxy::MAX_SEND;

use super::transfer::SMALLEST_PIECE;
use crate::team::Team;
use crate::transport::Transport;

/// The most data in a send, which leaves room for its envelope.
pub(super) const MOST_SENT: usize = MAX_SEND / 2;
/// A send is copied into a message, into the receive queue, and from there to its place.
const COPIES_PER_SEND: f64 = 3.0;

/// How a collective moves its data between nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// Leaders swap all that they have, in each round of recursive doubling.
    Doubling,
    /// Leaders reduce halves of halves, and then double the results back.
    Halving,
    /// Leaders pass the data down a binomial tree.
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

    fn on_wire(self, bytes: f64) -> f64 {
        bytes / self.costs.bandwidth
    }

    fn copy(self, bytes: f64) -> f64 {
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

    /// The rounds of recursive doubling, and the two that fold in the nodes beyond a power of two.
    fn rounds(self) -> (u32, f64) {
        (self.nodes.ilog2(), if self.nodes.is_power_of_two() { 0.0 } else { 2.0 })
    }

    pub fn barrier(self) -> Choice {
        let (rounds, extra) = self.rounds();
        (Algorithm::Doubling, (f64::from(rounds) + extra) * self.costs.latency)
    }

    /// Gets or puts of `bytes` each with so many peers at once, and the wait for their completion.
    fn phase(self, peers: usize, bytes: f64) -> f64 {
        let Costs { latency, overhead, .. } = self.costs;
        2.0 * latency + peers as f64 * (2.0 * overhead + self.on_wire(bytes))
    }

    fn piece(len: usize, owners: usize) -> f64 {
        len.div_ceil(owners).max(SMALLEST_PIECE).min(len) as f64
    }

    /// A reduction of `len` bytes. On a GPU only `Pieces` has a kernel do the arithmetic, so the
    /// others stop at the eager limit.
    pub fn reduce(self, len: usize, is_on_gpu: bool) -> Choice {
        let ((rounds, extra), bytes) = (self.rounds(), len as f64);
        let whole = self.send(bytes) + self.copy(bytes);
        let halves = (1..=rounds).map(|round| bytes / f64::from(1 << round));
        let halving: f64 = halves.map(|half| 2.0 * self.send(half)).sum();
        let pieces = 2.0 * self.phase(self.nodes - 1, Self::piece(len, self.nodes));
        let by_sends = [
            (Algorithm::Doubling, (f64::from(rounds) + extra) * whole),
            (Algorithm::Halving, extra * whole + halving + self.copy(bytes)),
        ];
        let most = if is_on_gpu { self.eager_limit() } else { MOST_SENT };
        let by_sends = by_sends.into_iter().filter(|_| len <= most);
        fastest(by_sends.chain([(Algorithm::Pieces, 2.0 * self.barrier().1 + pieces)]))
    }

    /// A broadcast of `len` bytes.
    pub fn broadcast(self, len: usize) -> Choice {
        let depth = f64::from(self.nodes.next_power_of_two().ilog2());
        let far = (self.nodes - 1).max(1);
        let phases = 2.0 * self.phase(far, Self::piece(len, far));
        fastest([
            (Algorithm::Tree, depth * self.transfer(len as f64)),
            (Algorithm::Pieces, 3.0 * self.barrier().1 + phases),
        ])
    }

    /// Every member's transfer of `bytes` to each far member, in so many `messages`. A node's
    /// members share its link.
    fn to_all(self, bytes: f64, messages: f64) -> f64 {
        let near = self.members.div_ceil(self.nodes);
        let each = messages * self.costs.overhead + near as f64 * self.on_wire(bytes);
        self.costs.latency - self.costs.overhead + (self.members - near) as f64 * each
    }

    /// A collect or an fcollect of `total` bytes in all.
    pub fn concatenate(self, total: usize) -> Choice {
        let ((rounds, extra), bytes) = (self.rounds(), total as f64);
        let halves = (1..=rounds).map(|round| self.transfer(bytes / f64::from(1 << round)));
        fastest([
            (Algorithm::Doubling, halves.sum::<f64>() + extra / 2.0 * self.transfer(bytes)),
            (Algorithm::Puts, self.barrier().1 + self.to_all(bytes / self.members as f64, 2.0)),
        ])
    }

    /// An alltoall with `len` bytes for each pair. `MOST_SENT` also bounds what a member may find
    /// in its receive queue.
    pub fn alltoall(self, len: usize) -> Choice {
        let (bytes, total) = (len as f64, len.saturating_mul(self.members));
        let copies = COPIES_PER_SEND * self.copy(bytes) * (self.members - 1) as f64;
        let sends = (Algorithm::Sends, self.to_all(bytes, 1.0) + copies);
        let puts = (Algorithm::Puts, self.barrier().1 + self.to_all(bytes, 2.0));
        fastest((total <= MOST_SENT).then_some(sends).into_iter().chain([puts]))
    }
}
