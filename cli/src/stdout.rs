//! Prints a command's result. `print!` would panic if the reader had gone, as `head` does.

use std::io::{self, ErrorKind, Write};

use crate::error::Error;

/// Returns the exit status 0, so that a command can end with this call.
pub fn print(text: &[u8]) -> Result<u8, Error> {
    match io::stdout().write_all(text) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::new(format!("cannot write to stdout: {error}")))
        }
        _ => Ok(0),
    }
}
