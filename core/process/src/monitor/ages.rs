//! How long each wait and each stall (unfinished work of the engine that does not move) has lasted,
//! in time for which the process was running.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use symheap_base::{WaitId, Waits};

/// Something whose age is tracked. A stall's key includes its position, so progress makes it a new
/// subject, whose age starts again.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Subject {
    Wait(WaitId),
    KernelWait((usize, u32)),
    /// A polling loop's id, and whether the loop is in a kernel.
    Poll(u64, bool),
    Link {
        lane: u16,
        pe: u32,
        completed: u64,
    },
    Ring {
        ring: usize,
        completed: u64,
    },
    Gpu {
        completed: u64,
    },
    /// A pass of the engine that has not returned, by its number.
    Pass(u64),
    /// One of the engine's locks, which the monitor could not take.
    HeldLock,
    Exit,
}

#[derive(Clone, Copy)]
pub struct Record {
    pub id: u64,
    pub age: Duration,
    /// Whether a warning has named the subject already.
    pub is_reported: bool,
    /// Whether `SYMHEAP_TIMEOUT` applies to the subject.
    pub can_time_out: bool,
}

/// The ages of what one snapshot has found, carried over from the snapshot before.
pub struct Ages {
    waits: Arc<Waits>,
    /// The time between those two snapshots.
    pub elapsed: Duration,
    previous: HashMap<Subject, Record>,
    pub records: HashMap<Subject, Record>,
}

impl Ages {
    pub fn new(waits: Arc<Waits>) -> Self {
        let (elapsed, previous, records) = Default::default();
        Self { waits, elapsed, previous, records }
    }

    /// Whatever is not tracked again before the next call is forgotten.
    pub fn start_snapshot(&mut self, elapsed: Duration) {
        (self.elapsed, self.previous) = (elapsed, std::mem::take(&mut self.records));
    }

    /// Notes that a subject is there now, and returns its record. A new subject starts at `age`.
    pub fn track(&mut self, subject: Subject, age: Duration) -> &mut Record {
        let new =
            || Record { id: self.waits.new_id(), age, is_reported: false, can_time_out: true };
        let older = |known: &Record| Record { age: known.age + self.elapsed, ..*known };
        let known = self.previous.get(&subject).map(older);
        self.records.entry(subject).or_insert_with(|| known.unwrap_or_else(new))
    }
}
