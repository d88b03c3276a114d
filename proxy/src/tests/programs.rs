//! Random programs on random fabrics, sound and broken, and with bugs planted in the engine.

use std::panic::catch_unwind;
use std::thread;

use symheap_libfabric_sys::{FI_MR_ENDPOINT, FI_MR_LOCAL, FI_MR_VIRT_ADDR};
use symheap_simulator::{Profile, Random, Weather, for_seeds};

use super::job::Job;
use super::model;
use crate::planted::{Bug, PLANTED};
use crate::{Fault, Side};

fn job(random: &mut Random) -> Job {
    Job::new(2 + random.below(3) as u32, random)
}

fn one_program(random: &mut Random) {
    model::pass(&job(random), random, || {});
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

/// What the first failure says, among the seeds that CI runs. A thread keeps the bug to itself.
fn first_failure(bug: Bug, program: fn(&mut Random)) -> Option<String> {
    let search = move || {
        PLANTED.set(Some(bug));
        // A region that is not bound to the endpoint also fails transfers to it, in some seeds first.
        let is_unbound = matches!(bug, Bug::ModeIgnored(FI_MR_ENDPOINT));
        (0..40)
            .filter_map(|seed| catch_unwind(|| program(&mut Random(seed))).err())
            .map(|panic| *panic.downcast::<String>().unwrap())
            .find(|text| !(is_unbound && text.contains("toward PE")))
    };
    thread::spawn(search).join().unwrap()
}

#[test]
fn planted_bugs_are_caught() {
    for (bug, symptom) in [
        (Bug::BacklogAwaitsCompletions, "the job hangs"),
        (Bug::RmaIgnoresFences, "wrong data"),
        (Bug::GpuWritesUnflushed, "wrong data"),
        (Bug::ModeIgnored(FI_MR_LOCAL), "lacks its descriptor"),
        (Bug::ModeIgnored(FI_MR_VIRT_ADDR), "toward PE"),
        (Bug::ModeIgnored(FI_MR_ENDPOINT), "lacks its descriptor"),
    ] {
        let failure = first_failure(bug, one_program);
        assert!(
            failure.as_ref().is_some_and(|text| text.contains(symptom)),
            "{bug:?}: {failure:?}"
        );
    }
}

#[test]
fn a_fabric_that_refuses_nothing_would_hide_the_backlogs_bug() {
    let calm = |random: &mut Random| {
        let job = Job::on(Profile::EFA, Side::Host, 2, random);
        job.network.set_weather(Weather::CALM);
        model::pass(&job, random, || {});
    };
    assert_eq!(first_failure(Bug::BacklogAwaitsCompletions, calm), None);
}
