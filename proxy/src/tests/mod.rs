//! The real engine and endpoint, over the simulated fabric and a GPU that finishes late.
//!
//! `job` and `gpu` set that up, and `model` runs random programs on it. The rest are tests.

mod counters;
mod faults;
mod gpu;
mod gpu_jobs;
mod hostile;
mod job;
mod model;
mod offload;
mod programs;
mod providers;
mod rails;
mod registration;
mod reports;
mod rings;
mod sends;
mod weak_order;

use job::{Job, at};
use symheap_simulator::{Conditions, Profile, Random, for_seeds};

use crate::descriptor::Amo;
use crate::{Action, Atomic, Dest, LaneId, Request, Side, Source};

const FIRST: (usize, LaneId) = (0, LaneId::DEFAULT);

// Every test keeps the buffers that it gives to these until their requests have finished.

fn put(offset: usize, data: &[u8]) -> Request {
    // SAFETY: see above.
    Request::new(at(offset), Action::Put(unsafe { Source::of(data) }))
}

fn get(offset: usize, dest: &mut [u8]) -> Request {
    // SAFETY: see above.
    Request::new(at(offset), Action::Get(unsafe { Dest::of(dest) }))
}

fn fetch_add(offset: usize, old: &mut u64) -> Request {
    // SAFETY: see above.
    let old = unsafe { Dest::of(bytemuck::bytes_of_mut(old)) };
    Request::new(at(offset), Action::FetchAtomic { atomic: Atomic::new(Amo::Add, 1), old })
}

fn add(offset: usize) -> Request {
    Request::new(at(offset), Action::Atomic { atomic: Atomic::new(Amo::Add, 1), width: 8 })
}

fn set(offset: usize, value: u64) -> Request {
    Request::new(at(offset), Action::Atomic { atomic: Atomic::new(Amo::Swap, value), width: 8 })
}

fn ideal_job() -> Job {
    let job = Job::on(Profile::EFA, Side::Host, 2, &mut Random(0));
    job.network.set_conditions(Conditions::IDEAL);
    job
}

#[test]
fn every_fetch_of_an_all_to_one_burst_is_answered_once() {
    for_seeds(6, |random| {
        let job = Job::new(5, random);
        let senders: Vec<_> = (1..5).flat_map(|pe| [(pe, LaneId(0)), (pe, LaneId(511))]).collect();
        let mut olds = vec![u64::MAX; 4000];
        for (index, old) in olds.iter_mut().enumerate() {
            job.submit(senders[index % senders.len()], 0, fetch_add(8, old));
        }
        senders.iter().for_each(|sender| job.quiet(*sender));
        olds.sort_unstable();
        assert!(olds.into_iter().eq(0..4000));
    });
}

#[test]
fn replies_that_outgrow_their_buffers_wait_their_turn() {
    for_seeds(4, |random| {
        let job = Job::new(2, random);
        let pattern: Vec<u8> = (0..16_000).map(|index| index as u8).collect();
        job.submit(FIRST, 1, put(0, &pattern));
        let mut copies = vec![vec![0u8; pattern.len()]; 300];
        for copy in &mut copies {
            job.submit(FIRST, 1, get(0, copy));
        }
        job.quiet(FIRST);
        assert!(copies.iter().all(|copy| *copy == pattern));
    });
}

#[test]
fn a_refused_burst_is_bounded_and_goes_on_with_no_completion_to_prompt_it() {
    let job = ideal_job();
    job.network.set_conditions(Conditions { refusals: 100, delay: 0 });
    let submit = || job.engines[0].submit(LaneId::DEFAULT, 1, &mut add(0), false);
    let accepted = std::iter::from_fn(submit).take(1 << 20).count() as u64;
    assert!((1000..1 << 20).contains(&accepted), "{accepted}");
    job.network.set_conditions(Conditions::IDEAL);
    job.until(|| job.pes[1].word(0) == accepted);
    assert!(job.engines[0].counts().messages * 100 < accepted, "small operations are packed");
}

#[test]
fn eager_passes_do_not_spend_the_window_on_tiny_messages() {
    let job = ideal_job();
    job.submit(FIRST, 1, add(0));
    job.quiet(FIRST);
    // The target makes no pass, as when it has lost its core.
    let submit = || {
        job.engines[0].drive();
        job.engines[0].submit(LaneId::DEFAULT, 1, &mut add(0), false)
    };
    let accepted = std::iter::from_fn(submit).count() as u64;
    assert!(accepted > 10_000, "{accepted}");
    job.until(|| job.pes[1].word(0) == accepted + 1);
}

#[test]
fn a_target_that_stops_driving_has_acknowledged_an_origin_that_quiets() {
    let job = ideal_job();
    for round in 1..20 {
        job.submit(FIRST, 1, add(0));
        let epoch = job.engines[0].fence(LaneId::DEFAULT).unwrap();
        let is_quiet = || job.engines[0].is_quiet(LaneId::DEFAULT, epoch, None);
        assert!(!is_quiet());
        // The first round shows that this origin quiets.
        job.until(|| job.pes[1].word(0) == round && (round > 1 || is_quiet()));
        assert_eq!(job.network.counts(1).sends as u64, round, "posted in the pass that applied it");
        job.until(is_quiet);
    }
}
