//! How each collective's messages and hops grow with the job.
//!
//! Every PE is a node. The network is ideal and PEs are infinitely quick, so a *hop* is one
//! crossing of the network on the longest chain of them.

use std::collections::BTreeSet;

use symheap_base::Costs;
use symheap_simulator::{Conditions, Profile, Random, is_thorough};

use super::cluster::{COSTS, Cluster, HEAP, half, input};
use crate::collective::{
    Algorithm, Kind, Model, Operation, Prefix, Reduction, Signature, alltoall, broadcast, collect,
    fcollect, sync_team,
};
use crate::pe::Pe;
use crate::strided::Strided;
use crate::wait::Waiter;

/// The most 8-byte words that ride in an exchange.
const SLOT_WORDS: usize = 62;
/// An array that is cut into two pieces, of the least size that a piece has.
const LARGE: usize = 2 * 4096;

/// A collective, with its bytes.
#[derive(Clone, Copy, Debug)]
enum Collective {
    Barrier,
    Reduce(usize),
    Broadcast(usize),
    Scan,
    Fcollect(usize),
    Collect(usize),
    Alltoall,
}
use Collective::*;

/// The hops and messages of recursive doubling. Nodes beyond a power of two fold in and out.
fn doubling(n: usize, rounds_each: usize) -> (usize, usize) {
    let rounds = n.ilog2() as usize;
    let extra = n - (1 << rounds);
    (rounds_each * rounds + 2 * extra.min(1), rounds_each * (rounds << rounds) + 2 * extra)
}

/// Whether a collect's piece rides beside its size.
fn fits_share(len: usize, n: usize) -> bool {
    8 + len <= 8 * (SLOT_WORDS / n)
}

impl Collective {
    fn algorithm(self, model: Model) -> Algorithm {
        match self {
            Barrier | Reduce(..=496) => model.exchange().0,
            Broadcast(..=496) => Algorithm::Tree,
            Fcollect(len) if len * model.members <= 496 => model.exchange().0,
            Reduce(len) => model.reduce(len, false).0,
            Broadcast(len) => model.broadcast(len).0,
            Scan if model.members <= SLOT_WORDS => model.exchange().0,
            Scan => Algorithm::Pieces,
            Fcollect(len) => model.concatenate(len * model.members).0,
            Collect(len) if fits_share(len, model.members) => model.exchange().0,
            Collect(len) => model.concatenate(len * model.members).0,
            Alltoall => model.alltoall(8).0,
        }
    }

    /// The most hops and messages, as docs/architecture.md describes the algorithm, for `n` nodes.
    fn bounds(self, model: Model) -> (usize, usize) {
        let n = model.nodes;
        let whole = |algorithm| match algorithm {
            Algorithm::Tree => (2 * n.ilog2() as usize, 2 * (n - 1)),
            _ => doubling(n, 1),
        };
        let sync = whole(model.exchange().0);
        let after = |syncs: usize, (hops, messages): (usize, usize)| {
            (syncs * sync.0 + hops, syncs * sync.1 + messages)
        };
        // A put between two notices needs the notice back first. The last notice shares a message
        // with so small a put.
        let trips = |len: usize| if len <= model.eager_limit() { 1 } else { 2 };
        let sizes = match self {
            Collect(len) if !fits_share(len, n) => n.div_ceil(SLOT_WORDS),
            _ => 0,
        };
        // In pieces, completing a transfer asks for acknowledgements of the exchanges too.
        let pieces = |syncs: usize, phases: usize, transfers: usize| {
            after(syncs, (2 * phases, 2 * transfers + 2 * syncs * sync.1))
        };
        match (self, self.algorithm(model)) {
            (Broadcast(len), Algorithm::Tree) => {
                let trips = if len <= 496 { 1 } else { trips(len) };
                (n.ilog2() as usize + trips - 1, trips * (n - 1))
            }
            (_, algorithm @ (Algorithm::Doubling | Algorithm::Tree)) => {
                let trips = match self {
                    Fcollect(len) if len * n > 496 => trips(len * n),
                    Collect(len) if sizes > 0 => trips(len * n),
                    _ => 1,
                };
                after(sizes, (trips * whole(algorithm).0, trips * whole(algorithm).1))
            }
            (_, Algorithm::Halving) if trips(LARGE) == 1 => doubling(n, 2),
            // The notices that say a leader is ready are off the longest chain.
            (_, Algorithm::Halving) => (doubling(n, 2).0, doubling(n, 3).1 + n),
            // A round has a notice, a get and a put. Either may take two messages, and ask for an
            // acknowledgement.
            (_, Algorithm::FetchedHalves) => (doubling(n, 6).0 + 4, doubling(n, 8).1 + 4 * n),
            (_, Algorithm::Sends) => (1, n * (n - 1)),
            (_, Algorithm::Puts) => after(sizes.max(1), (1, n * (n - 1))),
            // Above 512 nodes, a piece goes through the scratch space in halves.
            (Reduce(_), _) => pieces(2, 3, 8 * (n - 1)),
            (Broadcast(len), _) => pieces(3, 2, len / 4096 * (n - 1)),
            _ => pieces(2, 2, 2 * (n - 1)),
        }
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
            Fcollect(len) => fcollect(waiter, world, dest, source(len)).await,
            Collect(len) => collect(waiter, world, (dest, HEAP / 2), source(len)).await.map(drop),
            Alltoall => alltoall(waiter, world, (dest, source(HEAP / 2)), word).await,
        };
        outcome.unwrap();
    }

    /// Its hops, and the messages that all PEs send, acknowledgements included.
    fn measure(self, cluster: &Cluster) -> (usize, usize) {
        let sent = || (0..cluster.pes.len()).map(|pe| cluster.network.counts(pe).sends).sum();
        let before: usize = sent();
        cluster.pes.iter().for_each(|pe| pe.teams.world().restore_credit(&pe.transport.broadcasts));
        let ticks = cluster
            .schedule(async |pe, waiter| self.run(pe, waiter).await, |_, pass| while pass() {});
        while cluster.tick() || !cluster.network.is_idle() {}
        let messages = sent() - before;
        // The next one starts with every window empty.
        cluster.pes.iter().for_each(|pe| pe.transport.engine().ask_for_acknowledgements());
        while cluster.tick() || !cluster.network.is_idle() {}
        (ticks - 1, messages)
    }
}

