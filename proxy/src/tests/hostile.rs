//! Messages and remote CQ data that no PE of the job sent.

use bytemuck::bytes_of;
use symheap_simulator::{Random, Stray, for_seeds};

use super::job::{Job, SPACE_BYTES, TOKEN, at};
use super::model;
use crate::Fault;
use crate::descriptor::{Amo, Descriptor, Op};

/// The first message of PE 0's default lane.
fn message(token: u64, descriptor: Descriptor, payload: &[u8]) -> Vec<u8> {
    [bytes_of(&[token, 0, 1, 0]), bytes_of(&descriptor), payload].concat()
}

/// A message that is well formed, or nearly, with its fields near the edges of what is valid.
fn forged_message(token: u64, number: u64, random: &mut Random) -> Vec<u8> {
    let mut rarely =
        |usual: u64, odd: &[u64]| if random.one_in(12) { random.pick(odd) } else { usual };
    let lanes = rarely(0, &[1, 511, 512, 1 << 15, 511 << 16, 512 << 16, u32::MAX.into()]);
    let origin = rarely(0, &[1, 2, u32::MAX.into()]);
    let number = rarely(number, &[0, 0, 0, number + 1, number + 31, number + 32, u64::MAX]);
    let header = [token, origin | lanes << 32, number, rarely(0, &[1, 2, u64::MAX])];
    let mut bytes = bytes_of(&header).to_vec();
    let end = SPACE_BYTES as u64;
    for _ in 0..rarely(1, &[0, 3, 3, 40]) {
        let op = random.pick(&[Op::Put, Op::Put, Op::Get, Op::Atomic, Op::FetchAtomic, Op::Locate]);
        let (len, offset, payload) = match op {
            Op::Locate => (24, random.pick(&[0, 32 << 20]), 8),
            Op::Atomic => (random.pick(&[4, 8]), end - 8, 8),
            Op::FetchAtomic => (random.pick(&[4, 8]), end - 8, 24),
            _ => {
                let len = random.pick(&[0, 8, 64, 16_336]);
                (len, end - len, if op == Op::Put { len } else { 8 })
            }
        };
        let mut rarely =
            |usual, odd: &[u64]| if random.one_in(12) { random.pick(odd) } else { usual };
        let descriptor = Descriptor {
            op: rarely(op as u64, &[0, 5, 6, Op::Reply as u64, Op::Reply as u64, 255]) as u8,
            space: rarely(len / 8 % 2, &[0, 1, 2, 256, 65_535]) as u16,
            len: rarely(len, &[0, 1, len + 1, 16, 16_337, u32::MAX.into()]) as u32,
            offset: rarely(offset, &[0, offset + 1, offset - offset.min(1), end, !0 - len, !0]),
            amo: random.below(8) as u8,
        };
        bytes.extend_from_slice(bytes_of(&descriptor));
        bytes.append(&mut vec![0xab; payload as usize]);
    }
    if random.one_in(4) {
        random.mutate(&mut bytes);
    }
    bytes
}

#[test]
fn strangers_messages_do_not_disturb_a_job() {
    for_seeds(40, |random| {
        let (job, mut stranger) = (Job::new(2, random), random.fork());
        model::pass(&job, random, || {
            if stranger.one_in(16) {
                let guess = stranger.word();
                let token = stranger.pick(&[0, guess, TOKEN ^ 1 << (guess % 64)]);
                let bytes = forged_message(token, 1 + guess % 32, &mut stranger);
                // A mutation may hit upon a token that is one bit away.
                if !bytes.starts_with(bytes_of(&TOKEN)) {
                    job.network.deliver_stray(stranger.below(2), Stray::Message(bytes));
                }
            }
        });
        let last = at(SPACE_BYTES - 16_336);
        assert!(job.pes.iter().all(|test_pe| test_pe.holds(last, &[0; 16_336])));
    });
}

#[test]
fn strangers_cq_data_does_not_disturb_a_job() {
    for_seeds(40, |random| {
        let (job, mut stranger) = (Job::new(2, random), random.fork());
        // On a provider with fewer than 32 bits the engine ignores CQ data, but must not trip over
        // it.
        let width = if job.profile.cq_data_size == 8 { u64::MAX } else { u32::MAX.into() };
        model::pass(&job, random, || {
            // What a PE would send but for the token, what another job's does, and what a PE
            // would send on a lane that has never asked for a key.
            let plain = (stranger.below(2) << 14
                | stranger.pick(&[0, 511]) << 5
                | stranger.below(32)) as u64;
            let (other_job, idle_lane) = (plain ^ stranger.word(), plain ^ TOKEN ^ 7 << 5);
            let cq_data = stranger.pick(&[plain, other_job, idle_lane]) & width;
            job.network.deliver_stray(stranger.below(2), Stray::CqData(cq_data));
        });
    });
}

/// Delivers a message to PE 1, and returns the fault that it causes there.
fn deliver(job: &Job, message: Vec<u8>) -> Option<Fault> {
    job.network.deliver_stray(1, Stray::Message(message));
    while !job.network.is_idle() || job.engines[1].gpu().is_busy() {
        job.step();
        // PE 0 gets answers to what it never asked.
        job.pes[0].faults.lock().clear();
        if let Some((_, fault)) = job.fault() {
            return Some(fault);
        }
    }
    None
}

#[test]
fn a_members_bad_message_is_reported_and_never_reaches_memory() {
    let put = |offset, len| Descriptor::new(Op::Put, at(offset), len);
    let misaligned = Descriptor { amo: Amo::Swap as u8, ..Descriptor::new(Op::Atomic, at(1), 8) };
    for_seeds(6, |random| {
        let mut forge = |descriptor| {
            let job = Job::new(2, random);
            let fault = deliver(&job, message(TOKEN, descriptor, &[1; 8]));
            (fault, job.pes[1].word(0) | job.pes[1].word(SPACE_BYTES - 8) != 0)
        };
        assert!(matches!(forge(put(0, 8)), (None, true)), "a good message is applied");
        let elsewhere = Descriptor { space: 256, ..put(0, 8) };
        for bad in [put(SPACE_BYTES - 4, 8), put(usize::MAX, 8), elsewhere, misaligned] {
            assert!(matches!(forge(bad), (Some(Fault::OutOfBounds { origin: 0, .. }), false)));
        }
        let unasked = Descriptor::new(Op::Reply, at(0), 8);
        for bad in [put(0, 16), Descriptor { op: 99, ..put(0, 8) }, unasked] {
            assert!(matches!(forge(bad), (Some(Fault::Protocol { origin: 0, .. }), false)));
        }
    });
}

/// An access beyond a space meets its guard page, and crashes.
#[test]
fn the_decoder_survives_any_message_with_the_token() {
    for_seeds(150, |random| {
        let job = Job::new(2, random);
        // A fault would end a real job. Going on after one only asks more of the decoder.
        let mut number = 1;
        for _ in 0..30 {
            match deliver(&job, forged_message(TOKEN, number, random)) {
                None => number += 1,
                Some(Fault::Protocol { what: "a message out of sequence", .. }) => {
                    number = 1 + random.below(number as usize + 1) as u64;
                }
                Some(Fault::Protocol { .. } | Fault::OutOfBounds { .. }) => {}
                Some(fault) => panic!("{fault}"),
            }
        }
    });
}
