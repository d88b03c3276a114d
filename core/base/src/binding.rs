//! Calls that another language's binding makes through `<symheap/binding.h>`.
//!
//! Within such a *bound* call a failure unwinds to the binding, where it would otherwise end the
//! job. Messages name the binding's routine and the language's source line, and the language can
//! interrupt a wait that lasts.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;

use crate::error::ErrorKind;
use crate::routine::Routine;

/// `symheap_language_t`. Only the thread of a bound call calls these.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Language {
    locate: extern "C" fn(*mut c_char, usize),
    is_interrupted: extern "C" fn() -> bool,
}

/// Why a bound call did not finish.
pub struct Failure {
    /// `None` if the language has interrupted it.
    pub kind: Option<ErrorKind>,
    pub message: String,
}

static LANGUAGE: OnceLock<Language> = OnceLock::new();
/// Why this PE can no longer communicate.
static BREAKAGE: OnceLock<String> = OnceLock::new();

thread_local!(static ROUTINE: Cell<Option<Routine>> = const { Cell::new(None) });

pub fn set_language(language: Language) {
    LANGUAGE.get_or_init(|| language);
}

pub fn has_language() -> bool {
    LANGUAGE.get().is_some()
}

/// Leaves out of a message the advice that holds only for C, since a binding needs no finalize.
pub fn reword(message: String) -> String {
    const FOR_C: [&str; 2] =
        [" without shmem_finalize", "; call it on every PE, or end the job with shmem_global_exit"];
    FOR_C.iter().filter(|_| has_language()).fold(message, |text, advice| text.replace(advice, ""))
}

/// Runs `body` as a bound call of `routine`.
#[inline]
pub fn call(routine: Routine, body: impl FnOnce()) -> Result<(), Box<Failure>> {
    let outer = ROUTINE.replace(Some(routine));
    let outcome = panic::catch_unwind(AssertUnwindSafe(body));
    ROUTINE.set(outer);
    // Any other panic is a fault of the library's, and has been printed.
    outcome.map_err(|payload| payload.downcast().unwrap_or_else(|_| std::process::abort()))
}

/// The routine of this thread's bound call, if it is in one.
pub fn routine() -> Option<Routine> {
    ROUTINE.get()
}

/// Ends this thread's bound call.
pub fn unwind(kind: Option<ErrorKind>, message: String) -> ! {
    panic::resume_unwind(Box::new(Failure { kind, message }))
}

/// Records that a collective has been left half done, so that this PE must make no more calls.
pub fn note_breakage(cause: String) {
    BREAKAGE.get_or_init(|| cause);
}

#[inline]
pub fn breakage() -> Option<&'static str> {
    BREAKAGE.get().map(String::as_str)
}

/// Asks the language about this thread's bound call. That may run any of the program's code, whose
/// own calls are not part of this one.
fn ask<T>(question: impl FnOnce(&Language) -> T) -> Option<T> {
    let (language, routine) = (LANGUAGE.get()?, ROUTINE.get()?);
    ROUTINE.set(None);
    let answer = question(language);
    ROUTINE.set(Some(routine));
    Some(answer)
}

/// The file and the line that made this thread's bound call.
pub fn locate() -> Option<String> {
    let mut text = vec![0u8; 1024];
    ask(|language| (language.locate)(text.as_mut_ptr().cast(), text.len()))?;
    let text = CStr::from_bytes_until_nul(&text).ok().filter(|text| !text.is_empty())?;
    Some(text.to_string_lossy().into())
}

/// Whether the language wants this thread's bound call to stop waiting.
pub fn is_interrupted() -> bool {
    ask(|language| (language.is_interrupted)()) == Some(true)
}
