//! Flushes the program's output for it, when the library ends the process and so its exit handlers
//! will not run.

use std::ffi::c_void;
use std::io::Write;
use std::mem;
use std::ptr::{self, NonNull};
use std::sync::mpsc;
use std::time::Duration;

use crate::{gfortran, loader};

/// How long to wait for streams that another thread may hold for ever, as a blocked read holds
/// stdin.
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    fn flockfile(stream: *mut libc::FILE);
    fn funlockfile(stream: *mut libc::FILE);
}

/// Flushes `std::cout`, which in libstdc++ has a buffer of its own after `sync_with_stdio(false)`.
/// In libc++ it writes through `stdout`, and needs nothing.
///
/// The mangled names are fixed by the C++ ABI, and no C function flushes that buffer. A callback
/// that `<shmem.h>` registered would miss the C++ libraries of a C, Rust or Python program, and
/// would dangle after `dlclose`. The lookup misses only a libstdc++ that is linked statically.
fn flush_cout() {
    let symbols = [c"_ZSt4cout", c"_ZNSo5flushEv"].map(|name| loader::symbol(None, name));
    let [Some(cout), Some(flush)] = symbols.map(|symbol| symbol.map(NonNull::as_ptr)) else {
        return;
    };
    // SAFETY: these are libstdc++'s `std::cout` and `std::ostream::flush()`. The stream starts with
    // its pointer to a virtual table, which is null until it has been constructed.
    unsafe {
        if cout.cast::<usize>().read() != 0 {
            mem::transmute::<*mut c_void, extern "C" fn(*mut c_void)>(flush)(cout);
        }
    }
}

/// Flushes the C streams, `std::cout`, Rust's standard output and Fortran's units. Writing `stdout`
/// may take as long as its reader does, but waits for locks are limited, which is why another
/// thread does the work.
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
        // This comes after `stdout`, because it takes the loader's lock, which a PE that fails
        // inside `dlopen` holds.
        flush_cout();
        // SAFETY: null means every stream.
        unsafe { libc::fflush(ptr::null_mut()) };
        let _ = std::io::stdout().flush();
        gfortran::flush_units();
    });
    if flusher.is_ok() && stages.recv_timeout(LOCK_TIMEOUT).is_ok() && stages.recv().is_ok() {
        // The channel closes when the thread ends.
        let _ = stages.recv_timeout(LOCK_TIMEOUT);
    }
}
