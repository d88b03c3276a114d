//! Many PEs stepped by one thread, in layouts and numbers that a small machine cannot launch.

use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parking_lot::Mutex;
use symheap_proxy::libfabric::{Endpoint, Reach};
use symheap_proxy::{Fabric, Side};
use symheap_simulator::{LIBRARY, Network, Profile, Random, Weather, for_seeds, is_thorough};

use super::*;
use crate::layout::Layout;
use crate::pe::{Job, Parts};
use crate::space::{Sizes, Spaces};
use crate::strided::Strided;
use crate::team::SYSTEM_BYTES;

const HEAP: usize = 1 << 20;

#[derive(Default)]
struct NoJob(crate::watch::Waits);

impl Job for NoJob {
    fn fail(&self, report: String) -> ! {
        panic!("{report}")
    }
    fn is_ending(&self, _: Duration) -> bool {
        false
    }
    fn exit_if_over(&self) {}
    fn waits(&self) -> &crate::watch::Waits {
        &self.0
    }
}

fn connect(npes: u32) -> Fabric {
    let mut endpoint =
        Endpoint::open_in(&LIBRARY, None, Reach::Network(None), npes, false).unwrap();
    for pe in 0..npes {
        // SAFETY: it is that PE's address.
        unsafe { endpoint.add_peer(pe, &Network::address(pe)) }.unwrap();
    }
    Fabric { provider: Box::new(endpoint), token: 1 }
}

/// Runs `body` on a PE for each entry of `nodes`, and returns the most messages that one sent.
fn simulate(
    nodes: &[usize],
    network: &Network,
    random: &mut Random,
    body: impl AsyncFn(&Call),
) -> u64 {
    // Each engine has two descriptors.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let layout = Layout::new(nodes, None);
    let files: Vec<_> = (0..=*nodes.iter().max().unwrap())
        .map(|_| memfd_create("test", MFdFlags::empty()).unwrap())
        .collect();
    let make = |me: usize| {
        let sizes = Sizes { statics: 0, system: SYSTEM_BYTES, heap: HEAP };
        let spaces = Spaces::map(&files[nodes[me]], &layout, me as u32, sizes, None).unwrap();
        spaces.set_heap_size(Side::Host, HEAP);
        let (layout, job, fabric) =
            (layout.clone(), Arc::new(NoJob::default()), Some(connect(layout.npes())));
        let (heap_capacity, crowded, multithreaded) = (HEAP, false, false);
        Pe::new(Parts {
            me: me as u32,
            layout,
            job,
            spaces,
            heap_capacity,
            wanted_heap: 0,
            fabric,
            crowded,
            multithreaded,
        })
        .unwrap()
    };
    let pes: Vec<_> = (0..nodes.len()).map(make).collect();
    let calls: Vec<_> = pes.iter().map(|pe| Call::new(pe, c"test".into())).collect();
    let mut bodies: Vec<_> = calls.iter().map(|call| Some(Box::pin(body(call)))).collect();
    let (context, mut running) = (&mut Context::from_waker(Waker::noop()), nodes.len());
    // A PE that has found nothing to do looks again less often, until the network wakes it.
    let (mut idle, mut refusals) = (vec![0; nodes.len()], vec![0; nodes.len()]);
    while running > 0 {
        network.tick();
        for me in 0..nodes.len() {
            if !(random.one_in(1 + idle[me]) || network.is_readable(me)) {
                continue;
            }
            let moved = pes[me].engine.drive();
            let finished = bodies[me].take_if(|body| body.as_mut().poll(context).is_ready());
            running -= usize::from(finished.is_some());
            let refused = network.counts(me).refusals;
            let is_busy = std::mem::replace(&mut refusals[me], refused) != refused || moved;
            idle[me] = if is_busy { 1 } else { (idle[me] + 1).min(64) };
        }
    }
    pes.iter().map(|pe| pe.engine.counts().messages).max().unwrap()
}

/// One node, a node each, nodes dealt round-robin, and uneven ones.
fn layouts() -> [Vec<usize>; 4] {
    [
        vec![0; 45],
        (0..37).collect(),
        (0..70).map(|pe| pe % 11).collect(),
        (0..50usize).map(|pe| pe.isqrt()).collect(),
    ]
}

/// The heap's first half is a source and its second a destination, as arrays of `f64`.
fn half(call: &Call, half: usize) -> *mut f64 {
    call.pe.spaces().in_heap(Side::Host, half * HEAP / 2).local().cast()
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
        call.scan(world, (array, array, len), sum, prefix).await.unwrap();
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
    nodes: &[usize],
    counts: &[usize],
    piece: Option<usize>,
    network: &Network,
    random: &mut Random,
) {
    let (root, arrivals) = (random.below(nodes.len()), Mutex::new(0));
    let inexact: Vec<_> = counts.iter().map(|_| Mutex::default()).collect();
    simulate(nodes, network, random, async |call| {
        *arrivals.lock() += 1;
        call.barrier(Signature::new(Kind::Barrier, 0)).await.unwrap();
        assert_eq!(*arrivals.lock(), nodes.len());
        for (count, inexact) in counts.iter().zip(&inexact) {
            combine(call, *count, root, inexact).await;
        }
        if let Some(piece) = piece {
            concatenate(call, piece).await;
        }
    });
}

#[test]
fn simulated_collectives_agree_with_their_definitions_in_any_layout() {
    for_seeds(4, |random| {
        let nodes = &layouts()[random.0 as usize % 4];
        let network = Network::new(Profile::random(random), random);
        check_collectives(nodes, &[1, 62, 63, 1100], Some(random.pick(&[1, 9])), &network, random);
    });
}

#[test]
fn simulated_collectives_agree_with_their_definitions_on_any_fabric() {
    for_seeds(100, |random| {
        let nodes: Vec<_> = (0..2 + random.below(6)).map(|_| random.below(5)).collect();
        let count = random.pick(&[1, 7, 62, 63, 2500, 8000]);
        let network = Network::new(Profile::random(random), random);
        check_collectives(&nodes, &[count], Some(count), &network, random);
    });
}

/// A million pairs of PEs need 3 GB for their links, so CI leaves out the collectives that use them.
#[test]
fn simulated_collectives_work_on_1024_pes() {
    let nodes: Vec<_> = (0..1024).map(|pe| pe / 4).collect();
    let piece = is_thorough().then_some(1);
    let random = &mut Random(0);
    let network = Network::new(Profile::VERBS, random);
    network.set_weather(Weather { refusals: 5, delay: 1 });
    check_collectives(&nodes, &[1, 63], piece, &network, random);
}

#[test]
fn a_meeting_costs_a_node_a_logarithm_of_messages() {
    let (nodes, random) = (Vec::from_iter((0..256).map(|pe| pe / 2)), &mut Random(0));
    let network = Network::new(Profile::VERBS, random);
    network.set_weather(Weather::CALM);
    let messages = simulate(&nodes, &network, random, async |call| {
        call.barrier(Signature::new(Kind::Barrier, 0)).await.unwrap()
    });
    // Seven rounds, and at most one acknowledgement for each.
    assert!((7..=14).contains(&messages), "{messages}");
}
