//! Sends the library's messages to the `log` crate's logger, if the program asks for that.

use std::sync::Arc;

use log::{Log, Metadata, Record};

/// Looks up the global logger for each message, so that the program may install it later.
struct GlobalLogger;

impl Log for GlobalLogger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= log::max_level() && log::logger().enabled(metadata)
    }

    fn log(&self, record: &Record) {
        log::logger().log(record);
    }

    fn flush(&self) {
        log::logger().flush();
    }
}

/// With `true`, this process's later messages go to the [`log`] crate's logger, with the target
/// `symheap`. With `false` they go to standard error, as they do at first. It may be called at any
/// time.
///
/// The messages are warnings, reports of hangs, and the reason why a job ends. `SYMHEAP_LOG`
/// chooses which are made. So that no logger can make a hang silent, standard error still gets each
/// error, and each message that the logger's filter refuses or that it has not taken in a second.
///
/// The logger is called on a thread of the library's, and must not call this crate. It is not called
/// once the process has begun to exit.
///
/// ```
/// // After `env_logger::init()`, or the like:
/// symheap::use_log_crate(true);
/// ```
pub fn use_log_crate(enabled: bool) {
    symheap_base::set_logger(enabled.then(|| Arc::new(GlobalLogger) as _));
}
