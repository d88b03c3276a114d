//! Members that disagree in a collective: one of them says so, and none gets through. Some may get
//! through a broadcast, but not through the collective after it.

use std::cell::RefCell;
use std::future::{pending, poll_fn};
use std::pin::pin;

use symheap_base::{Error, SmallResult};
use symheap_proxy::Side;
use symheap_simulator::{Conditions, Profile, Random, for_seeds};

use super::cluster::{Cluster, half, input};
use crate::buffer::Input;
use crate::collective::{
    Kind, Operation, Prefix, Reduction, Signature, alltoall, broadcast, check_earlier_calls,
    collect, fcollect, sync_team,
};
use crate::ordering::complete_all;
use crate::pe::Pe;
use crate::strided::Strided;
use crate::wait::Waiter;

/// Runs `body` on each PE, and tells one that it is odd. Returns the first report.
fn report(
    nodes: &[usize],
    random: &mut Random,
    body: impl AsyncFn(&Pe, &Waiter, bool) -> SmallResult<()>,
) -> String {
    let cluster = Cluster::new(nodes, Profile::random(random), random);
    let (odd, report) = (random.below(nodes.len()) as u32, RefCell::new(None));
    cluster.run(random, async |pe, waiter| {
        let work = async {
            match body(pe, waiter, pe.transport.me() == odd).await.map_err(Error::from) {
                Err(error @ (Error::Mismatch { .. } | Error::EarlierMismatch { .. })) => {
                    *report.borrow_mut() = Some(error.to_string())
                }
                other => panic!("PE {} of {nodes:?} got {other:?}", pe.transport.me()),
            }
        };
        waiter.give_up_when(work, || report.borrow().is_some()).await;
    });
    report.into_inner().unwrap()
}

/// A flat team, one with a leader, and several nodes.
fn layout(random: &mut Random) -> Vec<usize> {
    match random.below(8) {
        0 => vec![0; 33],
        1 | 2 => vec![0; 2 + random.below(4)],
        _ => (0..2 + random.below(8)).map(|_| random.below(7)).collect(),
    }
}

#[test]
fn every_bit_of_a_size_counts() {
    for_seeds(65, |random| {
        let bit = 1usize.checked_shl(random.0 as u32 % 65);
        let sizes = [100, bit.map_or(7137, |bit| 100 ^ bit)];
        let report = report(&layout(random), random, async |pe, waiter, is_odd| {
            let size = sizes[usize::from(is_odd)];
            sync_team(
                waiter,
                pe.teams.world(),
                &Signature::of_heap(Kind::Allocate, size, 1, Side::Host),
            )
            .await
        });
        assert!(sizes.iter().all(|size| report.contains(&format!(" of {size} bytes"))), "{report}");
    });
}

/// What each case's report says of the two sides.
const CASES: [[&str; 2]; 11] = [
    ["max of 8-byte signed integers", "max of 8-byte unsigned integers"],
    ["sum of 8-byte floating", "sum of 8-byte complex"],
    ["its dest at byte 524288 of the symmetric heap", "its dest at byte 524296 "],
    ["its source at byte 0 ", "its source at byte 8 "],
    ["8000 bytes from root 0", "8000 bytes from root 1"],
    ["root 0 with its source at byte 0 ", "root 0 with its source at byte 8 "],
    ["an inclusive scan", "an exclusive scan"],
    ["fcollect of 800 bytes with its dest at byte 524288", "dest at byte 524296"],
    ["a collect with its dest at byte 524288", "a collect with its dest at byte 524296"],
    ["dst 2, sst 3", "dst 4, sst 3"],
    ["dst 2, sst 3", "dst 2, sst 5"],
];

/// A broadcast, and then as much of a finalize as shows a mismatch in it.
async fn broadcast_and_finalize(
    pe: &Pe,
    waiter: &Waiter<'_>,
    source: Input,
    root: i32,
) -> SmallResult<()> {
    let (world, dest) = (pe.teams.world(), half(pe, 1).address() as usize);
    broadcast(waiter, world.as_ref().into(), (dest, source), root, true).await?;
    complete_all(waiter).await;
    sync_team(waiter, world, &Signature::new(Kind::Finalize, 0)).await?;
    check_earlier_calls(&pe.transport, true)?;
    // Another member finds it.
    pending().await
}

