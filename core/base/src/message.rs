//! The form of the library's messages, their levels, and where they go.
//!
//! They go to standard error unless the program has named a logger. A logger must not be able to make
//! a hang silent, so standard error still gets every error, and whatever the logger refuses or does
//! not take in time.

use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use log::{Level, Log, Record};
use parking_lot::Mutex;

use crate::{binding, vendors};

/// How long anything waits for the program's logger.
const LOGGER_PATIENCE: Duration = Duration::from_secs(1);

// The atomics are relaxed: a stale value sends one message to the other place.
/// The most detailed level that `log` lets through.
static LEVEL: AtomicUsize = AtomicUsize::new(Level::Warn as usize);
/// Whether there is a logger that may be called.
static USES_LOGGER: AtomicBool = AtomicBool::new(false);
/// Set while the logger is late with a message, so that later ones do not wait for it too.
static IS_LATE: AtomicBool = AtomicBool::new(false);
static LOGGER: Mutex<Option<Arc<dyn Log>>> = Mutex::new(None);
/// Held through each call of the logger.
static CALLING: Mutex<()> = Mutex::new(());

pub fn set_log_level(level: Level) {
    LEVEL.store(level as usize, Relaxed);
}

/// Sends later messages to `logger`, or with `None` to standard error again. It waits, though not
/// for ever, until the old logger has returned.
pub fn set_logger(logger: Option<Arc<dyn Log>>) {
    USES_LOGGER.store(logger.is_some(), Relaxed);
    let _old = std::mem::replace(&mut *LOGGER.lock(), logger);
    drop(CALLING.try_lock_for(LOGGER_PATIENCE));
}

/// Stops using the logger, because the process is exiting or is a forked child, and what the logger
/// needs may be gone. It takes no lock and allocates nothing.
pub fn abandon_logger() {
    USES_LOGGER.store(false, Relaxed);
}

/// The one form of every error message. If the routine belongs to a GPU vendor's API, the remedy
/// uses that API's names.
pub fn report(pe: u32, routine: impl Display, error: impl Display) -> String {
    let routine = binding::routine().map_or_else(|| routine.to_string(), |bound| bound.to_string());
    let error = (vendors::get().translate_error)(&routine, error.to_string());
    format!("symheap: PE {pe}: {routine}: {error}")
}

/// Says why a call fails or loses something, when the job goes on.
pub fn warn(pe: u32, routine: impl Display, error: impl Display) {
    log(Level::Warn, report(pe, routine, error));
}

/// Delivers a message, if `SYMHEAP_LOG` admits its level.
pub fn log(level: Level, message: impl Display) {
    if level as usize <= LEVEL.load(Relaxed) {
        log_always(level, message);
    }
}

/// Delivers a message whatever `SYMHEAP_LOG` says, because the user has asked for it by another
/// setting.
pub fn log_always(level: Level, message: impl Display) {
    let message = (vendors::get().translate_line)(binding::reword(message.to_string()));
    // One write keeps the message whole among other PEs' output.
    let print = || _ = std::io::stderr().write_all(format!("{message}\n").as_bytes());
    if level == Level::Error {
        // The launcher may kill this PE before the logger has run.
        print();
        give_to_logger(level, &message);
    } else if !give_to_logger(level, &message) {
        print();
    }
}

/// Returns whether the logger took the message in time. It runs on a thread of its own, because it
/// may need a lock that a hung thread holds, and the report of that hang must still get out.
fn give_to_logger(level: Level, message: &str) -> bool {
    if !USES_LOGGER.load(Relaxed) || IS_LATE.load(Relaxed) {
        return false;
    }
    let (message, (answer, outcome)) = (message.to_owned(), mpsc::channel());
    let (finish, has_given_up) = mpsc::channel::<()>();
    let thread = symheap_proxy::spawn_without_signals("symheap-control", move || {
        let _ = answer.send(call_logger(level, &message));
        // This ends when the caller has an answer, or has set the flag.
        let _ = has_given_up.recv();
        IS_LATE.store(false, Relaxed);
    });
    let taken = thread.ok().map_or(Ok(false), |_| outcome.recv_timeout(LOGGER_PATIENCE));
    IS_LATE.fetch_or(taken.is_err(), Relaxed);
    drop(finish);
    taken == Ok(true)
}

fn call_logger(level: Level, message: &str) -> bool {
    let Some(_calling) = CALLING.try_lock_for(LOGGER_PATIENCE) else { return false };
    let Some(logger) = LOGGER.lock().clone() else { return false };
    let offer = |record: &Record| {
        let is_wanted = logger.enabled(record.metadata());
        if is_wanted {
            logger.log(record);
            // The process may end with no exit handler as soon as this returns.
            logger.flush();
        }
        is_wanted
    };
    offer(&Record::builder().level(level).target("symheap").args(format_args!("{message}")).build())
}
