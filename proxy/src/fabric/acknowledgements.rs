//! The acknowledgements that a target owes.
//!
//! One that is *due* rides on the next message to its PE, or goes alone if there is none. The others
//! only ride, once they cover a few numbers. Each operation here looks at one PE, so none costs more in a larger job.

use super::message::{Sender, WINDOW};

/// An acknowledgement is due once it covers this many numbers, so that its link's window never
/// fills for want of it.
const MOST_COVERED: u64 = WINDOW / 2;

/// One that is not due waits until it covers this many, since each costs its receiver a lock.
const FEWEST_COVERED: u64 = WINDOW / 4;

#[derive(Clone, Copy)]
struct Owed {
    lane: u16,
    number: u64,
    /// The first number that it covers.
    first: u64,
    is_due: bool,
}

impl Owed {
    fn covers(&self, count: u64) -> bool {
        self.number + 1 - self.first >= count
    }
}

#[derive(Clone, Default)]
struct Peer {
    owed: Vec<Owed>,
    /// Whether the PE is in `Acknowledgements::due`.
    is_listed: bool,
}

impl Peer {
    /// Where the acknowledgement is that should go first.
    #[inline]
    fn next(&self) -> Option<usize> {
        let due = self.owed.iter().rposition(|owed| owed.is_due);
        due.or_else(|| self.owed.iter().rposition(|owed| owed.covers(FEWEST_COVERED)))
    }
}

pub struct Acknowledgements {
    /// Indexed by PE.
    peers: Vec<Peer>,
    /// The PEs that have had an acknowledgement fall due. It may have gone since.
    due: Vec<u32>,
}

impl Acknowledgements {
    pub fn new(npes: u32) -> Self {
        let npes = npes as usize;
        Self { peers: vec![Peer::default(); npes], due: Vec::with_capacity(npes) }
    }

    pub fn may_be_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// Notes that a link is owed an acknowledgement of `number`, in place of any earlier one.
    #[inline]
    pub fn owe(&mut self, Sender { pe, lane }: Sender, number: u64, is_due: bool) {
        let Peer { owed, is_listed } = &mut self.peers[pe as usize];
        let at = owed.iter().rposition(|owed| owed.lane == lane).unwrap_or_else(|| {
            owed.push(Owed { lane, number, first: number, is_due });
            owed.len() - 1
        });
        let owed = &mut owed[at];
        owed.number = number;
        owed.is_due |= is_due || owed.covers(MOST_COVERED);
        if owed.is_due && !std::mem::replace(is_listed, true) {
            self.due.push(pe);
        }
    }

    /// The lane and the number that the next message to `pe` should acknowledge.
    #[inline]
    pub fn next_for(&self, pe: u32) -> Option<(u16, u64)> {
        let peer = &self.peers[pe as usize];
        peer.next().map(|at| (peer.owed[at].lane, peer.owed[at].number))
    }

    /// Notes that what `next_for` gave has been sent.
    #[inline]
    pub fn note_sent(&mut self, pe: u32) {
        let peer = &mut self.peers[pe as usize];
        peer.next().map(|at| peer.owed.swap_remove(at));
    }

    /// How many places `due_at` has.
    #[inline]
    pub fn listed(&self) -> usize {
        self.due.len()
    }

    /// The PE at a place in the list, if an acknowledgement to it is due. Otherwise the last PE
    /// takes that place, so callers go through the places backwards.
    #[inline]
    pub fn due_at(&mut self, index: usize) -> Option<u32> {
        let pe = self.due[index];
        let peer = &mut self.peers[pe as usize];
        peer.is_listed = peer.owed.iter().any(|owed| owed.is_due);
        if !peer.is_listed {
            self.due.swap_remove(index);
        }
        peer.is_listed.then_some(pe)
    }
}
