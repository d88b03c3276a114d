//! Checks the consumer under loom, against a model of the device headers' producer.

use std::array;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use loom::thread;

use super::sync::{AtomicU64, UnsafeCell};
use super::*;

struct Fixture {
    ring: Ring,
    tickets: AtomicU64,
    /// Stands for a cell: the consumer writes it, and a producer reads it after completion.
    result: UnsafeCell<u64>,
}

// SAFETY: loom itself checks every access to `result`.
unsafe impl Sync for Fixture {}

impl Fixture {
    fn new() -> &'static Self {
        let ring = Ring {
            consumed: AtomicU64::new(0),
            completed: AtomicU64::new(0),
            proxy_padding: [0; 14],
            recent: AtomicU64::new(0),
            kernel_padding: [0; 15],
            slots: array::from_fn(|_| Slot {
                stamp: AtomicU64::new(0),
                entry: UnsafeCell::new(Entry::default()),
            }),
            bounce: array::from_fn(|_| UnsafeCell::new([0; BOUNCE_BYTES])),
        };
        Box::leak(Box::new(Self { ring, tickets: AtomicU64::new(0), result: UnsafeCell::new(0) }))
    }

    fn publish(&self, ticket: u64, value: u8, order: std::sync::atomic::Ordering) {
        while ticket >= self.ring.consumed.load(Acquire) + RING_SLOTS as u64 {
            thread::yield_now();
        }
        let index = ticket as usize % RING_SLOTS;
        // SAFETY: loom checks that these race with no read.
        self.ring.slots[index].entry.with_mut(|entry| unsafe { (*entry).pe = value.into() });
        // SAFETY: as above.
        self.ring.bounce[index].with_mut(|bounce| unsafe { (*bounce)[0] = value });
        self.ring.slots[index].stamp.store(ticket + 1, order);
    }

    fn produce(&self, value: u8) -> u64 {
        let ticket = self.tickets.fetch_add(1, Relaxed);
        self.publish(ticket, value, Release);
        ticket
    }
}

fn consume(consumer: &mut Consumer) -> u8 {
    loop {
        if let Some(entry) = consumer.peek() {
            // SAFETY: the slot has not been released.
            assert_eq!(entry.pe, unsafe { *consumer.bounce() }.into());
            consumer.advance();
            consumer.release();
            return entry.pe as u8;
        }
        thread::yield_now();
    }
}

fn model(test: fn(&'static Fixture)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || test(Fixture::new()));
}

#[test]
fn slots_are_reused_only_after_they_are_read() {
    model(|fixture| {
        let producer = thread::spawn(|| (1..=4).map(|value| fixture.produce(value)).count());
        let mut consumer = Consumer::new(&fixture.ring);
        assert_eq!([(); 4].map(|()| consume(&mut consumer)), [1, 2, 3, 4]);
        producer.join().unwrap();
    });
}

#[test]
fn racing_producers_lose_and_repeat_nothing() {
    model(|fixture| {
        let producers = [1, 2].map(|value| thread::spawn(move || fixture.produce(value)));
        let mut consumer = Consumer::new(&fixture.ring);
        let seen = [(); 2].map(|()| consume(&mut consumer));
        assert_eq!(producers.map(|producer| seen[producer.join().unwrap() as usize]), [1, 2]);
    });
}

#[test]
fn completion_delivers_the_result() {
    model(|fixture| {
        let producer = thread::spawn(|| {
            let ticket = fixture.produce(7);
            while !fixture.ring.has_completed(ticket + 1) {
                thread::yield_now();
            }
            // SAFETY: loom checks that this races with no write.
            fixture.result.with(|result| unsafe { *result })
        });
        let mut consumer = Consumer::new(&fixture.ring);
        let value = consume(&mut consumer);
        // SAFETY: as above.
        fixture.result.with_mut(|result| unsafe { *result = u64::from(value) * 6 });
        consumer.complete(consumer.position());
        assert_eq!(producer.join().unwrap(), 42);
    });
}

#[test]
fn an_entry_behind_an_unwritten_slot_counts_as_published() {
    model(|fixture| {
        let slow = thread::spawn(|| fixture.publish(0, 1, Release));
        fixture.publish(1, 2, Release);
        assert_eq!(fixture.ring.published(), 2);
        let mut consumer = Consumer::new(&fixture.ring);
        assert_eq!([(); 2].map(|()| consume(&mut consumer)), [1, 2]);
        slow.join().unwrap();
    });
}

/// Shows that the model can fail.
#[test]
#[should_panic(expected = "Causality violation")]
fn a_relaxed_stamp_is_a_race() {
    model(|fixture| {
        thread::spawn(|| fixture.publish(0, 1, Relaxed));
        consume(&mut Consumer::new(&fixture.ring));
    });
}
