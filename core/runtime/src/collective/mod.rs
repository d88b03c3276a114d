//! The host's collectives. Each is built on `exchange` and on puts and gets.
//!
//! | File | Holds |
//! |---|---|
//! | `exchange` | How a team's members synchronize and combine a small value |
//! | `participant` | One member's side of an exchange |
//! | `channel` | How members on different nodes pass data |
//! | `leaders` | The algorithms among nodes that use it |
//! | `patterns` | Which leaders talk to which in them |
//! | `model`, `kernel_model` | The choice of an algorithm, for the host and for kernels |
//! | `active_set` | How one of the deprecated active sets synchronizes instead |
//! | `group` | Either of those, as the algorithms use it; and the barrier |
//! | `signature` | What members compare, so that a mismatch is reported |
//! | `earlier` | The same for a broadcast that this PE has left |
//! | `broadcast`, `gather`, `reduce` | The algorithms |
//! | `transfer` | The puts and gets that they make |
//! | `operation` | The arithmetic of reductions |
//! | `work`, `reduce_on_cpu`, `reduce_on_gpu` | One member's piece of a large reduction |
//! | `gpu_reducer` | The trait for the kernel that reduces GPU memory |
//! | `agree` | All-gathers of one word, for splits and allocations |

mod active_set;
mod agree;
mod broadcast;
mod channel;
mod earlier;
mod exchange;
mod gather;
mod gpu_reducer;
mod group;
mod kernel_model;
mod leaders;
mod model;
mod operation;
mod participant;
mod patterns;
mod reduce;
mod reduce_on_cpu;
mod reduce_on_gpu;
mod signature;
mod transfer;
mod work;

pub use active_set::ActiveSet;
pub(crate) use agree::{agree, gather_words};
pub use agree::{merge_ahead_of, sync_nested_finalize};
pub use broadcast::broadcast;
pub use earlier::{check_before_global_exit, check_earlier_calls, untaken_broadcast};
pub(crate) use exchange::{combine_bytes, sync_team};
pub use gather::{alltoall, collect, fcollect};
pub use gpu_reducer::{Fold, Folded, GpuReducer};
pub(crate) use group::barrier_with;
pub use group::{Group, barrier_all};
pub use kernel_model::KernelModel;
pub use model::{Algorithm, Choice, Model};
pub use operation::{Arithmetic, Class, Combine, Operation, Prefix, Reduction};
pub use reduce::Reductions;
pub(crate) use signature::Signature;
pub use signature::{Kind, mismatch};
