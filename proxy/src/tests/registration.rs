//! What is registered for a transfer's local side, and what happens where that fails.

use symheap_simulator::{Conditions, Profile, Random, for_seeds};

use super::job::{Job, SIDES, at};
use super::{FIRST, get, put, set};
use crate::{Action, Memory, Request, SEGMENT_BYTES, Side};

const LEN: usize = 100_000;

fn range(bytes: &[u8]) -> std::ops::Range<usize> {
    bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len()
}

#[test]
fn symmetric_memory_is_registered_once_and_other_memory_never_on_efa() {
    for side in SIDES {
        let (job, other) = (Job::on(Profile::EFA, side, 2, &mut Random(0)), vec![1; LEN]);
        let before = job.network.counts(0).registrations;
        for round in 0..10 {
            // The source crosses into the second segment.
            let own = job.pes[0].find(0, at(SEGMENT_BYTES as usize - 40_000 - round), LEN).unwrap();
            job.submit(FIRST, 1, Request::new(at(0), Action::Put(own.source())));
            job.submit(FIRST, 1, put(LEN, &other));
            job.quiet(FIRST);
            job.submit(FIRST, 1, Request::new(at(0), Action::Get(own.dest())));
            job.quiet(FIRST);
        }
        let counts = job.network.counts(0);
        assert_eq!([counts.registrations - before, counts.writes, counts.reads], [2, 20, 20]);
    }
}

#[test]
fn read_only_memory_is_staged_in_silence_and_its_signal_follows_it() {
    for_seeds(20, |random| {
        let (job, source) = (Job::on(Profile::VERBS, Side::Host, 2, random), vec![3; LEN]);
        job.network.set_read_only(range(&source), true);
        job.submit(FIRST, 1, put(8, &source));
        job.submit(FIRST, 1, set(0, 1));
        job.until(|| job.pes[1].word(0) == 1);
        assert!(job.pes[1].holds(at(8), &source));
        job.quiet(FIRST);
        assert_eq!(job.engines[0].traffic()[0].1.writes, 0);
        assert!(job.pes[0].warnings.lock().is_empty());
    });
}

#[test]
fn a_space_may_grow_within_a_segment_that_is_registered() {
    let job = Job::on(Profile::VERBS, Side::Host, 2, &mut Random(0));
    let source = vec![3; 2 * LEN];
    for size in [2 * LEN, 3 * LEN] {
        job.pes[1].size.set(size);
        for request in [put(size - 2 * LEN, &source), set(size - 8, 1)] {
            job.submit(FIRST, 1, request);
            job.quiet(FIRST);
        }
        assert!(job.pes[1].holds(at(size - LEN), &source[..8]) && job.pes[1].word(size - 8) == 1);
    }
}

#[test]
fn keys_that_arrive_after_their_segment_was_withdrawn_are_dropped() {
    let job = Job::on(Profile::VERBS, Side::Host, 2, &mut Random(0));
    job.network.set_conditions(Conditions::IDEAL);
    for round in 1..=2 {
        job.submit(FIRST, 1, set(0, round));
        job.until(|| job.pes[1].word(0) == round);
        job.engines.iter().for_each(|engine| _ = engine.withdraw(at(0)));
        job.quiet(FIRST);
    }
}

#[test]
fn a_limit_on_locked_memory_slows_transfers_with_one_warning() {
    for profile in [Profile::VERBS, Profile::CXI] {
        let job = Job::on(profile, Side::Host, 2, &mut Random(0));
        let (source, mut dest) = (vec![3; LEN], vec![0; LEN]);
        job.network.limit_pinning(8 << 20);
        for request in [put(0, &source), get(0, &mut dest)] {
            job.submit(FIRST, 1, request);
            job.quiet(FIRST);
        }
        assert!(dest == source && job.network.counts(0).reads == 0);
        let warnings = job.pes[1].warnings.lock();
        assert!(matches!(&warnings[..], [only] if only.ends_with("(ulimit -l)")), "{warnings:?}");
    }
}
