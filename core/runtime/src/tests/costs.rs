//! How each collective's messages and steps grow with the job.
//!
//! Every PE is a node. The network is calm and PEs are infinitely quick, so a *step* is one
//! crossing of the network on the longest chain of them.

use symheap_simulator::{Profile, Random, Weather, is_thorough};

use super::cluster::{Cluster, HEAP, half};
use crate::collective::{Kind, Operation, Prefix, Reduction, Signature};
use crate::strided::Strided;
use crate::wait::Call;

/// A large array is cut into this many pieces, of the least size that a piece has.
const OWNERS: usize = 2;
const LARGE: usize = OWNERS * 4096;
/// The most 8-byte words that ride in a meeting.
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
    meetings: usize,
    /// Rounds of puts or gets that all run at once.
    phases: usize,
    /// The puts and gets of all the phases.
    transfers: usize,
}

impl Collective {
    /// As docs/architecture.md describes it, for `n` nodes.
    fn plan(self, n: usize) -> Plan {
        let (meetings, phases, transfers) = match self {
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
        Plan { meetings, phases, transfers }
    }

    async fn run(self, call: &Call<'_>) {
        let world = call.pe.world().as_ref().into();
        let sum = Operation::of::<f64>(Reduction::Sum).unwrap();
        let (source, dest) = (half(call, 0).cast::<u8>().cast_const(), half(call, 1) as usize);
        let word = Strided::new(8, 1, 1, [1, 1]).unwrap();
        // SAFETY: the source is half of the heap.
        let outcome = unsafe {
            match self {
                Barrier => call.barrier(Signature::new(Kind::Barrier, 0)).await,
                Reduce(len) => call.reduce(world, (dest, source, len), sum).await,
                Broadcast(len) => call.broadcast(world, (dest, source, len), 0, true).await,
                Scan => call.scan(world, (dest, source as usize, 8), sum, Prefix::Inclusive).await,
                Fcollect => call.fcollect(world, (dest, source, 8)).await,
                Collect => call.collect(world, (dest, source, 8), HEAP / 2).await.map(drop),
                Alltoall => call.alltoall(world, dest, source, word).await,
            }
        };
        outcome.unwrap();
    }

    /// Its steps, and the messages that all PEs send, acknowledgements included.
    fn measure(self, cluster: &Cluster) -> (usize, usize) {
        let sent = || (0..cluster.pes.len()).map(|pe| cluster.network.counts(pe).sends).sum();
        let before: usize = sent();
        let ticks = cluster.schedule(async |call| self.run(call).await, |_, pass| while pass() {});
        while cluster.step() || !cluster.network.is_idle() {}
        (ticks - 1, sent() - before)
    }
}

/// The steps and messages of recursive doubling. Nodes beyond a power of two fold in and out.
fn meeting(n: usize) -> (usize, usize) {
    let rounds = n.ilog2() as usize;
    let extra = n - (1 << rounds);
    (rounds + 2 * extra.min(1), (rounds << rounds) + 2 * extra)
}

#[test]
fn messages_and_steps_grow_as_each_algorithm_says() {
    let sparse = [Barrier, Reduce(8), Broadcast(8), Reduce(LARGE), Broadcast(LARGE), Scan];
    let dense = [Fcollect, Collect, Alltoall];
    for n in [2, 3, 4, 13, 16, 64, 100, 256, 1024] {
        let cluster = Cluster::new(&Vec::from_iter(0..n), Profile::EFA, &mut Random(0));
        cluster.network.set_weather(Weather::CALM);
        for collective in sparse.iter().chain(dense.iter().filter(|_| n <= 64 || is_thorough())) {
            let (steps, messages) = collective.measure(&cluster);
            let case = format!("{collective:?} on {n} PEs: {steps} steps, {messages} messages");
            println!("{case}");
            let (Plan { meetings, phases, transfers }, each) = (collective.plan(n), meeting(n));
            // A phase is a round trip. Uneven meetings let some nodes start the next one early.
            let most = meetings * each.0 + 2 * phases;
            let least = if n.is_power_of_two() { most } else { most - 2 * meetings };
            assert!((least..=most).contains(&steps), "{case}");
            // Each is answered once, by a message of its own if there is none to ride on.
            let requests = meetings * each.1 + transfers;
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
