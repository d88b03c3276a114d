//! The real engine, over a provider that reorders and refuses and a GPU that finishes late.

mod fabric;
mod gpu;
mod job;
mod rings;

use std::ptr;

use job::{Job, SPACE_BYTES, TOKEN, at};

use crate::descriptor::{Amo, Descriptor, Op};
use crate::{Action, Atomic, Fault, LaneId, Request};

const SEEDS: std::ops::Range<u64> = 0..24;
const FIRST: (usize, LaneId) = (0, LaneId::DEFAULT);
/// Around the largest packed record, the largest transfer, and well over both.
const SIZES: [usize; 8] = [1, 8, 777, 16_336, 16_337, 100_000, 100_001, 250_000];

fn put(offset: usize, data: &[u8]) -> Request {
    Request::new(at(offset), data.len(), Action::Put { source: data.as_ptr() })
}

fn add(offset: usize, old: *mut u64) -> Request {
    Request::new(
        at(offset),
        8,
        Action::Atomic { atomic: Atomic::new(Amo::Add, 1), old: old.cast() },
    )
}

#[test]
fn a_signal_never_overtakes_its_data() {
    for seed in SEEDS {
        let mut job = Job::new(2, seed);
        let blocks: Vec<_> =
            (1..=16).map(|fill| vec![fill; SIZES[job.random.below(SIZES.len())]]).collect();
        let offset = |index: usize| 64 + index * 250_000;
        let mut checked = 0;
        let mut check = |job: &Job| {
            while checked < job.homes[1].word(0) as usize {
                assert!(
                    job.homes[1].bytes(offset(checked), blocks[checked].len()) == blocks[checked],
                    "seed {seed}"
                );
                checked += 1;
            }
            checked == blocks.len()
        };
        for (index, block) in blocks.iter().enumerate() {
            job.submit(FIRST, 1, put(offset(index), block));
            job.submit(FIRST, 1, add(0, ptr::null_mut()));
            check(&job);
        }
        job.until(check);
    }
}

#[test]
fn a_fence_orders_puts_and_gets_of_any_size_on_the_same_bytes() {
    for seed in SEEDS {
        let mut job = Job::new(2, seed);
        // The range crosses the end of the first segment.
        let offset = (32 << 20) - 20_000;
        let blocks: Vec<_> =
            (1..=12).map(|fill| vec![fill; SIZES[job.random.below(SIZES.len())]]).collect();
        let (mut expected, mut fetched) = (vec![0; 250_000], vec![0xff_u8; 250_000]);
        for block in &blocks {
            job.submit(FIRST, 1, put(offset, block));
            job.engines[0].fence(LaneId::DEFAULT);
            expected[..block.len()].copy_from_slice(block);
        }
        let get =
            Request::new(at(offset), fetched.len(), Action::Get { dest: fetched.as_mut_ptr() });
        let ticket = job.submit(FIRST, 1, get);
        job.until(|job| job.engines[0].has_finished(LaneId::DEFAULT, ticket));
        assert!(fetched == expected, "seed {seed}");
        let is_staged = seed.is_multiple_of(3) && seed % 5 >= 3;
        assert_eq!(job.wires.lock().ports[0].transfers == 0, is_staged, "seed {seed}");
        assert!(!is_staged || job.homes[1].gpu.copied() > fetched.len());
    }
}

#[test]
fn a_released_source_can_be_reused() {
    for seed in SEEDS {
        let mut job = Job::new(2, seed);
        let mut source = vec![7; 250_000];
        let ticket = job.submit(FIRST, 1, put(0, &source));
        job.until(|job| job.engines[0].has_released(LaneId::DEFAULT, ticket));
        source.fill(9);
        job.quiet(FIRST);
        assert!(job.homes[1].bytes(0, source.len()).iter().all(|byte| *byte == 7), "seed {seed}");
    }
}

#[test]
fn every_fetch_of_an_all_to_one_burst_is_answered_once() {
    for seed in SEEDS.step_by(5) {
        let mut job = Job::new(5, seed);
        let senders: Vec<_> = (1..5).flat_map(|pe| [(pe, LaneId(0)), (pe, LaneId(511))]).collect();
        let mut olds = vec![u64::MAX; 4000];
        for (index, old) in olds.iter_mut().enumerate() {
            job.submit(senders[index % senders.len()], 0, add(8, old));
        }
        senders.iter().for_each(|sender| job.quiet(*sender));
        olds.sort_unstable();
        assert!(olds.into_iter().eq(0..4000), "seed {seed}");
    }
}

