//! The watchdog's reasoning: from the PEs' snapshots to a finding, such as a deadlock, and its
//! report.
//!
//! Each PE keeps PE 0 informed of its `state`, which is a few flags. When those look like a hang,
//! PE 0's `judge` asks every PE for a full `snapshot`; the answers together are a *job snapshot*.
//! `findings` looks for hangs in that, and `report` puts them into words.
//!
//! The crate reads no clock and has no socket, so it is tested with no job. The `monitor` of
//! `symheap-process` takes the snapshots and carries them to PE 0. The judging is done only there,
//! but every PE's hang monitor calls `state`, and calls `report` if PE 0 does not answer.
//!
//! This crate is a part of symheap and has no stable interface of its own.

mod findings;
mod judge;
mod report;
mod snapshot;
mod state;
#[cfg(test)]
mod tests;

pub use findings::{CANCEL_AFTER, Finding};
pub use judge::{Action, Judge};
pub use report::{activities, report, silence};
pub use snapshot::{Question, Snapshot, Stall, State, Urgency, Waiting};
pub use state::{Facts, state};
