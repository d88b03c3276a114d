//! Puts and signals that go from NIC to memory, and those that must not.

use symheap_simulator::{Conditions, Profile, Random, for_seeds};

use super::job::{Job, SIDES, at};
use super::{FIRST, add, put, set};
use crate::{Request, Side};

const SIGNAL: usize = 1 << 20;

/// A job whose PE 0 has had the chance to learn PE 1's keys.
fn warm(profile: Profile, side: Side, random: &mut Random) -> Job {
    let job = Job::on(profile, side, 2, random);
    job.network.set_conditions(Conditions::IDEAL);
    job.submit(FIRST, 1, set(SIGNAL, 0));
    job.quiet(FIRST);
    job
}

/// Whether the requests finish while only PE 0's engine runs. Either way they finish afterwards.
fn finish_with_no_thread_at_the_target(job: &Job, requests: &[Request]) -> bool {
    let engine = &job.engines[0];
    for (index, mut request) in requests.iter().copied().enumerate() {
        engine.submit(FIRST.1, 1, &mut request, index + 1 < requests.len()).unwrap();
    }
    let epoch = engine.fence(FIRST.1).unwrap();
    let is_quiet = (0..1000).any(|_| {
        job.network.tick();
        job.serve(0);
        engine.is_quiet(FIRST.1, epoch, None)
    });
    if !is_quiet {
        job.quiet(FIRST);
    }
    is_quiet
}

#[test]
fn a_put_with_a_signal_that_sets_needs_no_thread_where_writes_are_in_order() {
    for_seeds(60, |random| {
        let (side, needs_flush) = (random.pick(&SIDES), random.one_in(2));
        let profile = random.pick(&[Profile::VERBS, Profile::CXI, Profile::EFA]);
        let job = warm(Profile { needs_flush, ..profile }, side, random);
        let data = vec![9; random.pick(&[1, 8, 4096, 16_336, 100_000])];
        let is_offloaded = profile.order != 0 && (side == Side::Host || !needs_flush);
        if is_offloaded || data.len() < 100_000 {
            let requests = [put(0, &data), set(SIGNAL, 5)];
            assert_eq!(finish_with_no_thread_at_the_target(&job, &requests), is_offloaded);
            assert!(job.pes[1].holds(at(0), &data) && job.pes[1].word(SIGNAL) == 5);
            assert_eq!(job.engines[0].traffic()[0].1.offloaded, 2 * u64::from(is_offloaded));
        }
    });
}

#[test]
fn a_signal_that_adds_and_a_burst_go_as_one_message() {
    let burst = Vec::from_iter((0..100).map(|at| put(at * 8, &[1; 8])));
    for requests in [&[put(0, &[1; 8]), add(SIGNAL)][..], &burst] {
        let job = warm(Profile::CXI, Side::Host, &mut Random(0));
        let before = job.network.counts(0);
        assert!(!finish_with_no_thread_at_the_target(&job, requests));
        let after = job.network.counts(0);
        assert_eq!([after.sends - before.sends, after.writes], [1, 0]);
    }
}

#[test]
fn a_stream_of_puts_is_packed_even_if_each_pass_finds_only_a_few() {
    let job = warm(Profile::VERBS, Side::Host, &mut Random(0));
    for round in 0..200 {
        (0..3).for_each(|at| _ = job.submit(FIRST, 1, put((3 * round + at) * 8, &[1; 8])));
        for _ in 0..2 {
            job.engines[0].drive();
            job.step();
        }
    }
    job.quiet(FIRST);
    let posts = job.engines[0].counts().messages;
    assert!(posts <= 250, "600 puts in 200 rounds took {posts} posts");
}

/// A NIC may finish each put before the next. Only a message then lets a burst build up.
#[test]
fn a_run_of_puts_that_nobody_waits_for_is_not_offloaded_for_ever() {
    for (signals, quiets, messages) in [(false, false, 5), (true, false, 0), (false, true, 0)] {
        let job = warm(Profile::VERBS, Side::Host, &mut Random(0));
        let before = job.network.counts(0).sends;
        for round in 0..40 {
            job.engines[0].submit(FIRST.1, 1, &mut put(0, &[1; 8]), signals).unwrap();
            signals.then(|| job.submit(FIRST, 1, set(SIGNAL, round)));
            quiets.then(|| job.quiet(FIRST));
            job.until(|| job.engines[0].outstanding().links.is_empty());
        }
        assert_eq!(job.network.counts(0).sends - before, messages);
    }
}
