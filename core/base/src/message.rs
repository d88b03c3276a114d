//! The form of the library's messages, their levels, and where they go.
//!
//! They go to standard error unless the program has named a logger. The `log` crate's global one is
//! not used unasked: it drops what its own filter does not admit, and a hang would then be silent.

use std::fmt::Display;
use std::io::Write;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use log::{Level, Log, Record};
use parking_lot::Mutex;

use crate::vendors;

/// How long the program's logger gets for a message, before that goes to standard error as well.
const LOGGER_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Destination {
    /// The most detailed level that `log` lets through.
    level: Level,
    logger: Option<Arc<dyn Log>>,
}

static DESTINATION: Mutex<Destination> =
    Mutex::new(Destination { level: Level::Warn, logger: None });

pub fn set_log_level(level: Level) {
    DESTINATION.lock().level = level;
}

/// Sends later messages to `logger`, or with `None` to standard error again.
pub fn set_logger(logger: Option<Arc<dyn Log>>) {
    let replaced = std::mem::replace(&mut DESTINATION.lock().logger, logger);
    // Its destructor is the program's code, which must not run under the lock.
    drop(replaced);
}

/// The present destination, or the default if its lock stays taken. That happens in a signal
/// handler that has interrupted the lock's holder, and in a child that was forked while it was
/// held.
fn destination() -> Destination {
    let destination = DESTINATION.try_lock_for(LOGGER_PATIENCE).map(|held| held.clone());
    destination.unwrap_or(Destination { level: Level::Warn, logger: None })
}

/// The one form of every error message. If the routine belongs to a GPU vendor's API, the remedy
/// uses that API's names.
pub fn report(pe: u32, routine: impl Display, error: impl Display) -> String {
    let routine = routine.to_string();
    let error = (vendors::get().translate_error)(&routine, error.to_string());
    format!("symheap: PE {pe}: {routine}: {error}")
}

/// Says why a call fails or loses something, when the job goes on.
pub fn warn(pe: u32, routine: impl Display, error: impl Display) {
    log(Level::Warn, report(pe, routine, error));
}

/// Delivers a message, if `SYMHEAP_LOG` admits its level.
pub fn log(level: Level, message: impl Display) {
    if level <= destination().level {
        log_always(level, message);
    }
}

/// Delivers a message whatever `SYMHEAP_LOG` says, because the user has asked for it by another
/// setting.
pub fn log_always(level: Level, message: impl Display) {
    let message = (vendors::get().translate_line)(message.to_string());
    if !destination().logger.is_some_and(|logger| deliver(logger, level, message.clone())) {
        // One write keeps the message whole among other PEs' output.
        let _ = std::io::stderr().write_all((message + "\n").as_bytes());
    }
}

/// Returns whether the logger took the message in time. It runs on a thread of its own, because it
/// may need a lock that a hung thread holds, and the report of that hang must still get out.
fn deliver(logger: Arc<dyn Log>, level: Level, message: String) -> bool {
    let (done, outcome) = mpsc::channel();
    let thread = symheap_proxy::spawn_without_signals("symheap-control", move || {
        let mut record = Record::builder();
        logger.log(&record.level(level).target("symheap").args(format_args!("{message}")).build());
        // The process may end with no exit handler as soon as this returns.
        logger.flush();
        let _ = done.send(());
    });
    thread.is_ok() && outcome.recv_timeout(LOGGER_PATIENCE).is_ok()
}
