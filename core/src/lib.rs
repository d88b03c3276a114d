//! OpenSHMEM with GPU-initiated communication.

mod collective;
mod condition;
mod context;
mod error;
mod heap;
mod job;
mod layout;
mod lock;
mod pe;
mod process;
mod rma;
mod routine;
mod settings;
mod space;
mod startup;
mod stats;
mod strided;
mod team;
mod wait;

pub use error::{Error, Result};

/// The untyped layer that symheap's own crates build on. It changes without notice.
#[doc(hidden)]
pub mod raw {
    pub use symheap_proxy::Atomic;
    pub use symheap_proxy::descriptor::Amo;

    pub use crate::collective::{
        ActiveSet, Group, Kernel, Number, Operation, Prefix, Reduction, Triplet,
    };
    pub use crate::condition::{Condition, Watch};
    pub use crate::context::Context;
    pub use crate::error::{Error, Result, bytes};
    pub use crate::job::say;
    pub use crate::pe::{Pe, Platform};
    pub use crate::rma::{Mode, Signal, Toward};
    pub use crate::routine::{Routine, report};
    pub use crate::space::{SpaceView, Spaces};
    pub use crate::stats::Stats;
    pub use crate::strided::Strided;
    pub use crate::team::Team;
    pub use crate::wait::Call;

    pub mod process {
        pub use crate::process::*;
    }

    pub mod settings {
        pub use crate::settings::describe;
    }
}
