//! How much CPU a PE really has, and where its threads run.
//!
//! At init each PE finds its `cores` from its `affinity` and its cgroups' `quota`, and the PEs of a
//! machine compare them. The `policy` that follows tells waits whether to spin, and the proxy
//! whether to poll. `moves` takes a waiting thread off a core that it turns out to share.

mod affinity;
mod cores;
mod moves;
mod policy;
mod quota;

pub use affinity::allowed_cores;
pub use cores::{Cores, core_list};
pub use policy::Placement;
