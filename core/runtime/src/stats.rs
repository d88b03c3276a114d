//! Operations by route.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::Result;
use crate::kernels::Change;
use crate::pe::{Detour, Pe};

/// A PE's operations so far. A put-with-signal is two; collectives count only as messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Done with a load, a store or an atomic instruction.
    pub direct: u64,
    /// Handed by a kernel to the proxy.
    pub ring: u64,
    /// Sent to another node, by the host or for a kernel.
    pub fabric: u64,
    /// The libfabric posts that this PE made.
    pub messages: u64,
}

impl fmt::Display for Stats {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { direct, ring, fabric, messages } = self;
        write!(formatter, "direct={direct} ring={ring} fabric={fabric} messages={messages}")
    }
}

impl Pe {
    /// Direct operations are counted from the first call on.
    pub fn stats(&self) -> Result<Stats> {
        if self.add_detour(Detour::Counting) {
            self.announce(Change::Spaces)?;
        }
        let by_kernels: u64 =
            self.platforms().map(|platform| platform.direct_operations(self)).sum();
        let counts = self.engine.counts();
        Ok(Stats {
            direct: self.direct.load(Relaxed) + by_kernels,
            ring: counts.ring,
            fabric: crate::context::user_lanes().map(|lane| self.engine.operations(lane)).sum(),
            messages: counts.messages,
        })
    }

    #[inline(always)]
    pub(crate) fn count_direct(&self) {
        if self.counting() {
            self.direct.fetch_add(1, Relaxed);
        }
    }
}
