//! The public error, which keeps the untyped layer's variants private.

use std::ffi::CStr;
use std::fmt;

use crate::error::Error as Cause;
use crate::process;
use crate::routine::{Routine, report};

/// The result of a call that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. Its message names the PE, the call, the value and the remedy.
pub struct Error {
    routine: Routine,
    cause: Box<Cause>,
}

/// What sort of [`Error`] it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call refused an argument, and did nothing.
    InvalidInput,
    /// Memory, teams, spaces or triggers ran out. Every PE in the call gets this, and the job can go on.
    Exhausted,
    /// PEs disagreed in a collective. The job cannot go on.
    Mismatch,
    /// The settings, the launcher, the network or the system failed.
    Environment,
}

impl Error {
    /// What sort of error it is.
    pub fn kind(&self) -> ErrorKind {
        use Cause::*;
        match *self.cause {
            OutOfMemory { .. }
            | TooManyTeams { .. }
            | TooManySpaces { .. }
            | SpaceFull { .. }
            | TooManyTriggers { .. }
            | Refused { .. } => ErrorKind::Exhausted,
            Mismatch { .. } => ErrorKind::Mismatch,
            Setting { .. } | Launch(_) | Network(_) | Device(_) | System { .. } => {
                ErrorKind::Environment
            }
            _ => ErrorKind::InvalidInput,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&report(process::own_number(), self.routine, &self.cause))
    }
}

/// The message, since that is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl std::error::Error for Error {}

/// Runs an untyped call under a name.
#[inline(always)]
pub(super) fn named<T>(
    name: &'static CStr,
    call: impl FnOnce(Routine) -> crate::error::Result<T>,
) -> Result<T> {
    call(name.into()).map_err(|cause| Error { routine: name.into(), cause: Box::new(cause) })
}

/// Runs an untyped call whose arguments the types have already made valid.
#[inline(always)]
pub(super) fn certain<T>(
    name: &'static CStr,
    call: impl FnOnce(Routine) -> crate::error::Result<T>,
) -> T {
    call(name.into()).unwrap_or_else(|cause| process::fail(name.into(), cause))
}

/// A number that is too large for C is out of range too, and must not wrap back into it.
#[inline(always)]
pub(super) fn as_int(number: usize) -> i32 {
    i32::try_from(number).unwrap_or(i32::MAX)
}

#[inline(always)]
pub(super) fn check_length(dest: usize, needed: usize) -> crate::error::Result<()> {
    if dest == needed { Ok(()) } else { Err(Cause::Length { dest, needed }) }
}
