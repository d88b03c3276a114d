//! The messages that cross the control channel.

use serde::{Deserialize, Serialize};
use symheap_base::clock::Conversion;

use super::gather::{self, Whole};

/// A message toward PE 0.
#[derive(Debug, Serialize, Deserialize)]
pub enum Up {
    /// A gather's values, from the sender and the PEs below it. `last` marks finalize's gather.
    Share { part: gather::Part, last: bool },
    /// Asks PE 0 to end the job, after it has printed the report if there is one.
    End { status: i32, report: Option<String> },
    /// The sender will soon ask for an end with this status, which comes before any later exit's.
    Claim { status: i32 },
    /// A PE is exiting without finalize. It goes on serving the others until it is dismissed.
    Left { pe: u32, status: i32 },
    /// A message for PE 0's monitor.
    Monitor(Vec<u8>),
    /// The sender and the PEs below it have flushed their output. It goes only to the parent.
    Flushed,
    /// Asks the parent for its time, and has the sender's.
    Ping(u64),
    /// An answer to `Down::Report`. It goes only to the parent.
    Report(Part),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Part {
    /// A piece of a trace, and the conversion of its times to the receiver's clock.
    Trace { piece: Vec<u8>, clock: Conversion },
    /// The sender is waiting for a child.
    Heartbeat,
    /// The profile of the sender and the PEs below it. It comes last.
    Profile(Vec<u8>),
}

/// A message from PE 0 to all.
#[derive(Debug, Serialize, Deserialize)]
pub enum Down {
    /// The result of a gather.
    Gathered { whole: Whole, last: bool },
    /// Flush, and exit with this status.
    End { status: i32 },
    /// A question for every PE's monitor.
    Ask(Vec<u8>),
    /// Every PE is exiting, so none need serve the others any longer.
    Dismissed,
    /// The parent's reply to one child's ping.
    Pong { sent: u64, time: u64 },
    /// Send the profile and the trace. The job's last message comes next, and `is_end` says that it
    /// is an `End`.
    Report { is_end: bool },
}
