//! How each collective's messages and hops grow with the job.
//!
//! Every PE is a node. The network is ideal and PEs are infinitely quick, so a *hop* is one
//! crossing of the network on the longest chain of them.

use symheap_simulator::{Conditions, Profile, Random, is_thorough};

use super::cluster::{Cluster, HEAP, half, input};
use crate::collective::{
    Kind, Operation, Prefix, Reduction, Signature, alltoall, broadcast, collect, fcollect,
    sync_team,
};
use crate::pe::Pe;
use crate::strided::Strided;
use crate::wait::Waiter;

/// A large array is cut into this many pieces, of the least size that a piece has.
const OWNERS: usize = 2;
const LARGE: usize = OWNERS * 4096;
/// The most 8-byte words that ride in an exchange.
const SLOT_WORDS: usize = 62;

#[derive(Clone, Copy, Debug)]
enum Collective {
    Barrier,
    Reduce(usize),
    Broadcast(usize),
    Scan,
    Fcollect,
    Collect,
    Alltoall,
}
use Collective::*;

/// What an algorithm is made of.
struct Plan {
    exchanges: usize,
    /// Rounds of puts or gets that all run at once.
    phases: usize,
    /// The puts and gets of all the phases.
    transfers: usize,
}

impl Collective {
    /// As docs/architecture.md describes it, for `n` nodes.
    fn plan(self, n: usize) -> Plan {
        let (exchanges, phases, transfers) = match self {
            Barrier | Reduce(..LARGE) | Broadcast(..LARGE) => (1, 0, 0),
            // Each owner gets its piece from all, and puts the result to all.
            Reduce(_) if n <= 512 => (2, 2, 2 * OWNERS * (n - 1)),
            // The pieces no longer fit in the scratch space, and go in halves. The first half's
            // puts overlap the second's gets.
            Reduce(_) => (2, 3, 4 * OWNERS * (n - 1)),
            Scan => (2, 2, 2 * (n - 1)),
            // Owners get their pieces from the root, and the others from them.
            Broadcast(_) if n == 2 => (2, 1, 1),
            Broadcast(_) => (3, 2, OWNERS * (n - 1)),
            Fcollect if n <= SLOT_WORDS => (1, 0, 0),
            Fcollect | Alltoall => (2, 1, n * (n - 1)),
            Collect if n <= SLOT_WORDS => (2, 1, n * (n - 1)),
            // The sizes are fetched first.
            Collect => (3, 2, 2 * n * (n - 1)),
        };
        Plan { exchanges, phases, transfers }
    }

    async fn run(self, pe: &Pe, waiter: &Waiter<'_>) {
        let (team, sum) =
            (pe.teams.world().as_ref(), Operation::of::<f64>(Reduction::Sum).unwrap());
        let (world, source, dest) =
            (team.into(), |len| input(pe, 0, len), half(pe, 1).address() as usize);
        let (word, scanned) =
            (Strided::new(8, 1, 1, [1, 1]).unwrap(), (dest, source(8).address(), 8));
        let outcome = match self {
            Barrier => sync_team(waiter, team, &Signature::new(Kind::Barrier, 0)).await,
            Reduce(len) => pe.reductions.reduce(waiter, world, (dest, source(len)), sum).await,
            Broadcast(len) => broadcast(waiter, world, (dest, source(len)), 0, true).await,
            Scan => pe.reductions.scan(waiter, world, scanned, sum, Prefix::Inclusive).await,
            Fcollect => fcollect(waiter, world, dest, source(8)).await,
            Collect => collect(waiter, world, (dest, HEAP / 2), source(8)).await.map(drop),
            Alltoall => alltoall(waiter, world, (dest, source(HEAP / 2)), word).await,
        };
        outcome.unwrap();
    }

    /// Its hops, and the messages that all PEs send, acknowledgements included.
    fn measure(self, cluster: &Cluster) -> (usize, usize) {
        let sent = || (0..cluster.pes.len()).map(|pe| cluster.network.counts(pe).sends).sum();
        let before: usize = sent();
        let ticks = cluster
            .schedule(async |pe, waiter| self.run(pe, waiter).await, |_, pass| while pass() {});
        while cluster.tick() || !cluster.network.is_idle() {}
        (ticks - 1, sent() - before)
    }
}

/// The hops and messages of recursive doubling. Nodes beyond a power of two fold in and out.
fn exchange(n: usize) -> (usize, usize) {
    let rounds = n.ilog2() as usize;
    let extra = n - (1 << rounds);
    (rounds + 2 * extra.min(1), (rounds << rounds) + 2 * extra)
}

#[test]
fn messages_and_hops_grow_as_each_algorithm_says() {
    let sparse = [Barrier, Reduce(8), Broadcast(8), Reduce(LARGE), Broadcast(LARGE), Scan];
    let dense = [Fcollect, Collect, Alltoall];
    for n in [2, 3, 4, 13, 16, 64, 100, 256, 1024] {
        let cluster = Cluster::new(&Vec::from_iter(0..n), Profile::EFA, &mut Random(0));
        cluster.network.set_conditions(Conditions::IDEAL);
        for collective in sparse.iter().chain(dense.iter().filter(|_| n <= 64 || is_thorough())) {
            let (hops, messages) = collective.measure(&cluster);
            let case = format!("{collective:?} on {n} PEs: {hops} hops, {messages} messages");
            println!("{case}");
            let (Plan { exchanges, phases, transfers }, each) = (collective.plan(n), exchange(n));
            // A phase is a round trip. Uneven exchanges let some nodes start the next one early.
            let most = exchanges * each.0 + 2 * phases;
            let least = if n.is_power_of_two() { most } else { most - 2 * exchanges };
            assert!((least..=most).contains(&hops), "{case}");
            // Each is answered once, by a message of its own if there is none to ride on.
            let requests = exchanges * each.1 + transfers;
            assert!((requests..=2 * requests).contains(&messages), "{case}");
        }
    }
}

#[test]
fn only_leaders_speak_for_their_nodes() {
    let nodes = Vec::from_iter((0..32).map(|pe| pe / 4));
    let cluster = Cluster::new(&nodes, Profile::EFA, &mut Random(0));
    for collective in [Barrier, Reduce(8), Broadcast(8), Reduce(LARGE), Broadcast(LARGE)] {
        collective.measure(&cluster);
    }
    let speakers = (0..32).filter(|pe| cluster.network.counts(*pe).sends > 0);
    assert!(speakers.eq((0..32).step_by(4)));
}