#[test]
fn replies_that_outgrow_their_buffers_wait_their_turn() {
    let mut job = Job::new(2, 1);
    let pattern: Vec<u8> = (0..16_000).map(|index| index as u8).collect();
    job.submit(FIRST, 1, put(0, &pattern));
    let mut copies = vec![vec![0u8; pattern.len()]; 300];
    for copy in &mut copies {
        job.submit(
            FIRST,
            1,
            Request::new(at(0), copy.len(), Action::Get { dest: copy.as_mut_ptr() }),
        );
    }
    job.quiet(FIRST);
    assert!(copies.iter().all(|copy| *copy == pattern));
}

#[test]
fn a_refused_burst_is_bounded_and_goes_on_with_no_completion_to_prompt_it() {
    let mut job = Job::new(2, 1);
    job.wires.lock().refusals = 100;
    // SAFETY: an atomic that fetches nothing borrows nothing.
    let submit = || unsafe {
        job.engines[0].submit(LaneId::DEFAULT, 1, &mut add(0, ptr::null_mut()), false)
    };
    let accepted = std::iter::from_fn(submit).take(1 << 20).count() as u64;
    assert!((1000..1 << 20).contains(&accepted), "{accepted}");
    job.wires.lock().refusals = 0;
    job.until(|job| job.homes[1].word(0) == accepted);
    assert!(job.engines[0].counts().messages * 100 < accepted, "small operations are packed");
}

#[test]
fn a_target_that_stops_driving_has_acknowledged_an_origin_that_quiets() {
    let mut job = Job::new(2, 1);
    job.wires.lock().refusals = 0;
    for round in 1..20 {
        job.submit(FIRST, 1, add(0, ptr::null_mut()));
        let epoch = job.engines[0].fence(LaneId::DEFAULT).unwrap();
        let is_quiet = |job: &Job| job.engines[0].is_quiet(LaneId::DEFAULT, epoch, None);
        assert!(!is_quiet(&job));
        // The first round shows that this origin quiets.
        job.until(|job| job.homes[1].word(0) == round && (round > 1 || is_quiet(job)));
        (0..100).for_each(|_| _ = job.engines[0].drive());
        assert!(is_quiet(&job), "round {round}");
    }
}

/// The faults that one forged message causes on PE 1, whose first word it must not change.
fn forge(token: u64, descriptor: Descriptor, payload: &[u8]) -> Vec<Fault> {
    let mut job = Job::new(2, 1);
    let header = [token, 0, 1, 0];
    let message = [bytemuck::bytes_of(&header), bytemuck::bytes_of(&descriptor), payload].concat();
    job.wires.lock().ports[1].arrived.push(message);
    (0..200).for_each(|_| job.step());
    assert!(job.wires.lock().ports[1].arrived.is_empty());
    assert_eq!((job.homes[1].word(0), job.homes[1].word(SPACE_BYTES - 8)), (0, 0));
    std::mem::take(&mut job.homes[1].faults.lock())
}

#[test]
fn bad_messages_never_reach_memory() {
    let put = |offset, len| Descriptor::new(Op::Put, at(offset), len);
    let misaligned = Descriptor { amo: Amo::Swap as u8, ..Descriptor::new(Op::Atomic, at(1), 8) };
    assert!(forge(TOKEN + 1, put(0, 8), &[1; 8]).is_empty());
    for descriptor in [
        put(SPACE_BYTES - 4, 8),
        put(usize::MAX, 8),
        Descriptor { space: 256, ..put(0, 8) },
        misaligned,
    ] {
        assert!(matches!(
            forge(TOKEN, descriptor, &[1; 8])[..],
            [Fault::OutOfBounds { origin: 0, .. }]
        ));
    }
    for descriptor in
        [put(0, 16), Descriptor { op: 99, ..put(0, 8) }, Descriptor::new(Op::Reply, at(0), 8)]
    {
        assert!(matches!(
            forge(TOKEN, descriptor, &[1; 8])[..],
            [Fault::Protocol { origin: 0, .. }]
        ));
    }
}
