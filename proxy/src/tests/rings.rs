//! Entries from a ring, through the simulated fabric.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use symheap_simulator::{Random, for_seeds};

use super::gpu::zeroed;
use super::job::{Job, SPACE_BYTES, at};
use crate::descriptor::{Amo, Descriptor, Op};
use crate::ring::{self, Entry, Local, RING_SLOTS, Rings, host_call};
use crate::{Fault, LaneId};

fn attach(job: &Job) -> &'static Rings {
    // SAFETY: zeroed rings are valid.
    let rings = Box::leak(unsafe { zeroed::<Rings>() });
    // SAFETY: they are never freed.
    unsafe { job.engines[0].attach(0, NonNull::from(&*rings)) };
    rings
}

fn publish(job: &Job, rings: &Rings, ticket: u64, entry: Entry) {
    let ring = &rings.rings[3];
    job.until(|| ticket < ring.consumed.load(Acquire) + RING_SLOTS as u64);
    ring.in_use.store(1, Release);
    ring::publish(ring, ticket, &entry, Release);
}

fn add(op: Op, pe: u32) -> Entry {
    let descriptor = Descriptor { amo: Amo::Add as u8, ..Descriptor::new(op, at(0), 8) };
    Entry { descriptor, pe, local: Local::Cell as u16, local_index: 5, payload: [1, 0, 0, 0] }
}

#[test]
fn a_completed_ticket_has_taken_effect_near_and_far() {
    for_seeds(4, |random| {
        let job = Job::new(3, random);
        let rings = attach(&job);
        for ticket in 0..1500 {
            publish(&job, rings, ticket, add(Op::Atomic, ticket as u32 % 3));
            let completed = rings.rings[3].completed.load(Acquire);
            assert!((0..3).all(|pe| job.pes[pe].word(0) >= (completed + 2 - pe as u64) / 3));
        }
        publish(&job, rings, 1500, add(Op::FetchAtomic, 2));
        job.until(|| rings.rings[3].has_completed(1501));
        // SAFETY: the cell's entry has completed.
        assert_eq!(unsafe { rings.cells[5].get().cast::<u64>().read_unaligned() }, 500);
        assert_eq!(job.engines[0].counts().ring, 1501);
    });
}

/// Publishes the entries, which fit in the ring, before the engine sees any.
fn publish_together(job: &Job, rings: &Rings, entries: impl IntoIterator<Item = Entry>) -> u64 {
    (0..).zip(entries).map(|(ticket, entry)| publish(job, rings, ticket, entry)).count() as u64
}

fn put_word(pe: u32, offset: usize, len: usize, word: u64) -> Entry {
    let descriptor = Descriptor::new(Op::Put, at(offset), len);
    Entry { descriptor, pe, payload: [word, 0, 0, 0], ..Entry::default() }
}

fn add_one(pe: u32) -> Entry {
    Entry { local: Local::Inline as u16, local_index: 0, ..add(Op::Atomic, pe) }
}

#[test]
fn runs_of_words_complete_in_order_and_write_only_their_bytes() {
    for_seeds(8, |random| {
        let job = Job::new(3, random);
        let rings = attach(&job);
        // Long runs to one PE, then short ones among all. Odd tickets add, and even ones put.
        let pe = |ticket: usize| if ticket < 300 { 1 } else { ticket / 4 % 3 };
        let (offset, len) = (|ticket: usize| 8 + 8 * ticket, |ticket: usize| 1 + ticket / 2 % 8);
        let entry = |ticket: usize| match ticket % 2 {
            0 => put_word(pe(ticket) as u32, offset(ticket), len(ticket), u64::MAX),
            _ => add_one(pe(ticket) as u32),
        };
        let end = publish_together(&job, rings, (0..RING_SLOTS).map(entry));
        let mut sums = [0; 3];
        for ticket in 0..RING_SLOTS {
            job.until(|| rings.rings[3].has_completed(ticket as u64 + 1));
            let target = &job.pes[pe(ticket)];
            if ticket % 2 == 0 {
                assert_eq!(target.word(offset(ticket)).count_ones() as usize, 8 * len(ticket));
            } else {
                sums[pe(ticket)] += 1;
                assert!(target.word(0) >= sums[pe(ticket)]);
            }
        }
        assert_eq!([0, 1, 2].map(|pe| job.pes[pe].word(0)), sums);
        assert_eq!(job.engines[0].counts().ring, end);
    });
}

