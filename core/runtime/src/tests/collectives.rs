//! Each collective against its definition.

use parking_lot::Mutex;
use symheap_base::Costs;
use symheap_simulator::{Conditions, Profile, Random, for_seeds, is_thorough};

use super::cluster::{Cluster, HEAP, half, input};
use crate::buffer::Input;
use crate::collective::{
    Algorithm, Kind, Model, Operation, Prefix, Reduction, Signature, alltoall, broadcast, collect,
    fcollect, sync_team,
};
use crate::history::MOST_AHEAD;
use crate::pe::Pe;
use crate::strided::Strided;
use crate::wait::Waiter;

/// One node, a node each, nodes dealt round-robin, and uneven ones.
fn layouts() -> [Vec<usize>; 4] {
    [
        vec![0; 45],
        (0..37).collect(),
        (0..70).map(|pe| pe % 11).collect(),
        (0..50usize).map(|pe| pe.isqrt()).collect(),
    ]
}

/// Fills the source, and returns the arguments of a collective on it, in place or not.
fn fill(pe: &Pe, into: usize, count: usize, value: impl Fn(usize) -> f64) -> (usize, Input) {
    let values = Vec::from_iter((0..count).map(value));
    half(pe, 0).dest().slice(0, 8 * count).write(bytemuck::cast_slice(&values));
    (half(pe, into).address() as usize, input(pe, 0, 8 * count))
}

fn contents(pe: &Pe, of: usize, count: usize) -> Vec<f64> {
    let mut values = vec![0.0; count];
    half(pe, of).source().slice(0, 8 * count).read(bytemuck::cast_slice_mut(&mut values));
    values
}

#[track_caller]
fn check(pe: &Pe, of: usize, count: usize, value: impl Fn(usize) -> usize) {
    let mut seen = contents(pe, of, count).into_iter().zip(0..);
    assert_eq!(
        seen.find(|(seen, at)| *seen != value(*at) as f64),
        None,
        "on PE {}",
        pe.transport.me()
    );
}

/// The collectives whose traffic grows no faster than the team.
async fn combine(
    pe: &Pe,
    waiter: &Waiter<'_>,
    count: usize,
    root: usize,
    inexact: &Mutex<Option<Vec<f64>>>,
) {
    let (world, me) = (pe.teams.world().as_ref().into(), pe.transport.me() as usize);
    let sum = Operation::of::<f64>(Reduction::Sum).unwrap();
    let mine = || fill(pe, 0, count, |index| (me + index) as f64);
    let sums = |pes: usize| move |index| pes * index + (pes * pes - pes) / 2;

    pe.reductions.reduce(waiter, world, mine(), sum).await.unwrap();
    check(pe, 0, count, sums(pe.transport.npes() as usize));
    let apart = fill(pe, 1, count, |index| (me + index) as f64);
    pe.reductions.reduce(waiter, world, apart, sum).await.unwrap();
    check(pe, 1, count, sums(pe.transport.npes() as usize));
    check(pe, 0, count, |index| me + index);
    broadcast(waiter, world, mine(), root as i32, true).await.unwrap();
    check(pe, 0, count, |index| root + index);
    for (prefix, pes) in [(Prefix::Exclusive, me), (Prefix::Inclusive, me + 1)] {
        let (array, _) = mine();
        pe.reductions.scan(waiter, world, (array, array, 8 * count), sum, prefix).await.unwrap();
        check(pe, 0, count, sums(pes));
    }
    let fractions = fill(pe, 0, count, |index| 1.0 / (1 + me + index) as f64);
    pe.reductions.reduce(waiter, world, fractions, sum).await.unwrap();
    let result = contents(pe, 0, count);
    assert!(*inexact.lock().get_or_insert_with(|| result.clone()) == result, "the bits differ");
}

/// The collectives in which every member addresses every other.
async fn concatenate(pe: &Pe, waiter: &Waiter<'_>, count: usize) {
    let (world, me) = (pe.teams.world().as_ref().into(), pe.transport.me() as usize);
    let npes = pe.transport.npes() as usize;

    let (dest, piece) = fill(pe, 1, count, |index| (me * count + index) as f64);
    fcollect(waiter, world, dest, piece).await.unwrap();
    check(pe, 1, npes * count, |index| index);

    // Odd PEs give nothing.
    let (dest, piece) =
        fill(pe, 1, count * (1 - me % 2), |index| (7 + me / 2 * count + index) as f64);
    let total = collect(waiter, world, (dest, HEAP / 2), piece).await.unwrap();
    assert_eq!(total, 8 * count * npes.div_ceil(2));
    check(pe, 1, total / 8, |index| 7 + index);

    let arrays = fill(pe, 1, npes * count, |index| (index * npes + me) as f64);
    let shape = Strided::new(8, count, 1, [count as isize; 2]).unwrap();
    alltoall(waiter, world, arrays, shape).await.unwrap();
    check(pe, 1, npes * count, |index| (me * count + index % count) * npes + index / count);
}

