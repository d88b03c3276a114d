//! A finalize on one thread, beside an exit on another. This is a job of one PE.

use std::sync::Mutex;
use std::{fs, thread};

static KEPT: Mutex<Option<symheap::Shmem>> = Mutex::new(None);

fn is_mapped(address: usize) -> bool {
    let number = |text| usize::from_str_radix(text, 16).unwrap();
    fs::read_to_string("/proc/self/maps")
        .unwrap()
        .lines()
        .filter(|line| line.contains("memfd:"))
        .any(|line| {
            let mut fields = line.split(['-', ' ']).map(number);
            (fields.next().unwrap()..fields.next().unwrap()).contains(&address)
        })
}

/// Whether the PE's memory outlasts its finalize.
fn outlasts_finalize(shmem: symheap::Shmem) -> bool {
    let address = shmem.alloc::<u8>(1).unwrap().as_ptr().addr();
    shmem.finalize().unwrap();
    is_mapped(address)
}

/// A panic here aborts the process, which fails the test.
extern "C" fn during_exit() {
    let finalize = || KEPT.lock().unwrap().take().is_none_or(outlasts_finalize);
    assert!(thread::spawn(finalize).join().unwrap(), "the PE was freed under the exit");
}

#[test]
fn a_finalize_frees_the_pe_unless_an_exit_has_begun() {
    // SAFETY: the handler may run at any time. It is the first installed, and so the last to run.
    unsafe { libc::atexit(during_exit) };
    assert!(!outlasts_finalize(symheap::init().unwrap()));
    *KEPT.lock().unwrap() = Some(symheap::init().unwrap());
}
