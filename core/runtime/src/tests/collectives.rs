//! Each collective against its definition.

use parking_lot::Mutex;
use symheap_simulator::{Profile, Random, Weather, for_seeds, is_thorough};

use super::cluster::{Cluster, HEAP, half};
use crate::collective::{Kind, Operation, Prefix, Reduction, Signature};
use crate::strided::Strided;
use crate::wait::Call;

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
fn fill(
    call: &Call,
    into: usize,
    count: usize,
    value: impl Fn(usize) -> f64,
) -> (usize, *const u8, usize) {
    assert!(8 * count <= HEAP / 2);
    // SAFETY: just checked.
    (0..count).for_each(|index| unsafe { half(call, 0).add(index).write(value(index)) });
    (half(call, into) as usize, half(call, 0).cast(), 8 * count)
}

fn contents<'a>(call: &'a Call, of: usize, count: usize) -> &'a [f64] {
    assert!(8 * count <= HEAP / 2);
    // SAFETY: just checked.
    unsafe { std::slice::from_raw_parts(half(call, of), count) }
}

#[track_caller]
fn check(call: &Call, of: usize, count: usize, value: impl Fn(usize) -> usize) {
    let wrong =
        contents(call, of, count).iter().zip(0..).find(|(seen, at)| **seen != value(*at) as f64);
    assert_eq!(wrong, None, "on PE {}", call.pe.me());
}

/// The collectives whose traffic grows no faster than the team.
async fn combine(call: &Call<'_>, count: usize, root: usize, inexact: &Mutex<Option<Vec<f64>>>) {
    let (world, me) = (call.pe.world().as_ref().into(), call.pe.me() as usize);
    let sum = Operation::of::<f64>(Reduction::Sum).unwrap();
    let mine = || fill(call, 0, count, |index| (me + index) as f64);
    let sums = |pes: usize| move |index| pes * index + (pes * pes - pes) / 2;

    // SAFETY: here and below, `fill` returns arrays of its own length.
    unsafe { call.reduce(world, mine(), sum) }.await.unwrap();
    check(call, 0, count, sums(call.pe.npes() as usize));
    // SAFETY: as above.
    unsafe { call.broadcast(world, mine(), root as i32, true) }.await.unwrap();
    check(call, 0, count, |index| root + index);
    for (prefix, pes) in [(Prefix::Exclusive, me), (Prefix::Inclusive, me + 1)] {
        let (array, _, len) = mine();
        // SAFETY: the array is in the heap.
        unsafe { call.scan(world, (array, array, len), sum, prefix) }.await.unwrap();
        check(call, 0, count, sums(pes));
    }
    let fractions = fill(call, 0, count, |index| 1.0 / (1 + me + index) as f64);
    // SAFETY: as above.
    unsafe { call.reduce(world, fractions, sum) }.await.unwrap();
    let result = contents(call, 0, count);
    assert!(inexact.lock().get_or_insert_with(|| result.to_vec()) == result, "the bits differ");
}

/// The collectives in which every member addresses every other.
async fn concatenate(call: &Call<'_>, count: usize) {
    let (world, me) = (call.pe.world().as_ref().into(), call.pe.me() as usize);
    let npes = call.pe.npes() as usize;

    let piece = fill(call, 1, count, |index| (me * count + index) as f64);
    // SAFETY: here and below, `fill` returns a source of its own length.
    unsafe { call.fcollect(world, piece) }.await.unwrap();
    check(call, 1, npes * count, |index| index);

    // Odd PEs give nothing.
    let piece = fill(call, 1, count * (1 - me % 2), |index| (7 + me / 2 * count + index) as f64);
    // SAFETY: as above.
    let total = unsafe { call.collect(world, piece, HEAP / 2) }.await.unwrap();
    assert_eq!(total, 8 * count * npes.div_ceil(2));
    check(call, 1, total / 8, |index| 7 + index);

    let (dest, source, _) = fill(call, 1, npes * count, |index| (index * npes + me) as f64);
    let shape = Strided::new(8, count, 1, [count as isize; 2]).unwrap();
    // SAFETY: as above.
    unsafe { call.alltoall(world, dest, source, shape) }.await.unwrap();
    check(call, 1, npes * count, |index| (me * count + index % count) * npes + index / count);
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
    cluster.run(random, async |call| {
        *arrivals.lock() += 1;
        call.barrier(Signature::new(Kind::Barrier, 0)).await.unwrap();
        assert_eq!(*arrivals.lock(), cluster.pes.len());
        for (count, inexact) in counts.iter().zip(&inexact) {
            combine(call, *count, root, inexact).await;
        }
        if let Some(piece) = piece {
            concatenate(call, piece).await;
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
    for_seeds(100, |random| {
        let nodes: Vec<_> = (0..2 + random.below(6)).map(|_| random.below(5)).collect();
        let count = random.pick(&[1, 7, 62, 63, 248, 249, 2500, 8000]);
        let cluster = Cluster::new(&nodes, Profile::random(random), random);
        check_collectives(&cluster, &[count], Some(count), random);
    });
}

/// A million pairs of PEs need 3 GB of links, so CI leaves out the collectives that use them.
#[test]
fn collectives_work_on_1024_pes() {
    let nodes: Vec<_> = (0..1024).map(|pe| pe / 4).collect();
    let piece = is_thorough().then_some(1);
    let random = &mut Random(0);
    let cluster = Cluster::new(&nodes, Profile::VERBS, random);
    cluster.network.set_weather(Weather { refusals: 5, delay: 1 });
    check_collectives(&cluster, &[1, 63], piece, random);
}
