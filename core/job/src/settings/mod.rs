//! The library's settings, which are environment variables.
//!
//! `table` has a row for each, `values` parses them, and `variables` finds them under their several
//! names. `listing` shows them to people, and `spelling` warns of a variable that is almost one.

mod listing;
mod spelling;
mod table;
#[cfg(test)]
mod tests;
mod values;
mod variables;

pub use listing::{Setting, describe, ignored, manual_table, present};
pub use spelling::misspellings;
pub use table::{Settings, bind_to, launcher};
pub use values::{BindTo, Output, parse_cores, parse_size};
