//! Counts of a lane's requests, for programs that watch their own traffic.

use std::ops::{Add, Sub};

/// A number of operations. Gets and fetching atomics are reads, and the rest are writes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub writes: u64,
    pub reads: u64,
}

impl Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { writes: self.writes + other.writes, reads: self.reads + other.reads }
    }
}

impl Sub for Tally {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { writes: self.writes - other.writes, reads: self.reads - other.reads }
    }
}

/// The operations that have been issued, and those of them that have completed.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub issued: Tally,
    pub completed: Tally,
}
