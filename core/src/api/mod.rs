//! The safe Rust API: types over the untyped layer, and nothing of its own to implement.

mod context;
mod element;
mod error;
mod lock;
mod memory;
mod peer;
mod scope;
mod shmem;
mod space;
mod start;
mod team;
mod trigger;

pub use context::Context;
pub use element::{Atom, Elements, Numeric, Word};
pub use error::{Error, ErrorKind, Result};
pub use lock::{Lock, LockGuard};
pub use memory::{Array, Sym};
pub use peer::{Peer, Signal};
pub use scope::Scope;
pub use shmem::Shmem;
pub use space::Space;
pub use start::{UniqueId, init, init_with_all_gather, init_with_id};
pub use team::Team;
pub use trigger::Triggered;
