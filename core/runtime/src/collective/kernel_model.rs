//! The cost model, applied to the algorithms that kernels have. `device/src/tuning.rs` turns its
//! answers into the sizes that kernels look up.
//!
//! A kernel's collective is either *eager*, and its data travels to the receivers' scratch during
//! its only exchange, or it moves the data in place after that exchange.

use symheap_base::Costs;

use super::model::Model;

/// What the two proxies add to a message between kernels. It is a guess at a GPU's.
const RING_DELAY: f64 = 2.0;

#[derive(Clone, Copy, Debug)]
pub struct KernelModel(Model);

impl KernelModel {
    /// For a team of several nodes.
    pub fn new(host: Model) -> Self {
        let costs = Costs { latency: host.costs.latency + RING_DELAY, ..host.costs };
        Self(Model { costs, ..host })
    }

    /// Kernels always exchange by recursive doubling.
    fn exchange(self) -> f64 {
        let latency = self.0.costs.latency;
        self.0.doubling(|_| latency, 2.0 * latency)
    }

    /// Every member's message of `bytes` to each far member, for which both ends are busy.
    fn to_all(self, bytes: f64) -> f64 {
        self.0.to_all(bytes, 2.0 * self.0.costs.overhead)
    }

    /// What each way to end a collective adds to the wait for its last puts to complete: a notice
    /// to every member, sent during that wait, or an exchange.
    fn endings(self) -> [f64; 2] {
        [(self.to_all(0.0) - 2.0 * self.0.costs.latency).max(0.0), self.exchange()]
    }

    pub fn prefers_notices(self) -> bool {
        let [notices, exchange] = self.endings();
        notices < exchange
    }

    /// Whether it is quicker to be eager, which spends so long `sending` and then `copies` so many
    /// bytes more, than to spend so long `moving` the data in place.
    fn prefers_eager(self, sending: f64, copies: f64, moving: f64) -> bool {
        let [notices, exchange] = self.endings();
        // A sender also waits until its source is free.
        let eager = exchange.max(sending + self.0.costs.latency) + self.0.copy(copies);
        eager <= exchange + moving + notices.min(exchange)
    }

    /// Every member's get or put of `bytes` with each far member.
    fn phase(self, bytes: f64) -> f64 {
        let (near, far) = self.0.near_and_far();
        self.0.phase(far, near * bytes)
    }

    /// Eagerly, the root sends to all. Otherwise each other member passes on a piece.
    pub fn prefers_eager_broadcast(self, len: usize) -> bool {
        let (Costs { latency, overhead, .. }, bytes) = (self.0.costs, len as f64);
        let each = overhead + self.0.on_wire(bytes);
        let sending = latency - overhead + self.0.near_and_far().1 as f64 * each;
        let others = self.0.members - 1;
        let passing = if others > 1 { self.phase(bytes / others as f64) } else { 0.0 };
        self.prefers_eager(sending, bytes, self.0.phase(1, bytes) + passing)
    }

    /// Eagerly, every member gets and combines all of the arrays. Otherwise it has one piece.
    pub fn prefers_eager_reduce(self, len: usize) -> bool {
        let (members, bytes) = (self.0.members as f64, len as f64);
        let moving = 2.0 * self.phase(bytes / members);
        self.prefers_eager(self.to_all(bytes), members * bytes, moving)
    }

    /// For a collective in which each member gets `len` bytes from each, either way.
    pub fn prefers_eager_each(self, len: usize) -> bool {
        let (members, bytes) = (self.0.members as f64, len as f64);
        self.prefers_eager(self.to_all(bytes), members * bytes, self.phase(bytes))
    }
}
