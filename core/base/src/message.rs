//! The form of the library's messages, and where they go.

use std::fmt;
use std::io::Write;

use crate::vendors;

/// The one form of every error message. The remedy is given in the routine's own set of names.
pub fn report(pe: u32, routine: impl fmt::Display, error: impl fmt::Display) -> String {
    let routine = routine.to_string();
    let error = (vendors::get().translate_error)(&routine, error.to_string());
    format!("symheap: PE {pe}: {routine}: {error}")
}

/// Prints one line in one write, so that it stays whole among other PEs' output.
pub fn say(line: fmt::Arguments) {
    let line = (vendors::get().translate_line)(format!("{line}\n"));
    let _ = std::io::stderr().write_all(line.as_bytes());
}
