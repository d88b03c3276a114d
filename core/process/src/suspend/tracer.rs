//! Stops one thread with ptrace, when it blocks the signal that would suspend it.
//!
//! Only another process may trace a thread, so a child does. It comes from a raw `clone`, which
//! runs no fork handlers, so it may only make system calls. Those read every argument as a `long`.

use std::ffi::c_long;

use libc::{SYS_prctl, SYS_ptrace, syscall};
use symheap_memory::syscall::{File, write};

/// An argument that is zero or null.
const NONE: c_long = 0;

/// The tracing child's process id. Dropping this kills the child, which lets the thread run again.
pub struct Tracer(c_long);

/// In the child: stops the thread, and returns whether that worked.
fn seize(thread: c_long) -> bool {
    let [set_signal, kill, by_id] =
        [libc::PR_SET_PDEATHSIG, libc::SIGKILL, libc::P_PID as _].map(c_long::from);
    let [seize, interrupt] = [libc::PTRACE_SEIZE, libc::PTRACE_INTERRUPT].map(c_long::from);
    // The stop is left unreaped, so that one that was for a signal still delivers it afterwards.
    let stops = c_long::from(libc::WSTOPPED | libc::WEXITED | libc::WNOWAIT | libc::__WALL);
    let mut info = [0u64; 16];
    // SAFETY: `info` is as large as a `siginfo_t`, and no other argument points to anything.
    unsafe {
        syscall(SYS_prctl, set_signal, kill, NONE, NONE, NONE);
        syscall(SYS_ptrace, seize, thread, NONE, NONE) == 0
            && syscall(SYS_ptrace, interrupt, thread, NONE, NONE) == 0
            && syscall(libc::SYS_waitid, by_id, thread, &raw mut info, stops, NONE) == 0
    }
}

/// The child's whole life. Once the thread has stopped, it writes a byte to `report` and sleeps
/// until it is killed. Otherwise it exits, which closes `report`.
fn trace(thread: c_long, report: &File) -> ! {
    let has_stopped = seize(thread) && write(report.fd(), &[0]) == Ok(1);
    let call = if has_stopped { libc::SYS_ppoll } else { libc::SYS_exit_group };
    loop {
        // SAFETY: with these arguments neither call touches memory.
        unsafe { syscall(call, NONE, NONE, NONE, NONE, NONE) };
    }
}

/// Lets a process and its descendants trace this one under Yama. With 0, it lets none.
fn allow_tracer(process: u32) -> bool {
    let (option, process) = (c_long::from(libc::PR_SET_PTRACER), c_long::from(process));
    // SAFETY: the call takes no pointer.
    unsafe { syscall(SYS_prctl, option, process, NONE, NONE, NONE) == 0 }
}

impl Tracer {
    /// Returns once the thread has stopped, or `None` if ptrace is refused.
    pub fn stop(thread: i32) -> Option<Self> {
        // `allow_tracer` replaces the choice that MPI makes for its own transfers, so it is used
        // only after a first attempt has failed.
        Self::start(thread).or_else(|| {
            let tracer = allow_tracer(std::process::id()).then(|| Self::start(thread))?;
            allow_tracer(0);
            tracer
        })
    }

    fn start(thread: i32) -> Option<Self> {
        let [reader, writer] = File::pipe().ok()?;
        // SAFETY: the child has its own copy of the memory, and never returns from `trace`. With no
        // flags, it sends no signal as it ends.
        let child = match unsafe { syscall(libc::SYS_clone, NONE, NONE, NONE, NONE, NONE) } {
            0 => trace(thread.into(), &writer),
            child => (child > 0).then(|| Self(child)),
        };
        drop(writer);
        let has_stopped = reader.read(&mut [0]) == Ok(1);
        drop(reader);
        child.filter(|_| has_stopped)
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        // SAFETY: the child is this value's own, and neither call is given a pointer.
        unsafe {
            syscall(libc::SYS_kill, self.0, c_long::from(libc::SIGKILL));
            syscall(libc::SYS_wait4, self.0, NONE, c_long::from(libc::__WALL), NONE);
        }
    }
}
