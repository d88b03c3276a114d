//! Random programs on random fabrics, sound and broken.
//!
//! `scripts/planted.sh` runs two of these tests against an engine with a fault planted in it.

use symheap_simulator::{Conditions, Profile, Random, for_seeds};

use super::job::Job;
use super::model;
use crate::{Fault, Side};

fn job(random: &mut Random) -> Job {
    Job::new(2 + random.below(3) as u32, random)
}

fn one_program(random: &mut Random) {
    let job = job(random);
    // The limit leaves room for the messages' buffers, and for one segment or none.
    job.network.limit_pinning(random.pick(&[
        usize::MAX,
        usize::MAX,
        usize::MAX,
        8 << 20,
        40 << 20,
    ]));
    model::pass(&job, random, || {});
}

#[test]
fn random_programs_match_the_model() {
    for_seeds(300, one_program);
}

#[test]
fn a_seed_replays_exactly() {
    for_seeds(8, |Random(seed)| {
        let trace = || {
            let random = &mut Random(*seed);
            let (job, mut trace) = (job(random), Vec::new());
            model::pass(&job, random, || trace.push(job.network.counts(1)));
            trace
        };
        assert!(trace() == trace());
    });
}

#[test]
fn a_failed_transfer_is_a_fault_that_names_the_peer() {
    for_seeds(100, |random| {
        let job = job(random);
        job.network.fail_after(random.below(12));
        // The program may end before the failure of its last acknowledgement is seen.
        let mut fault = model::run(&job, random, || {});
        while fault.is_none() {
            job.step();
            fault = job.fault();
        }
        let failure = job.network.failure().expect("a fault without a failure");
        let Some((pe, Fault::Provider(error))) = fault else { panic!("{fault:?}") };
        assert_eq!(pe, failure.from);
        let names_peer = error.to_string().contains(&format!("toward PE {}:", failure.to));
        assert!(names_peer || failure.was_injected, "{error}");
    });
}

#[test]
fn random_programs_match_the_model_on_a_fabric_that_refuses_nothing() {
    for_seeds(40, |random| {
        let job = Job::on(Profile::EFA, Side::Host, 2, random);
        job.network.set_conditions(Conditions::IDEAL);
        model::pass(&job, random, || {});
    });
}
