//! OpenSHMEM in safe Rust.
//!
//! A job is a number of *PEs*, each a process that runs the same program; `oshrun -np 4 PROGRAM`
//! starts one. Memory from [`Shmem::alloc`] is *symmetric*: every PE has a copy, and any PE can
//! read and write any other's without its help.
//!
//! ```
//! let shmem = symheap::init()?;
//! let inbox = shmem.alloc::<usize>(1)?;
//! let next = (shmem.my_pe() + 1) % shmem.n_pes();
//! shmem.pe(next)?.write(&inbox[0], shmem.my_pe());
//! shmem.barrier()?;
//! assert_eq!((inbox[0].load() + 1) % shmem.n_pes(), shmem.my_pe());
//! shmem.finalize()?;
//! # Ok::<(), symheap::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Allocate, wait for a word, or wait for every PE | [`Shmem`] |
//! | Have symmetric memory on the GPU | [`Shmem::alloc_on_gpu`] |
//! | Put, get, signal, or update atomically | [`Peer`] |
//! | Move a column or a tile | [`Strided`] |
//! | Order and complete operations, one stream a thread | [`Context`] |
//! | Overlap transfers | [`Scope`] |
//! | Have memory that comes and goes, on a team | [`Space`] |
//! | Fire an operation when a counter arrives | [`Triggered`] |
//! | Broadcast, collect, reduce, scan | [`Team`] |
//! | Receive the library's messages | [`use_log_crate`] |
//!
//! Safe code cannot hold a plain reference to memory that another PE may write ([`Sym`]), nor
//! touch a buffer under a non-blocking operation ([`Scope`]). No destructor waits for another
//! PE's program: whatever is collective is a method that you call. The child of a `fork` is not
//! a PE, and must not use what it inherits from this crate.
//!
//! The library's inner crates take raw addresses, so this one re-exports none of their calls:
//!
//! ```compile_fail,E0432
//! use symheap::raw;
//! ```
//!
//! # Errors
//!
//! A call that returns a [`Result`] reports every refusal as an [`Error`], having done nothing, and
//! no refusal ends the job. A collective that only some members refuse leaves the others waiting
//! for them.
//!
//! The other calls can be refused only as follows, and then end the job with the message that an
//! `Error` would have had.
//!
//! | Call | Is refused if |
//! |---|---|
//! | [`Peer::write`], [`Peer::read`] and the atomics | The element is in a [`Space`] whose team lacks the peer |
//! | [`Shmem::stats`] | The GPU's driver fails as the first call starts the counting |
//! | Waits, tests, locks and the rest | Never |
//!
//! A deadlock, the loss of a PE, and the failure of the network or a GPU under an operation are not
//! refusals. They end the job with a report, whichever call is running.

#![warn(missing_docs, missing_debug_implementations)]

mod array;
mod attach;
mod buffer;
mod context;
mod element;
mod error;
mod exit;
mod location;
mod lock;
mod messages;
mod peer;
mod scope;
mod shmem;
mod signal;
mod space;
mod start;
mod strided;
mod sym;
mod team;
mod transfer;
mod trigger;

pub use array::Array;
pub use buffer::Elements;
pub use bytemuck::Pod;
pub use context::Context;
pub use element::{Atom, Numeric, Word};
pub use error::{Error, ErrorKind, Result};
pub use location::{Gpu, Host, Location};
pub use lock::{Lock, LockGuard};
pub use messages::use_log_crate;
pub use peer::Peer;
pub use scope::Scope;
pub use shmem::Shmem;
pub use signal::Signal;
pub use space::Space;
pub use start::{UniqueId, init, init_with_all_gather, init_with_id};
pub use strided::Strided;
pub use sym::Sym;
pub use symheap_base::Compare;
pub use symheap_runtime::Stats;
pub use symheap_runtime::collective::Reduction;
pub use team::Team;
pub use trigger::Triggered;