/// With any roots, members may all wait for each other, or none wait at all.
#[test]
fn any_choice_of_roots_is_found() {
    for_seeds(200, |random| {
        let (nodes, len) = (layout(random), random.pick(&[8, 8000, 100_000]));
        let mut roots = Vec::from_iter(nodes.iter().map(|_| random.below(nodes.len()) as i32));
        if random.one_in(3) {
            roots = Vec::from_iter(0..nodes.len() as i32);
        }
        if roots.iter().any(|root| *root != roots[0]) {
            let report = report(&nodes, random, async |pe, waiter, _| {
                let root = roots[pe.transport.me() as usize];
                broadcast_and_finalize(pe, waiter, input(pe, 0, len), root).await
            });
            assert_eq!(report.matches(&format!("{len} bytes from root")).count(), 2, "{report}");
        }
    });
}

async fn disagree(pe: &Pe, waiter: &Waiter<'_>, case: usize, is_odd: bool) -> SmallResult<()> {
    let (world, odd) = (pe.teams.world().as_ref().into(), usize::from(is_odd));
    let (source, dest) = (|len| input(pe, 0, len), half(pe, 1).address() as usize);
    let (other_source, other_dest) = (input(pe, 8 * odd, 8000), dest + 8 * odd);
    let sum = Operation::of::<f64>(Reduction::Sum).unwrap();
    let maxes = [Operation::of::<i64>, Operation::of::<u64>].map(|of| of(Reduction::Max).unwrap());
    let sums = [sum, Operation::of::<num_complex::Complex<f32>>(Reduction::Sum).unwrap()];
    let prefix = [Prefix::Inclusive, Prefix::Exclusive][odd];
    let gaps = |dst, sst| Strided::new(8, 1, 3, [dst as isize, sst as isize]).unwrap();
    let reduce = |arrays, operation| pe.reductions.reduce(waiter, world, arrays, operation);
    match case {
        0 => reduce((dest, source(8)), maxes[odd]).await,
        1 => reduce((dest, source(8)), sums[odd]).await,
        2 => reduce((other_dest, source(8000)), sum).await,
        3 => reduce((dest, other_source), sum).await,
        4 => broadcast_and_finalize(pe, waiter, source(8000), odd as i32).await,
        5 => broadcast_and_finalize(pe, waiter, other_source, 0).await,
        6 => pe.reductions.scan(waiter, world, (dest, source(8).address(), 8), sum, prefix).await,
        7 => fcollect(waiter, world, other_dest, source(800)).await,
        8 => collect(waiter, world, (other_dest, 8000), source(8)).await.map(drop),
        9 => alltoall(waiter, world, (dest, source(8000)), gaps(2 + 2 * odd, 3)).await,
        _ => alltoall(waiter, world, (dest, source(8000)), gaps(2, 3 + 2 * odd)).await,
    }
}

#[test]
fn every_argument_counts() {
    for_seeds(66, |random| {
        let case = random.0 as usize % CASES.len();
        let body =
            async |pe: &Pe, waiter: &Waiter, is_odd| disagree(pe, waiter, case, is_odd).await;
        let report = report(&layout(random), random, body);
        assert!(CASES[case].iter().all(|side| report.contains(side)), "case {case}: {report}");
    });
}

/// A wait that began again would be missing from a report that came just then.
#[test]
fn a_wait_goes_on_through_its_probe() {
    let random = &mut Random(0);
    let cluster = Cluster::new(&[0, 1], Profile::EFA, random);
    cluster.network.set_conditions(Conditions::IDEAL);
    let has_probed = || cluster.network.counts(0).sends >= 2;
    cluster.run(random, async |pe, waiter| {
        let is_late = pe.transport.me() == 1;
        waiter.until(|| !is_late || has_probed()).await;
        let signature = Signature::new(Kind::Barrier, 0);
        let mut barrier = pin!(sync_team(waiter, pe.teams.world(), &signature));
        let watched = poll_fn(|context| {
            let (had_lasted, poll) = (waiter.has_lasted(), barrier.as_mut().poll(context));
            assert!(is_late || poll.is_ready() || !had_lasted || waiter.has_lasted());
            poll
        });
        watched.await.unwrap();
    });
}
