//! Triggered operations, which fire by themselves when a counter reaches a threshold.
//!
//! A store by a neighbour or a kernel raises no event, so every pass of the engine polls the
//! counters. Only a pass decides that a trigger fires: arming just hands it over. So it does not
//! matter when the counter arrives, and nothing can fire twice.
//!
//! `table` takes triggers in and issues those that have fired, `counters` finds which are due, and
//! `operation` carries one out.

mod counters;
#[cfg(all(test, loom))]
mod loom_tests;
mod operation;
mod table;

pub use counters::ArmedCounter;
pub use operation::Trigger;
pub use table::{MAX_TRIGGERS, Triggers};
