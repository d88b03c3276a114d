//! What every crate under `core/` shares.
//!
//! - Errors and messages: `error` has the variants, `message` prints them, and `routine` names the
//!   call that failed. `binding` gives them to another language instead.
//! - The job's shape: `layout` says which PEs share a node, and `pattern` says that briefly.
//! - What the hang monitor reads: `waits` is the table of long waits, `need` says what each is for,
//!   `symbols` finds where the program made the call, and `limits` says how long a wait may last.
//! - What Linux says of this process: `cgroup`, `threads` and `descriptors`.
//! - `vendors` is how `core/` uses GPU vendors' names and libraries without depending on `device/`.
//! - `clock` has the times of profiles and traces.
//! - Two small types: `compare` for `wait_until`, and `thin_cstr` for strings that C passes.
//!
//! This crate is a part of symheap and has no stable interface of its own.

pub mod binding;
pub mod cgroup;
pub mod clock;
mod compare;
mod costs;
mod descriptors;
mod error;
mod layout;
mod limits;
mod message;
mod need;
mod pattern;
mod routine;
pub mod symbols;
mod thin_cstr;
pub mod threads;
pub mod vendors;
pub mod waits;

pub use compare::Compare;
pub use costs::Costs;
pub use descriptors::{MOST_UNAUTHENTICATED, Room, make_room};
pub use error::{Error, ErrorKind, Result, SmallResult, bytes};
pub use layout::{FAN_OUT, Layout};
pub use limits::{Limits, TICK};
pub use log::Level;
pub use message::{abandon_logger, log, log_always, report, set_log_level, set_logger, warn};
pub use need::{Exchange, Need, Pace, Polled, Word};
pub use pattern::Pattern;
pub use routine::Routine;
pub use symbols::{Site, Stack};
pub use thin_cstr::ThinCStr;
pub use threads::as_library_threads;
pub use waits::{LASTING, WaitId, Waits};
