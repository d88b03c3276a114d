//! Two-sided sends, and the lazy acknowledgements of their lane.

use symheap_simulator::{Conditions, Profile, Random, for_seeds};

use super::job::Job;
use crate::{LaneId, MAX_SEND, Side, Source};

/// Sends the bytes from PE 0 to PE 1, in two parts.
fn send(job: &Job, channel: u16, bytes: &[u8], cut: usize) {
    let (first, second) = bytes.split_at(cut);
    for (part, following) in [(first, second.len()), (second, 0)] {
        // SAFETY: a part on the host has been copied by the time that it has a receipt.
        let mut part = unsafe { Source::of(part) };
        job.until(|| {
            part.is_empty() || job.engines[0].send((1, channel), &mut part, following).is_some()
        });
    }
    job.engines[0].flush();
}

fn receive(job: &Job, channel: u16) -> Vec<u8> {
    let (queue, mut taken) = (job.engines[1].receives(), None);
    job.until(|| {
        taken = queue.take(|send| send.channel == channel);
        taken.is_some()
    });
    let received = taken.unwrap();
    assert_eq!(received.pe, 0);
    let bytes = received.bytes().to_vec();
    queue.recycle(received);
    bytes
}

#[test]
fn sends_arrive_whole_and_in_order_on_each_channel() {
    for_seeds(20, |random| {
        let job = Job::new(2, random);
        let mut sends = Vec::new();
        for turn in 0..60 {
            let most = if turn == 30 { MAX_SEND } else { random.pick(&[8, 100, 20_000]) };
            let len = most - random.below(8);
            let bytes = Vec::from_iter((0..len).map(|at| ((at + turn) % 251) as u8));
            let channel = random.below(2) as u16;
            send(&job, channel, &bytes, random.below(len));
            sends.push((channel, bytes));
        }
        sends.sort_by_key(|(channel, _)| *channel);
        assert!(sends.iter().all(|(channel, bytes)| receive(&job, *channel) == *bytes));
    });
}

#[test]
fn sends_are_acknowledged_only_on_request_or_to_keep_the_window_open() {
    let job = Job::on(Profile::EFA, Side::Host, 2, &mut Random(0));
    job.network.set_conditions(Conditions::IDEAL);
    let pass = |count| {
        for _ in 0..count {
            send(&job, 0, b"data", 0);
            receive(&job, 0);
        }
        (0..1000).for_each(|_| job.step());
        (job.network.counts(1).sends, job.engines[0].outstanding().links.len())
    };
    assert_eq!(pass(15), (0, 1));
    assert_eq!(pass(1), (1, 0));
    assert_eq!(pass(3), (1, 1));
    job.engines[0].ask_for_acknowledgements();
    assert_eq!(pass(0), (2, 0));
    assert_eq!(pass(3), (2, 1));
    job.quiet((0, LaneId::COLLECTIVES));
    assert_eq!(pass(0), (3, 0));
}
