//! OpenSHMEM's operations on bytes, with no element types. The C API and the safe Rust API are both
//! built on this crate.
//!
//! A [`Pe`] is a value that owns its parts. The lowest part is the [`Transport`], which reaches
//! other PEs' memory. Each of the program's calls becomes a [`Call`] on it, and a function takes
//! that and whichever other part it needs. Code that waits for another PE, the engine or a GPU's
//! job is a future that takes a [`Waiter`], and [`Call::block_on`] runs it.
//!
//! | To find | Read |
//! |---|---|
//! | A put, a get or an atomic | `context` for the fast path, `rma`, then `strided` and `trigger` |
//! | Fence and quiet | `ordering` |
//! | `wait_until` and `test` | `condition` |
//! | The loop behind every wait | `wait` |
//! | Barriers, reductions and the like | [`collective`] |
//! | Sends, receives and collectives on private memory, for PyTorch | [`messaging`] |
//! | Splitting teams | `teams` |
//! | `shmem_malloc`, the GPU heap and created spaces | `heap` |
//! | How kernels learn of new teams, contexts and spaces | `platform` |
//! | What the hang monitor asks of a PE | `polls`, `idle` and `blocks` |
//!
//! This crate is a part of symheap and has no stable interface of its own.

mod area;
mod blocks;
mod buffer;
mod call;
pub mod collective;
mod condition;
mod context;
mod envelope;
mod heap;
mod history;
mod idle;
mod local;
mod lock;
pub mod messaging;
pub mod ordering;
mod owner;
mod pe;
mod platform;
mod polls;
pub mod retire;
mod rma;
mod slow_path;
mod strided;
mod team;
mod teams;
#[cfg(test)]
mod tests;
mod transport;
pub mod trigger;
mod triplet;
mod wait;

pub use area::{MAX_TEAMS, SYSTEM_BYTES};
pub use blocks::Blocks;
pub use buffer::{Input, Output};
pub use call::Call;
pub use condition::{Condition, peek_word, signal_fetch};
pub use context::{Context, ContextView, Contexts};
pub use heap::{Created, CreatedSpaces, GpuParts, Heaps, ShareListener};
pub use idle::Synchronize;
pub use local::{read_local, write_local};
pub use lock::Lock;
pub use pe::{Config, Pe, Stats};
pub use platform::{Change, KernelWait, Platform, Platforms};
pub use polls::Poll;
pub use rma::{Mode, Signal, Target};
pub use strided::Strided;
pub use team::Team;
pub use teams::Teams;
pub use transport::Transport;
pub use triplet::Triplet;
pub use wait::Waiter;
