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
//! | Allocate, wait for a word, meet every PE | [`Shmem`] |
//! | Put, get, signal, or update atomically | [`Peer`] |
//! | Order and complete operations, one stream a thread | [`Context`] |
//! | Overlap transfers | [`Scope`] |
//! | Have memory that comes and goes, on a team | [`Space`] |
//! | Fire an operation when a counter arrives | [`Triggered`] |
//! | Broadcast, collect, reduce, scan | [`Team`] |
//!
//! Safe code cannot hold a plain reference to memory that another PE may write ([`Sym`]), nor
//! touch a buffer under a non-blocking operation ([`Scope`]). No destructor waits for another
//! PE's program: whatever is collective is a method that you call. The child of a `fork` is not
//! a PE, and must not use what it inherits from this crate.
//!
//! Nothing leads from here to the library's inside, which takes addresses:
//!
//! ```compile_fail,E0432
//! use symheap::raw;
//! ```

#![warn(missing_docs)]

mod array;
mod context;
mod element;
mod error;
mod exit;
mod lock;
mod peer;
mod scope;
mod shmem;
mod space;
mod start;
mod sym;
mod team;
mod trigger;

pub use array::Array;
pub use bytemuck::Pod;
pub use context::Context;
pub use element::{Atom, Elements, Numeric, Word};
pub use error::{Error, ErrorKind, Result};
pub use lock::{Lock, LockGuard};
pub use peer::{Peer, Signal};
pub use scope::Scope;
pub use shmem::Shmem;
pub use space::Space;
pub use start::{UniqueId, init, init_with_all_gather, init_with_id};
pub use sym::Sym;
pub use symheap_base::Compare;
pub use symheap_runtime::Stats;
pub use symheap_runtime::collective::Reduction;
pub use team::Team;
pub use trigger::Triggered;
