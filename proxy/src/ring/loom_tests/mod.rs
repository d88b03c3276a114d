//! Checks the ring's protocol under loom: the real slots, consumer and `PendingEntries`, against a
//! model of the kernels. A scenario that takes a flaw or an ordering is also run with one that must
//! fail.

mod kernel;

use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};

use loom::thread;

use self::kernel::{Device, Flaw, put, until};
use super::sync::{AtomicU64, UnsafeCell};
use super::{Consumer, Entry, MARK_COUNT, PendingEntries, RING_SLOTS, publish};
use crate::descriptor::Op;

struct Fixture {
    device: Device,
    /// Stands for what an entry acts on. Loom reports any access that is not ordered.
    memory: UnsafeCell<u64>,
}

// SAFETY: loom itself checks every access to `memory`.
unsafe impl Sync for Fixture {}

impl Fixture {
    fn read(&self) -> u64 {
        // SAFETY: loom checks that this races with no write.
        self.memory.with(|word| unsafe { *word })
    }

    fn write(&self, value: u64) {
        // SAFETY: loom checks that this races with no other access.
        self.memory.with_mut(|word| unsafe { *word = value });
    }

    fn consumer(&self, ring: usize) -> Consumer<'_> {
        Consumer::new(&self.device.rings[ring])
    }

    /// Carries out the next entry, if it is published. A put writes its PE to `memory`.
    fn serve(&self, consumer: &mut Consumer) -> Option<Entry> {
        let entry = consumer.peek()?;
        if entry.descriptor.op == Op::Put as u8 {
            assert_eq!(entry, put(entry.pe as u8), "a torn entry");
            self.write(entry.pe.into());
        }
        consumer.advance();
        consumer.release();
        consumer.complete(consumer.position());
        Some(entry)
    }

    /// Waits for the next entry, carries it out, and returns its PE.
    fn serve_next(&self, consumer: &mut Consumer) -> u32 {
        let mut served = None;
        until(|| {
            served = self.serve(consumer);
            served.is_some()
        });
        served.expect("it was served").pe
    }

    /// What a host's fence or quiet would wait for now.
    fn host_awaits(&self) -> u64 {
        let ring = &self.device.rings[0];
        PendingEntries::of(0, ring)
            .map_or(ring.completed.load(Acquire), |pending| pending.state().submitted)
    }
}

fn model(flaw: Flaw, scenario: impl Fn(&'static Fixture) + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(move || {
        let fixture = Fixture { device: Device::new(flaw), memory: UnsafeCell::new(0) };
        let fixture = Box::into_raw(Box::new(fixture));
        // SAFETY: it is freed only below.
        scenario(unsafe { &*fixture });
        // SAFETY: every scenario joins its threads.
        drop(unsafe { Box::from_raw(fixture) });
    });
}

#[test]
fn racing_producers_lose_tear_and_repeat_nothing() {
    model(Flaw::None, |fixture| {
        let producers = [1, 2]
            .map(|value| thread::spawn(move || fixture.device.enqueue(0, put(value), Relaxed)));
        let mut consumer = fixture.consumer(0);
        let seen = [(); 2].map(|()| fixture.serve_next(&mut consumer));
        assert_eq!(producers.map(|producer| seen[producer.join().unwrap() as usize - 1]), [1, 2]);
    });
}

#[test]
fn a_long_entry_needs_no_release() {
    model(Flaw::None, |fixture| {
        let entry = Entry { payload: [1 << 8, 2 << 8, 3 << 8, 4 << 8], local_index: 5, ..put(1) };
        let producer = thread::spawn(move || fixture.device.enqueue(0, entry, Relaxed));
        let consumer = fixture.consumer(0);
        until(|| consumer.peek().inspect(|seen| assert_eq!(*seen, entry)).is_some());
        producer.join().unwrap();
    });
}

