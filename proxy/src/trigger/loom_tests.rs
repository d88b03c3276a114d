//! Arming against arrival, in every order, with a proxy that sleeps when it sees nothing to poll.

use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, Release};

use loom::sync::Arc;
use loom::sync::atomic::{AtomicBool, AtomicU64};
use loom::thread;

use super::{Trigger, Triggers};
use crate::descriptor::{Amo, Place};
use crate::gpu::Gpu;
use crate::routes::Routes;
use crate::{Action, Atomic, Mapped, Memory, Request, Side};

/// Under loom, a `Word` of 8 bytes is one of loom's atomics.
fn map(word: &AtomicU64) -> Mapped {
    // SAFETY: the job owns the word, and outlives its triggers.
    unsafe { Mapped::new(ptr::from_ref(word).cast_mut().cast(), size_of_val(word), Side::Host) }
}

/// One word, which the trigger adds to.
#[derive(Default)]
struct Tally(AtomicU64);

impl Memory for Tally {
    fn is_near(&self, _: u32) -> bool {
        true
    }

    fn find(&self, _: u32, _: Place, _: usize) -> Option<Mapped> {
        Some(map(&self.0))
    }

    fn size(&self, _: crate::descriptor::SpaceId) -> usize {
        size_of::<u64>()
    }

    fn is_member(&self, _: u32, _: crate::descriptor::SpaceId) -> bool {
        true
    }

    fn mapping(&self, _: Place) -> Option<Mapped> {
        None
    }
}

#[derive(Default)]
struct Job {
    triggers: Triggers,
    counter: AtomicU64,
    tally: Tally,
    gpu: Gpu,
    /// Stands for the doorbell's `armed` flag.
    is_asleep: AtomicBool,
}

impl Job {
    fn arm(&self) {
        let add = |width| Action::Atomic { atomic: Atomic::new(Amo::Add, 1), width };
        assert!(self.triggers.arm(Trigger {
            counter: map(&self.counter),
            threshold: 1,
            pe: 0,
            requests: [0, 8].map(|width| Request::new(Place { space: 0, offset: 0 }, add(width))),
            signal: None,
            spaces: [0; 4],
        }));
    }

    fn poll(&self) {
        self.triggers.poll(&Routes {
            me: 0,
            npes: 1,
            memory: &self.tally,
            gpu: &self.gpu,
            origin: None,
        });
    }

    fn fired(&self) -> u64 {
        self.tally.0.load(Relaxed)
    }
}

fn beside<T: Send + 'static>(job: &Arc<Job>, work: fn(&Job) -> T) -> thread::JoinHandle<T> {
    let job = job.clone();
    thread::spawn(move || work(&job))
}

#[test]
fn a_trigger_fires_once_and_the_proxy_does_not_sleep_through_it() {
    loom::model(|| {
        let job = Arc::new(Job::default());
        let arrival = beside(&job, |job| job.counter.store(1, Release));
        let proxy = beside(&job, |job| {
            job.poll();
            job.is_asleep.store(true, Relaxed);
            job.triggers.need_polling()
        });
        job.arm();
        let rings = job.is_asleep.load(Relaxed);
        arrival.join().unwrap();
        if proxy.join().unwrap() || rings {
            job.poll();
            job.poll();
        }
        assert_eq!((job.fired(), job.triggers.pending()), (1, 0));
    });
}

#[test]
fn a_trigger_is_either_fired_or_cancelled() {
    loom::model(|| {
        let job = Arc::new(Job::default());
        let proxy = beside(&job, |job| {
            job.counter.store(1, Release);
            job.poll();
        });
        job.arm();
        let cancelled = job.triggers.cancel(None, |_| true);
        proxy.join().unwrap();
        job.poll();
        assert_eq!((job.fired() + cancelled, job.triggers.pending()), (1, 0));
    });
}
