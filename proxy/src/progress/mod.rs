//! When the proxy polls and when it sleeps. docs/progress.md states the policy as a table.
//!
//! `policy` makes the decision, `load` tells it whether a core is free, and `pace` times the leases
//! and delays of the doorbell. `turns` shares a core with a kernel on a host thread.
//!
//! Nothing here reads a clock or makes a system call: the thread and the doorbell pass the time in.

mod load;
mod pace;
mod policy;
#[cfg(test)]
mod tests;
mod turns;

pub(crate) use load::Load;
pub(crate) use pace::{Burst, CALLS_PER_SAMPLE, Pace, Sample};
pub use policy::Progress;
pub(crate) use policy::{
    Action, BACKSTOP, HostThreads, Kernels, SHORTEST_TIMER, Situation, TURN, could_have_free_core,
};
pub(crate) use turns::Turns;
