//! The public error, which keeps the runtime's variants private, and what becomes of the runtime's
//! refusals: `or_error`, `named` and `collective` return them, and `or_end_job` ends the job.

use std::ffi::CStr;
use std::fmt;
use std::sync::OnceLock;

pub use symheap_base::ErrorKind;
use symheap_base::{Error as Cause, Routine, report};
use symheap_process as process;
use symheap_profile::record;
use symheap_runtime::Team;

/// What the runtime returns.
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

impl Error {
    #[cold]
    fn new(name: &'static CStr, cause: Cause) -> Self {
        let kind = cause.kind();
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

/// Shows the message, since that is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl std::error::Error for Error {}

/// Makes the runtime's refusal an error of the call `name`. The hot paths use this and not `named`,
/// whose closure the compiler may leave out of line.
#[inline(always)]
pub(crate) fn or_error<T>(name: &'static CStr, outcome: Outcome<T>) -> Result<T> {
    outcome.map_err(|cause| Error::new(name, cause))
}

/// Runs a call of the runtime. Messages and profiles give `name` as its routine.
#[inline]
#[track_caller]
pub(crate) fn named<T>(name: &'static CStr, call: impl FnOnce(Routine) -> Outcome<T>) -> Result<T> {
    let _call = record::Call::here(name);
    or_error(name, call(name.into()))
}

/// As `named`, with the team's lock held so that threads run its collectives one at a time. No
/// collective runs after a mismatch: the heaps may differ by then, and a member that is still
/// waiting would pair the new call with the one that failed.
#[inline]
#[track_caller]
pub(crate) fn collective<T>(
    name: &'static CStr,
    team: &Team,
    call: impl FnOnce(Routine) -> Outcome<T>,
) -> Result<T> {
    let _guard = team.collective_lock.lock();
    let Some(first) = MISMATCH.get() else { return named(name, call) };
    let cause = Cause::Argument(format!("the job cannot go on after an earlier {first}"));
    Err(Error { kind: ErrorKind::Mismatch, ..Error::new(name, cause) })
}

/// Ends the job on a refusal, for a public call that returns no `Result`.
/// The crate's docs list how those can be refused.
#[inline(always)]
pub(crate) fn or_end_job<T>(name: &'static CStr, outcome: Outcome<T>) -> T {
    outcome.unwrap_or_else(|cause| process::fail(name.into(), cause))
}

/// The runtime takes C's `int`. A larger number saturates, so that it is refused and cannot wrap
/// round to a valid one.
#[inline(always)]
pub(crate) fn as_int(number: usize) -> i32 {
    i32::try_from(number).unwrap_or(i32::MAX)
}
