//! How long each wait and each stall has lasted, in time for which the process was running.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use symheap_base::{WaitId, Waits};

/// Something whose age is kept. A stall is named by how far it has got.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Subject {
    Wait(WaitId),
    KernelWait((usize, u32)),
    /// Its id, and whether it is in a kernel.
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
    Pass(u64),
    HeldLock,
    Exit,
}

#[derive(Clone, Copy)]
pub struct Record {
    pub id: u64,
    pub age: Duration,
    pub is_reported: bool,
    pub can_time_out: bool,
}

/// The ages of what one look has found, carried over from the look before.
pub struct Ages {
    waits: Arc<Waits>,
    pub elapsed: Duration,
    previous: HashMap<Subject, Record>,
    pub records: HashMap<Subject, Record>,
}

impl Ages {
    pub fn new(waits: Arc<Waits>) -> Self {
        let (elapsed, previous, records) = Default::default();
        Self { waits, elapsed, previous, records }
    }

    pub fn start_look(&mut self, elapsed: Duration) {
        (self.elapsed, self.previous) = (elapsed, std::mem::take(&mut self.records));
    }

    /// `age` is for a subject that is new.
    pub fn track(&mut self, subject: Subject, age: Duration) -> &mut Record {
        let new =
            || Record { id: self.waits.new_id(), age, is_reported: false, can_time_out: true };
        let older = |known: &Record| Record { age: known.age + self.elapsed, ..*known };
        let known = self.previous.get(&subject).map(older);
        self.records.entry(subject).or_insert_with(|| known.unwrap_or_else(new))
    }
}
