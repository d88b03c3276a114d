//! The watchdog, which explains a job that has stopped moving.
//!
//! A wait that lasts enters itself in `waits`, and `polls` finds the loops that amount to one. On
//! each PE the control thread's `observer` looks at those, at the process's `threads` and at the
//! engine, and tells PE 0 its `State` when that changes. PE 0's `judge` then takes *surveys*, in
//! which every PE gives its `Snapshot`, looks for `findings` in them, and has `report` put those into
//! words. Until a wait has lasted, none of this costs it anything.

mod ages;
mod findings;
mod judge;
mod libraries;
mod observer;
mod outsiders;
mod polls;
mod report;
mod stalls;
mod state;
mod snapshot;
mod symbols;
#[cfg(test)]
mod tests;
mod threads;
mod waits;
mod words;

pub(crate) use self::findings::{CANCEL_AFTER, Finding};
pub(crate) use self::judge::{Judge, Ruling};
pub(crate) use self::observer::{Limits, Observer, TICK};
pub(crate) use self::outsiders::count_forks;
pub(crate) use self::polls::{Polls, Reading};
pub(crate) use self::report::report;
pub use self::report::{activities, silence};
pub use self::state::{Exchange, Need, Polled, Snapshot, Word};
pub(crate) use self::state::{Question, State, Urgency};
pub use self::symbols::Site;
pub(crate) use self::threads::as_library_threads;
pub use self::waits::Waits;
pub(crate) use self::waits::{LASTING, WaitId};
pub(crate) use self::words::object_name;
