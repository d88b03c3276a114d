//! `Work`, the arguments that `reduce` passes to `reduce_on_cpu` and `reduce_on_gpu`: the arrays,
//! the operation, and which members contribute and receive. Across nodes a reduction may have two,
//! one within each node and one among the leaders.

use symheap_memory::Symmetric;
use symheap_proxy::{Action, Dest, Source};

use super::group::Group;
use super::operation::{Operation, Prefix};
use super::transfer;
use crate::wait::Waiter;

/// Whose arrays are combined, and who gets what.
#[derive(Clone, Copy)]
pub enum Plan<'a> {
    /// The `receivers` are some or all of the `contributors`. Both are ranks, in rising order.
    Reduce { contributors: &'a [u32], receivers: &'a [u32] },
    /// Every member contributes, and receives its own prefix.
    Scan(Prefix),
}

pub struct Work<'a> {
    pub waiter: &'a Waiter<'a>,
    pub group: Group<'a>,
    pub source: Symmetric<'a>,
    pub dest: Symmetric<'a>,
    pub operation: Operation,
    pub plan: Plan<'a>,
}

impl Work<'_> {
    /// Starts a get of a member's source, from `start` on.
    pub async fn get(&self, rank: u32, start: usize, into: Dest) {
        let block = self.source.slice(start, into.len());
        transfer::start(self.waiter, self.group.team.pe(rank), block, Action::Get(into)).await;
    }

    /// Starts a put to a member's destination, from `start` on.
    pub async fn put(&self, rank: u32, start: usize, from: Source) {
        let block = self.dest.slice(start, from.len());
        transfer::start(self.waiter, self.group.team.pe(rank), block, Action::Put(from)).await;
    }

    pub async fn drain(&self) {
        transfer::drain(self.waiter).await;
    }
}
