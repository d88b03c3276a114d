//! Flushes a program's output for it, when it will not run its own exit handlers.

use std::ffi::c_void;
use std::io::Write;
use std::sync::mpsc;
use std::time::Duration;
use std::{mem, ptr};

/// How long to wait for streams that another thread may hold for ever, as a blocked read holds stdin.
const LOCK_PATIENCE: Duration = Duration::from_millis(500);

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    fn flockfile(stream: *mut libc::FILE);
    fn funlockfile(stream: *mut libc::FILE);
}

/// `std::cout` has a buffer of its own once a program has called `sync_with_stdio(false)`.
fn flush_cout() {
    // SAFETY: the names are C strings.
    let [cout, flush] = [c"_ZSt4cout", c"_ZNSo5flushEv"]
        .map(|name| unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) });
    // SAFETY: an object that has not been constructed is all zeros, its table pointer too.
    if !flush.is_null() && !cout.is_null() && unsafe { cout.cast::<usize>().read() } != 0 {
        // SAFETY: these are libstdc++'s `std::cout` and `std::ostream::flush()`.
        unsafe { mem::transmute::<*mut c_void, extern "C" fn(*mut c_void)>(flush)(cout) };
    }
}

/// Standard output takes as long as its reader does. Only waits for locks are limited.
pub fn flush_streams() {
    let (report, stages) = mpsc::channel();
    let flusher = symheap_proxy::spawn_without_signals("symheap-flush", move || {
        // SAFETY: stdout is always a stream, and this thread unlocks what it locked.
        unsafe {
            flockfile(stdout);
            let _ = report.send(());
            libc::fflush(stdout);
            funlockfile(stdout);
        }
        let _ = report.send(());
        // This takes the loader's lock, which a PE that fails inside `dlopen` holds.
        flush_cout();
        // SAFETY: null means every stream.
        unsafe { libc::fflush(ptr::null_mut()) };
        let _ = std::io::stdout().flush();
    });
    if flusher.is_ok() && stages.recv_timeout(LOCK_PATIENCE).is_ok() && stages.recv().is_ok() {
        // The channel closes when the thread ends.
        let _ = stages.recv_timeout(LOCK_PATIENCE);
    }
}