/// A kernel sends a lap and one more entry, each with its data in the bounce buffer.
fn bounce_buffers(flaw: Flaw, order: Ordering) {
    const VALUES: std::ops::RangeInclusive<u8> = 1..=RING_SLOTS as u8 + 1;
    model(flaw, move |fixture| {
        let ring = &fixture.device.rings[0];
        let producer = thread::spawn(move || {
            for value in VALUES {
                let ticket = fixture.device.claim(0);
                let bounce = &ring.bounce[ticket as usize % RING_SLOTS];
                // SAFETY: loom checks that this races with no read.
                bounce.with_mut(|bytes| unsafe { (*bytes)[0] = value });
                publish(ring, ticket, &put(value), order);
            }
        });
        let mut consumer = fixture.consumer(0);
        for value in VALUES {
            until(|| consumer.peek().is_some());
            // SAFETY: the slot has not been released.
            assert_eq!(unsafe { *consumer.bounce() }, value);
            assert_eq!(fixture.serve_next(&mut consumer), value.into());
        }
        producer.join().unwrap();
    });
}

#[test]
fn a_slot_is_read_after_it_is_filled_and_before_it_is_reused() {
    bounce_buffers(Flaw::None, Release);
}

#[test]
#[should_panic(expected = "Causality violation")]
fn a_bounce_buffer_needs_a_release() {
    bounce_buffers(Flaw::None, Relaxed);
}

#[test]
#[should_panic(expected = "Causality violation")]
fn reusing_a_slot_needs_an_acquire() {
    bounce_buffers(Flaw::RelaxedPosition, Release);
}

/// A kernel stores directly, and then sends an entry that acts on the same memory.
fn store_then_entry(fences: bool, order: Ordering) {
    model(Flaw::None, move |fixture| {
        let kernel = thread::spawn(move || {
            fixture.write(9);
            if fences {
                fixture.device.fence(0);
            }
            fixture.device.enqueue(0, put(1), order);
        });
        fixture.serve_next(&mut fixture.consumer(0));
        kernel.join().unwrap();
    });
}

#[test]
fn a_signal_or_a_fence_orders_earlier_direct_stores() {
    store_then_entry(false, Release);
    store_then_entry(true, Relaxed);
}

#[test]
#[should_panic(expected = "Causality violation")]
fn an_inline_entry_alone_does_not() {
    store_then_entry(false, Relaxed);
}

/// Two threads wait for one result, so that one may learn of it from the other's cache.
fn shared_result(flaw: Flaw) {
    model(flaw, |fixture| {
        fixture.device.enqueue(0, put(7), Relaxed);
        let waiters = [(); 2]
            .map(|()| thread::spawn(|| fixture.device.has_completed(0, 1).then(|| fixture.read())));
        let proxy = thread::spawn(|| fixture.serve(&mut fixture.consumer(0)));
        assert!(
            waiters.map(|waiter| waiter.join().unwrap()).iter().flatten().all(|seen| *seen == 7)
        );
        proxy.join().unwrap();
    });
}

#[test]
fn a_cached_position_delivers_the_result() {
    shared_result(Flaw::None);
}

#[test]
#[should_panic(expected = "Causality violation")]
fn a_cached_position_needs_a_release() {
    shared_result(Flaw::RelaxedCache);
}

#[test]
fn a_kernels_quiet_covers_another_threads_ring() {
    model(Flaw::None, |fixture| {
        let proxy = thread::spawn(|| fixture.serve_next(&mut fixture.consumer(1)));
        thread::spawn(|| fixture.device.enqueue(1, put(7), Relaxed)).join().unwrap();
        fixture.device.quiet();
        assert_eq!(fixture.read(), 7);
        proxy.join().unwrap();
    });
}

/// A kernel writes through ring 1, and after a fence through ring 0, which the proxy prefers.
fn fence_across_rings(flaw: Flaw) {
    model(flaw, |fixture| {
        fixture.device.enqueue(1, put(1), Relaxed);
        let kernel = thread::spawn(|| {
            fixture.device.fence(0);
            fixture.device.enqueue(0, put(2), Relaxed);
        });
        let (mut own, mut other) = (fixture.consumer(0), fixture.consumer(1));
        // Ring 1 may be served late, but not never.
        let mut patience = 4;
        while fixture.serve(&mut own) != Some(put(2)) {
            patience -= 1;
            if patience == 0 {
                fixture.serve(&mut other);
            }
            thread::yield_now();
        }
        assert_eq!(other.position(), 1, "overtaken");
        kernel.join().unwrap();
    });
}

#[test]
fn a_kernels_fence_orders_two_rings() {
    fence_across_rings(Flaw::None);
}

