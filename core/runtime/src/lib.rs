//! The inside of symheap: the job, spaces, contexts, teams, waits, collectives and the watchdog,
//! with no element types. The C API and the safe Rust API are both built on it.
//!
//! **This crate is not for programs**, and changes without notice. Depend on `symheap`.

mod cgroup;
mod collective;
mod condition;
mod context;
mod error;
mod gpu;
mod heap;
mod job;
mod kernels;
mod layout;
mod lock;
pub mod network;
mod pe;
mod placement;
pub mod process;
mod retire;
mod rma;
mod routine;
pub mod settings;
mod space;
mod startup;
mod stats;
mod strided;
mod team;
#[cfg(test)]
mod tests;
mod trigger;
mod wait;
mod watch;

pub use symheap_proxy::descriptor::Amo;
pub use symheap_proxy::{Action, Atomic, Side};

pub use crate::collective::{
    ActiveSet, Group, Kernel, Number, Operation, Prefix, Reduction, Triplet,
};
pub use crate::condition::{Compare, Condition, Watch};
pub use crate::context::Context;
pub use crate::error::{Error, Result, SmallResult, bytes};
pub use crate::gpu::{Fold, Folded, GpuMemory, GpuParts, GpuReducer, Slab};
pub use crate::job::say;
pub use crate::kernels::{Change, ContextView, KernelWait, Platform};
pub use crate::lock::Lock;
pub use crate::pe::Pe;
pub use crate::rma::{Mode, Signal, Toward};
pub use crate::routine::{Api, ApiSet, Routine, report};
pub use crate::space::{Created, STATICS, Share, SpaceView, Spaces};
pub use crate::stats::Stats;
pub use crate::strided::Strided;
pub use crate::team::{KERNEL_AREA_BYTES, KERNEL_BYTES, MAX_TEAMS, Team};
pub use crate::trigger::When;
pub use crate::wait::Call;
pub use crate::watch::{Exchange, Need, Polled, Site, Word};

pub mod status {
    pub use crate::job::{Running, running_jobs};
    pub use crate::watch::{State, activities, silence};
}
