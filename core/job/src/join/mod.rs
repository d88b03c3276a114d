//! Makes this process a member of its job, by connecting it to its parent and its children in the
//! control channel's tree.
//!
//! `entry` has what an init calls. `tree` makes the connections, by the `plan` that PE 0 sends over
//! the bootstrap channel. The hang monitor is not running yet, so `timeout` reports a start that
//! takes too long.

mod entry;
pub mod plan;
#[cfg(test)]
mod tests;
mod timeout;
pub mod tree;

pub use entry::{confirm, join};
pub use timeout::within_limits;