#[test]
#[should_panic(expected = "overtaken")]
fn a_kernels_fence_must_wait_for_the_other_ring() {
    fence_across_rings(Flaw::LoneFence);
}

/// Two producers race, and whoever has heard from one of them must find its entry, whatever the
/// other has done by then.
fn heard_from_one(flaw: Flaw) {
    model(flaw, |fixture| {
        let other = thread::spawn(|| fixture.device.enqueue(0, put(1), Relaxed));
        let end = thread::spawn(|| fixture.device.enqueue(0, put(2), Relaxed)).join().unwrap();
        assert!(fixture.host_awaits() >= end, "missed");
        other.join().unwrap();
    });
}

#[test]
fn a_hosts_quiet_finds_an_entry_behind_an_unwritten_slot() {
    heard_from_one(Flaw::None);
}

#[test]
#[should_panic(expected = "missed")]
fn a_ring_must_be_in_use_before_it_has_room() {
    heard_from_one(Flaw::LateInUse);
}

/// Checks a host's quiet or fence. Its thread knows of the first `heard` puts, out of at most
/// `sent`.
fn host_quiets(fixture: &Fixture, heard: u64, sent: u64) {
    let pending = PendingEntries::of(0, &fixture.device.rings[0]);
    assert!(
        pending.as_ref().is_none_or(|pending| (heard..=sent).contains(&pending.state().submitted))
    );
    if pending.is_none_or(|pending| pending.is_done()) {
        assert!(fixture.device.rings[0].completed.load(Relaxed) >= heard);
        assert!(heard < sent || fixture.read() == sent);
    }
}

#[test]
fn a_hosts_quiet_is_right_while_the_proxy_crosses_a_lap() {
    const LAST: u8 = RING_SLOTS as u8 + 1;
    model(Flaw::None, |fixture| {
        let mut consumer = fixture.consumer(0);
        (1..LAST).for_each(|value| _ = fixture.device.enqueue(0, put(value), Relaxed));
        fixture.serve_next(&mut consumer);
        fixture.device.enqueue(0, put(LAST), Relaxed);
        let host = thread::spawn(|| host_quiets(fixture, LAST.into(), LAST.into()));
        (1..LAST).for_each(|_| _ = fixture.serve_next(&mut consumer));
        host.join().unwrap();
    });
}

/// The first producer's mark and the last one's use the same byte, and only the ring orders them.
#[test]
fn a_slow_producers_mark_does_not_overwrite_a_later_one() {
    const LAST: u8 = MARK_COUNT as u8 + 1;
    model(Flaw::None, |fixture| {
        let ticket = fixture.device.claim(0);
        let slow =
            thread::spawn(move || publish(&fixture.device.rings[0], ticket, &put(1), Relaxed));
        let mut consumer = fixture.consumer(0);
        for value in 2..=LAST {
            fixture.device.enqueue(0, put(value), Relaxed);
            fixture.serve_next(&mut consumer);
        }
        slow.join().unwrap();
        assert_eq!(fixture.host_awaits(), LAST.into());
    });
}

#[test]
fn a_hosts_quiet_during_a_put_does_not_hide_it_from_the_next() {
    model(Flaw::None, |fixture| {
        let kernel = thread::spawn(|| fixture.device.enqueue(0, put(1), Relaxed));
        thread::spawn(|| host_quiets(fixture, 0, 1)).join().unwrap();
        kernel.join().unwrap();
        host_quiets(fixture, 1, 1);
    });
}

/// Shows why there are marks. Here producers store their position in one word, with release, and
/// the host looks at the slots only when that word has changed.
#[test]
#[should_panic(expected = "missed")]
fn one_word_for_all_slots_would_hide_an_entry() {
    model(Flaw::None, |fixture| {
        let recent = &*Box::leak(Box::new(AtomicU64::new(0)));
        let producers = [1, 2].map(|value| {
            thread::spawn(move || {
                recent.store(fixture.device.enqueue(0, put(value), Release), Release)
            })
        });
        let (settled, awaited) =
            thread::spawn(|| (recent.load(Acquire), fixture.host_awaits())).join().unwrap();
        producers.into_iter().for_each(|producer| producer.join().unwrap());
        assert!(recent.load(Acquire) != settled || awaited == 2, "missed");
    });
}