#[test]
fn an_invalid_entry_in_a_run_is_a_fault() {
    let (good, add) = (put_word(1, 0, 8, 7), add_one(1));
    let with = |descriptor: Descriptor| Entry { descriptor, ..add_one(1) };
    for bad in [
        put_word(1, SPACE_BYTES - 4, 8, 7),
        put_word(2, 0, 8, 7),
        with(Descriptor { space: 77, ..add.descriptor }),
        with(Descriptor { offset: 4, ..add.descriptor }),
        with(Descriptor { len: 2, ..add.descriptor }),
        with(Descriptor { amo: 77, ..add.descriptor }),
    ] {
        let job = Job::new(2, &mut Random(1));
        publish_together(&job, attach(&job), [good, good, add, bad]);
        job.engines[0].drive();
        assert!(matches!(job.pes[0].faults.lock()[..], [Fault::BadEntry(entry)] if entry == bad));
    }
}

#[test]
fn a_kernels_fence_holds_a_write_back_behind_a_packed_put() {
    for_seeds(24, |random| {
        let job = Job::new(2, random);
        let rings = attach(&job);
        let put = |len| Entry {
            descriptor: Descriptor::new(Op::Put, at(0), len),
            pe: 1,
            ..Entry::default()
        };
        let (small, zeros) = (
            Entry { payload: [9; 4], ..put(8) },
            Entry { local: Local::Space as u16, ..put(50_000) },
        );
        let fence = Entry { descriptor: Descriptor::new(Op::Fence, at(0), 0), ..Entry::default() };
        for round in 0..10 {
            (3 * round..)
                .zip([small, fence, zeros])
                .for_each(|(ticket, entry)| publish(&job, rings, ticket, entry));
            job.until(|| rings.rings[3].has_completed(3 * round + 3));
            assert_eq!(job.pes[1].word(0), 0);
        }
    });
}

#[test]
fn a_hosts_quiet_waits_for_an_entry_behind_an_unwritten_slot() {
    let job = Job::new(2, &mut Random(1));
    let rings = attach(&job);
    let is_quiet = || job.engines[0].pending_entries(LaneId::DEFAULT).all(|ring| ring.is_done());
    assert!(is_quiet());
    publish(&job, rings, 1, add(Op::Atomic, 1));
    (0..500).for_each(|_| job.step());
    assert!(!is_quiet());
    publish(&job, rings, 0, add(Op::Atomic, 1));
    job.until(is_quiet);
    assert_eq!(job.pes[1].word(0), 2);
}

#[test]
fn a_host_call_is_run_before_its_ticket_completes() {
    static SUM: AtomicU64 = AtomicU64::new(0);
    extern "C" fn handler(payload: *const u64, bounce: *const u8) {
        // SAFETY: both belong to the entry, which the server holds.
        SUM.fetch_add(unsafe { *payload + u64::from(*bounce) }, Release);
    }
    host_call::set_handler(handler);
    let job = Job::new(2, &mut Random(1));
    let rings = attach(&job);
    // SAFETY: the slot is free.
    unsafe { (*rings.rings[3].bounce[0].get())[0] = 2 };
    let descriptor = Descriptor::new(Op::HostCall, at(0), 0);
    publish(&job, rings, 0, Entry { descriptor, payload: [40; 4], ..Entry::default() });
    job.until(|| rings.rings[3].has_completed(1));
    assert_eq!(SUM.load(Acquire), 42);
}

#[test]
fn an_invalid_entry_is_a_fault() {
    let put = |offset, len| Entry {
        descriptor: Descriptor::new(Op::Put, at(offset), len),
        ..Entry::default()
    };
    let bad_cell = Entry { local_index: u16::MAX, ..add(Op::FetchAtomic, 0) };
    let too_long = Entry { local: Local::Space as u16, payload: [8, 0, 0, 1 << 32], ..put(0, 8) };
    let bad_ranges = [put(SPACE_BYTES, 8), put(0, 33), too_long];
    for entry in bad_ranges.into_iter().chain([Entry::default(), add(Op::Atomic, 2), bad_cell]) {
        let job = Job::new(2, &mut Random(1));
        let rings = attach(&job);
        publish(&job, rings, 0, entry);
        job.engines[0].drive();
        assert!(matches!(job.pes[0].faults.lock()[..], [Fault::BadEntry(bad)] if bad == entry));
    }
}
