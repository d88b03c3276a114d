//! The latest broadcasts between nodes that this PE has left. `collective::earlier` compares late
//! sends with them.

use std::collections::VecDeque;

use symheap_proxy::sync::Mutex;

use crate::envelope::Envelope;

/// The most broadcasts that a team makes without an exchange among all its members.
pub const MOST_AHEAD: usize = 32;
/// A member that probes keeps the team from that exchange, so this reaches back to its call.
const KEPT: usize = 2 * MOST_AHEAD;

/// For each area, the envelopes of its teams' broadcasts.
#[derive(Default)]
pub struct History(Mutex<Vec<VecDeque<Envelope>>>);

impl History {
    pub fn record(&self, area: usize, envelope: Envelope) {
        let areas = &mut *self.0.lock();
        areas.resize_with(areas.len().max(area + 1), VecDeque::new);
        if areas[area].len() == KEPT {
            areas[area].pop_front();
        }
        areas[area].push_back(envelope);
    }

    /// The broadcast that was an area's exchange `number`. The hang monitor may not wait for the
    /// lock, and finds nothing if that stays held.
    pub fn find(&self, area: usize, number: u64, may_wait: bool) -> Option<Envelope> {
        let areas = if may_wait { self.0.lock() } else { self.0.lock_unless_held()? };
        areas.get(area)?.iter().copied().find(|envelope| envelope.number() == number)
    }
}
