//! The program's callback for the library's messages.

use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::Arc;

use ::log::{Log, Metadata, Record};

/// `shmemx_log_callback_t`. Its levels have the numbers of the `log` crate's.
pub type LogCallback = Option<extern "C" fn(c_int, *const c_char, *mut c_void)>;

struct Callback {
    function: extern "C" fn(c_int, *const c_char, *mut c_void),
    /// The program's pointer, which only the callback follows.
    context: usize,
}

impl Log for Callback {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        let text =
            CString::new(record.args().to_string().replace('\0', "")).expect("it has no NUL");
        (self.function)(record.level() as c_int, text.as_ptr(), self.context as *mut c_void);
    }

    fn flush(&self) {}
}

#[unsafe(no_mangle)]
extern "C-unwind" fn symheap_set_log_callback(callback: LogCallback, context: *mut c_void) {
    let logger = |function| Arc::new(Callback { function, context: context as usize }) as _;
    symheap_base::set_logger(callback.map(logger));
}