/// Runs the collectives on arrays of each of the `counts`, and of `piece` for each pair of PEs.
fn check_collectives(
    cluster: &Cluster,
    counts: &[usize],
    piece: Option<usize>,
    random: &mut Random,
) {
    let (root, arrivals) = (random.below(cluster.pes.len()), Mutex::new(0));
    let inexact: Vec<_> = counts.iter().map(|_| Mutex::default()).collect();
    cluster.run(random, async |pe, waiter| {
        *arrivals.lock() += 1;
        sync_team(waiter, pe.teams.world(), &Signature::new(Kind::Barrier, 0)).await.unwrap();
        assert_eq!(*arrivals.lock(), cluster.pes.len());
        for (count, inexact) in counts.iter().zip(&inexact) {
            combine(pe, waiter, *count, root, inexact).await;
        }
        if let Some(piece) = piece {
            concatenate(pe, waiter, piece).await;
        }
    });
}

#[test]
fn collectives_agree_with_their_definitions_in_any_layout() {
    for_seeds(4, |random| {
        let nodes = layouts()[random.0 as usize % 4].clone();
        let cluster = Cluster::new(&nodes, Profile::random(random), random);
        check_collectives(&cluster, &[1, 62, 63, 249, 1100], Some(random.pick(&[1, 9])), random);
    });
}

#[test]
fn collectives_agree_with_their_definitions_on_any_fabric() {
    for_seeds(150, |random| {
        let nodes: Vec<_> = (0..2 + random.below(6)).map(|_| random.below(5)).collect();
        let count = random.pick(&[1, 7, 62, 63, 249, 700, 2500, 8000]);
        let cluster = Cluster::new(&nodes, Profile::random(random), random);
        check_collectives(&cluster, &[count], Some(count), random);
    });
}

#[test]
fn leaders_fetch_halves_whatever_their_number_and_neighbours() {
    const COUNT: usize = 2501;
    let costs =
        Costs { latency: 0.01, overhead: 1.0, bandwidth: 1e9, copy_rate: 2.5e3, cores: None };
    for_seeds(30, |random| {
        let nodes = 4 + random.below(5);
        let layout = Vec::from_iter((0..nodes + random.below(3)).map(|pe| pe % nodes));
        let model = Model { costs, nodes, members: layout.len() };
        assert_eq!(model.reduce(8 * COUNT, false).0, Algorithm::FetchedHalves);
        let cluster = Cluster::with_costs(&layout, Profile::random(random), costs, random);
        check_collectives(&cluster, &[COUNT], None, random);
    });
}

/// Nobody waits in a broadcast for a member that is late, until the credit is used up.
#[test]
fn a_root_runs_ahead_only_as_far_as_its_credit() {
    for_seeds(10, |random| {
        let nodes = Vec::from_iter(0..2 + random.below(5));
        let cluster = Cluster::with_costs(&nodes, Profile::random(random), Costs::TCP, random);
        let (count, sent, last) = (random.pick(&[1, 100]), Mutex::new(0), nodes.len() as u32 - 1);
        cluster.run(random, async |pe, waiter| {
            let me = pe.transport.me();
            if me == last {
                let mut looks = 0..;
                waiter.until(|| *sent.lock() >= MOST_AHEAD && looks.next() > Some(100)).await;
                assert_eq!(*sent.lock(), MOST_AHEAD);
            }
            for turn in 0..3 * MOST_AHEAD {
                let arrays = fill(pe, 0, count, |index| (turn + index + me as usize) as f64);
                broadcast(waiter, pe.teams.world().as_ref().into(), arrays, 0, true).await.unwrap();
                check(pe, 0, count, |index| turn + index);
                *sent.lock() += usize::from(me == 0);
            }
        });
    });
}

/// A million pairs of PEs need 3 GB of links, so CI leaves out the collectives that use them.
#[test]
fn collectives_work_on_1024_pes() {
    let nodes: Vec<_> = (0..1024).map(|pe| pe / 4).collect();
    let piece = is_thorough().then_some(1);
    let random = &mut Random(0);
    let cluster = Cluster::with_costs(&nodes, Profile::VERBS, Costs::HARDWARE, random);
    cluster.network.set_conditions(Conditions { refusals: 5, delay: 1 });
    check_collectives(&cluster, &[1, 63], piece, random);
}
