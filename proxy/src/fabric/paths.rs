//! What every lane knows of the way to each PE: the provider's limits, and which rail to take.
//!
//! A *rail* is one NIC's endpoint. Two PEs use as many as both have, and each talks to the other's
//! of the same number.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use super::lane_id::LaneId;
use crate::owner::EngineOwner;
use crate::provider::Limits;

pub struct Paths {
    pub me: u32,
    pub limits: Limits,
    /// By PE: how many rails lead there.
    pub rails: Vec<u8>,
    pub owner: Arc<dyn EngineOwner>,
    /// The one rail to use, if there is such a rail. Relaxed: it changes only between transfers.
    pub only: AtomicU8,
}

impl Paths {
    pub fn npes(&self) -> u32 {
        self.rails.len() as u32
    }

    #[inline]
    pub fn rails_to(&self, pe: u32) -> usize {
        self.rails[pe as usize].into()
    }

    /// The rail of a link's work. Stripe 0 is the link's own rail, which spreads contexts and
    /// peers over the NICs. It is the same in both directions, so one connection serves both.
    #[inline]
    pub fn rail(&self, lane: LaneId, pe: u32, stripe: usize) -> usize {
        match self.rails_to(pe) {
            ..=1 => 0,
            rails if usize::from(self.only.load(Relaxed)) < rails => self.only.load(Relaxed).into(),
            // The collectives share the default context's rail.
            rails => {
                (usize::from(lane.0.saturating_sub(1)) + (self.me + pe) as usize + stripe) % rails
            }
        }
    }
}
