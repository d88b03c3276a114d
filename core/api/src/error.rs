//! The public error, which keeps the untyped layer's variants private.

use std::ffi::CStr;
use std::fmt;
use std::sync::OnceLock;

use symheap_base::{Error as Cause, Routine, report};
use symheap_process as process;
use symheap_runtime::Team;

/// What the library's inside returns.
pub(crate) type Outcome<T> = std::result::Result<T, Cause>;

/// The first mismatch that this PE has seen.
static MISMATCH: OnceLock<String> = OnceLock::new();

/// The result of a call that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. Its message names the PE, the call, the value and the remedy.
pub struct Error {
    routine: Routine,
    kind: ErrorKind,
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
    /// PEs disagreed in a collective. The job cannot go on, and every later collective fails too.
    Mismatch,
    /// The settings, the launcher, the network or the system failed.
    Environment,
}

impl Error {
    #[cold]
    fn new(name: &'static CStr, cause: Cause) -> Self {
        use Cause::*;
        let kind = match cause {
            OutOfMemory { .. }
            | TooManyTeams { .. }
            | TooManySpaces { .. }
            | SpaceFull { .. }
            | TooManyTriggers { .. }
            | Refused { .. } => ErrorKind::Exhausted,
            CannotMap { .. } | StaticsTooLarge { .. } => ErrorKind::Environment,
            Mismatch { .. } => ErrorKind::Mismatch,
            Setting { .. } | Launch(_) | Network(_) | Device(_) | System { .. } => {
                ErrorKind::Environment
            }
            _ => ErrorKind::InvalidInput,
        };
        if kind == ErrorKind::Mismatch {
            MISMATCH.get_or_init(|| cause.to_string());
        }
        Self { routine: name.into(), kind, cause: Box::new(cause) }
    }

    /// What sort of error it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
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
pub(crate) fn named<T>(name: &'static CStr, call: impl FnOnce(Routine) -> Outcome<T>) -> Result<T> {
    call(name.into()).map_err(|cause| Error::new(name, cause))
}

/// Runs an untyped collective in this thread's turn at the team. None runs after a mismatch: the
/// heaps may differ by then, and a member that is still waiting would take it for the one that failed.
#[inline]
pub(crate) fn collective<T>(
    name: &'static CStr,
    team: &Team,
    call: impl FnOnce(Routine) -> Outcome<T>,
) -> Result<T> {
    let _turn = team.collective_lock.lock();
    let Some(first) = MISMATCH.get() else { return named(name, call) };
    let cause = Cause::Argument(format!("the job cannot go on after an earlier {first}"));
    Err(Error { kind: ErrorKind::Mismatch, ..Error::new(name, cause) })
}

/// Runs an untyped call whose arguments the types have already made valid.
#[inline(always)]
pub(crate) fn certain<T>(name: &'static CStr, call: impl FnOnce(Routine) -> Outcome<T>) -> T {
    call(name.into()).unwrap_or_else(|cause| process::fail(name.into(), cause))
}

/// A number that is too large for C is out of range too, and must not wrap back into it.
#[inline(always)]
pub(crate) fn as_int(number: usize) -> i32 {
    i32::try_from(number).unwrap_or(i32::MAX)
}

#[inline(always)]
pub(crate) fn check_length(dest: usize, needed: usize) -> Outcome<()> {
    if dest == needed { Ok(()) } else { Err(Cause::Length { dest, needed }) }
}
