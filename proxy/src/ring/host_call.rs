//! Host calls: what a kernel asks of the host that is not communication, such as to print.
//!
//! The device header that sends them defines what they mean, and supplies the handler. The ring's
//! server passes each `Op::HostCall` entry to that handler.

use parking_lot::Mutex;

use super::layout::Entry;

/// Takes the entry's payload and its slot's bounce buffer. No ring moves until it returns.
pub type Handler = extern "C" fn(payload: *const u64, bounce: *const u8);

static HANDLER: Mutex<Option<Handler>> = Mutex::new(None);

pub fn set_handler(handler: Handler) {
    *HANDLER.lock() = Some(handler);
}

/// Returns false if there is no handler.
#[cold]
pub(crate) fn run(entry: &Entry, bounce: *const u8) -> bool {
    let handler = *HANDLER.lock();
    handler.map(|handler| handler(entry.payload.as_ptr(), bounce)).is_some()
}
