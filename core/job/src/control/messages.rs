//! The messages that cross the control channel.

use serde::{Deserialize, Serialize};

/// A message toward PE 0.
#[derive(Debug, Serialize, Deserialize)]
pub enum Up {
    /// A PE's share of an all-gather. `last` marks the all-gather of finalize.
    Share { pe: u32, bytes: Vec<u8>, last: bool },
    /// Asks PE 0 to end the job, after it has printed the report if there is one.
    End { status: i32, report: Option<String> },
    /// A PE is exiting without finalize. It goes on serving the others until it is dismissed.
    Left { pe: u32, status: i32 },
    /// A message for PE 0's monitor.
    Monitor(Vec<u8>),
    /// The sender and the PEs below it have flushed their output. It goes only to the parent.
    Flushed,
}

/// A message from PE 0 to all.
#[derive(Debug, Serialize, Deserialize)]
pub enum Down {
    /// The result of an all-gather, by PE.
    Gathered { shares: Vec<Vec<u8>>, last: bool },
    /// Flush, and exit with this status.
    End { status: i32 },
    /// A question for every PE's monitor.
    Ask(Vec<u8>),
    /// Every PE is exiting, so none need serve the others any longer.
    Dismissed,
}