/// Checks each collective on `n` nodes, and returns them with the algorithms that they took.
fn check_bounds(n: usize, costs: Costs) -> Vec<String> {
    let sparse = [Barrier, Reduce(8), Broadcast(8), Reduce(LARGE), Broadcast(LARGE), Scan];
    let dense = [Fcollect(8), Fcollect(LARGE / n), Collect(8), Collect(LARGE / n), Alltoall];
    // Pieces pay only if every node has one.
    let in_pieces = (n == 16 && costs.bandwidth < 1e3).then_some(Broadcast(15 * 4096));
    let cluster = Cluster::with_costs(&Vec::from_iter(0..n), Profile::EFA, costs, &mut Random(0));
    cluster.network.set_conditions(Conditions::IDEAL);
    let model = Model { costs, nodes: n, members: n };
    let check = |collective: &Collective| {
        let ((hops, messages), most) = (collective.measure(&cluster), collective.bounds(model));
        let algorithm = collective.algorithm(model);
        let case =
            format!("{collective:?} by {algorithm:?} on {n} PEs: {hops} hops, {messages} messages");
        println!("{case}");
        assert!(hops <= most.0 && messages <= most.1, "{case}, against {most:?}");
        // With no transfer to complete, nothing is acknowledged.
        let is_exact = algorithm != Algorithm::Pieces && 8 * LARGE <= model.eager_limit();
        assert!(!is_exact || messages == most.1, "{case}, against {most:?}");
        format!("{} by {algorithm:?}", case.split(['(', ' ']).next().unwrap())
    };
    sparse
        .iter()
        .chain(&in_pieces)
        .chain(dense.iter().filter(|_| n <= 64 || is_thorough()))
        .map(check)
        .collect()
}

#[test]
fn messages_and_hops_grow_as_each_algorithm_says() {
    for n in [64, 100, 256, 1024] {
        check_bounds(n, Costs::HARDWARE);
    }
}

#[test]
fn each_algorithm_is_chosen_under_some_costs_and_keeps_its_bounds() {
    let cases = [2, 3, 4, 13, 16].into_iter().flat_map(|n| COSTS.map(|costs| (n, costs)));
    let chosen = BTreeSet::from_iter(cases.flat_map(|(n, costs)| check_bounds(n, costs)));
    let expected = [
        "Alltoall by Puts",
        "Alltoall by Sends",
        "Barrier by Doubling",
        "Barrier by Tree",
        "Broadcast by Pieces",
        "Broadcast by Tree",
        "Collect by Doubling",
        "Collect by Puts",
        "Collect by Tree",
        "Fcollect by Doubling",
        "Fcollect by Puts",
        "Fcollect by Tree",
        "Reduce by Doubling",
        "Reduce by FetchedHalves",
        "Reduce by Halving",
        "Reduce by Pieces",
        "Reduce by Tree",
        "Scan by Doubling",
        "Scan by Tree",
    ];
    assert_eq!(Vec::from_iter(chosen), expected);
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
