//! Whatever applies operations in turn must keep that order for a thread that watches the memory.
//!
//! x86 keeps stores in order by itself, and Arm does not. These tests are for Miri, which reports a
//! race if the flag is not ordered behind the data.

use std::thread;

use bytemuck::{bytes_of, cast, cast_slice};

use super::gpu::zeroed;
use super::gpu_jobs::Space;
use super::job::{at, lend};
use super::put;
use crate::descriptor::{Descriptor, Op};
use crate::fabric::{Buffers, Rails, Sender, Target, ThisPe};
use crate::gpu::Gpu;
use crate::ring::{self, Entry, Rings};
use crate::ring_server::RingServer;
use crate::routes::Routes;
use crate::trigger::{Trigger, Triggers};
use crate::{Mapped, ReceiveQueue, Side};

/// Two puts, each with its offset: some data, and then the flag that announces it.
const PUTS: [(usize, &[u64]); 2] = [(0, &[7; 3]), (24, &[1])];

/// Waits for the flag as a program does, while another thread applies `PUTS`.
fn the_flag_follows_its_data(apply: impl FnOnce(&Routes) + Send) {
    let mut words = [0u64; 4];
    // SAFETY: the words outlive both threads.
    let memory: Mapped = unsafe { lend(Side::Host, &mut words) };
    let (space, gpu) = (Space(memory), Gpu::default());
    thread::scope(|threads| {
        let routes = || Routes { me: 0, npes: 1, memory: &space, gpu: &gpu, origin: None };
        let applier = threads.spawn(move || apply(&routes()));
        let is_set = || memory.skip(24).word().unwrap().load() != 0;
        while !is_set() && !applier.is_finished() {
            thread::yield_now();
        }
        if !is_set() {
            applier.join().unwrap();
        }
        let mut data = [0; 24];
        memory.slice(0, 24).source().read(&mut data);
        assert!(is_set() && data == bytes_of(&[7u64; 3]));
    });
}

fn descriptor((offset, words): (usize, &[u64])) -> Descriptor {
    Descriptor::new(Op::Put, at(offset), size_of_val(words))
}

#[test]
fn triggers_keep_their_order() {
    the_flag_follows_its_data(|routes| {
        let (triggers, mut count) = (Triggers::default(), 2u64);
        // SAFETY: the counter outlives the sweep that fires both triggers.
        let counter = unsafe { lend(Side::Host, &mut count) };
        for (threshold, (offset, words)) in (1..).zip(PUTS) {
            let requests = [put(offset, cast_slice(words)), put(0, &[])];
            triggers.arm(Trigger {
                counter,
                threshold,
                pe: 0,
                requests,
                signal: None,
                spaces: [0; 4],
            });
        }
        triggers.poll(routes);
    });
}

#[test]
fn a_ring_keeps_its_order() {
    the_flag_follows_its_data(|routes| {
        // SAFETY: zeroed rings are valid.
        let rings = unsafe { zeroed::<Rings>() };
        for (ticket, put) in (0..).zip(PUTS) {
            let entry =
                Entry { descriptor: descriptor(put), payload: [put.1[0]; 4], ..Entry::default() };
            ring::publish(&rings.rings[0], ticket, &entry, std::sync::atomic::Ordering::Relaxed);
        }
        RingServer::new(&rings, 0).consume(routes, PUTS.len()).unwrap();
    });
}

#[test]
fn a_target_keeps_its_order_within_a_message_and_between_two() {
    let records = PUTS.map(|put| [&cast::<_, [u64; 2]>(descriptor(put)), put.1].concat());
    for messages in [&[records.concat()][..], &records] {
        the_flag_follows_its_data(|&Routes { me, memory, gpu, .. }| {
            let (buffers, receives) = (&Buffers::new(8, 0), &ReceiveQueue::default());
            let rails = &mut Rails::default();
            let mut this_pe = ThisPe { me, memory, gpu, buffers, receives, rails, offloads: false };
            let (mut target, sender) = (Target::new(2), Sender { pe: 1, lane: 0 });
            for (number, message) in (1..).zip(messages) {
                target.receive(&mut this_pe, sender, (number, false), cast_slice(message)).unwrap();
            }
        });
    }
}
