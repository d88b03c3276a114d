//! The messages that `SYMHEAP_LOG=debug` adds, for a user whose job does not start.

use std::fmt::Display;

use symheap_base::{Level, log};

/// Says what PE `pe` is about to do, or has found. `what` must hold no token, secret or unique ID.
pub fn debug(pe: impl Display, what: impl Display) {
    log(Level::Debug, format_args!("symheap: PE {pe}: debug: {what}"));
}
