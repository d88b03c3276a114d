//! The watchdog, which explains a job that has stopped moving.
//!
//! A wait that lasts enters itself in `waits`. On each PE the control thread's `observer` looks at
//! those, at the process's `threads` and at the engine, and tells PE 0 its `Standing` when that
//! changes. PE 0's `judge` then takes *surveys*, in which every PE gives its `State`, and has
//! `report` put what they show into words. Until a wait has lasted, none of this costs it anything.

mod judge;
mod observer;
mod report;
mod state;
mod symbols;
#[cfg(test)]
mod tests;
mod threads;
mod waits;

pub(crate) use self::judge::{Judge, Ruling};
pub(crate) use self::observer::{Limits, Observer, TICK, object_name};
pub(crate) use self::report::{Finding, report};
pub use self::report::{activities, silence};
pub use self::state::{Meeting, Need, State, Word};
pub(crate) use self::state::{Question, Standing, Urgency};
pub use self::symbols::Site;
pub(crate) use self::threads::as_library_threads;
pub use self::waits::Waits;
pub(crate) use self::waits::{LASTING, WaitId};
