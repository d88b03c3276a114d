//! The error that every command returns, and how it becomes a message and an exit status.

use std::io::Write;

/// Why a program could not do its work, and the status that it exits with.
pub struct Error {
    pub status: u8,
    pub message: String,
}

impl Error {
    pub fn new(message: String) -> Self {
        Self { status: 1, message }
    }

    /// A mistake in the command line or in a setting.
    pub fn usage(message: String) -> Self {
        Self { status: 2, message }
    }

    /// Prints the message, and returns the status to exit with.
    pub fn report(self) -> u8 {
        // With stderr closed, the status is all that can be reported.
        let _ = writeln!(std::io::stderr(), "symheap: {}", self.message);
        self.status
    }
}
