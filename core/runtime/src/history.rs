//! The latest broadcasts between nodes that this PE has left. `collective::earlier` compares late
//! sends with them.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use symheap_base::TICK;
use symheap_job::Job;
use symheap_proxy::sync::Mutex;

use crate::envelope::Envelope;

/// The most broadcasts that a team makes without an exchange among all its members.
pub const MOST_AHEAD: usize = 32;
/// A member that probes keeps the team from that exchange, so this reaches back to its call.
const KEPT: usize = 2 * MOST_AHEAD;

#[derive(Default)]
pub struct History {
    /// For each area, the envelopes of its teams' broadcasts.
    areas: Mutex<Vec<VecDeque<Envelope>>>,
    /// How many teams have made a broadcast since their members last all heard from each other. Relaxed: it
    /// only decides on a delay.
    unconfirmed_teams: AtomicUsize,
}

impl History {
    /// Counts a team that has made its first unconfirmed broadcast.
    pub fn add_unconfirmed(&self) {
        self.unconfirmed_teams.fetch_add(1, Relaxed);
    }

    pub fn remove_unconfirmed(&self) {
        self.unconfirmed_teams.fetch_sub(1, Relaxed);
    }

    /// Comes before a `shmem_global_exit` with that status. If that means success, this leaves the
    /// hang monitors time to find a mismatch in an unconfirmed broadcast. It cannot wait for the
    /// other members, which may never join. Returns whether it has waited.
    pub fn delay_exit(&self, job: &dyn Job, status: i32) -> bool {
        let must_wait = status & 0xff == 0 && self.unconfirmed_teams.load(Relaxed) != 0;
        if must_wait {
            job.claim_exit(status);
            std::thread::sleep(3 * TICK);
        }
        must_wait
    }

    pub fn record(&self, area: usize, envelope: Envelope) {
        let areas = &mut *self.areas.lock();
        areas.resize_with(areas.len().max(area + 1), VecDeque::new);
        if areas[area].len() == KEPT {
            areas[area].pop_front();
        }
        areas[area].push_back(envelope);
    }

    /// The broadcast that was an area's exchange `number`. The hang monitor may not wait for the
    /// lock, and finds nothing if that stays held.
    pub fn find(&self, area: usize, number: u64, may_wait: bool) -> Option<Envelope> {
        let areas = if may_wait { self.areas.lock() } else { self.areas.lock_unless_held()? };
        areas.get(area)?.iter().copied().find(|envelope| envelope.number() == number)
    }
}
