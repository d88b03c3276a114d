//! Holds one thread with ptrace. Only another process may do that, so a child does.

use std::ffi::c_long;

use libc::{SYS_close, SYS_prctl, SYS_ptrace, syscall};

/// The child. The thread goes on when that has been killed.
pub struct Tracer(c_long);

/// Calls the kernel with these arguments, and zeros for the rest.
///
/// # Safety
/// They are what the call takes.
unsafe fn call<const N: usize>(number: c_long, arguments: [c_long; N]) -> c_long {
    let at = |index| arguments.get(index).copied().unwrap_or(0);
    // SAFETY: passed on from the caller.
    unsafe { syscall(number, at(0), at(1), at(2), at(3), at(4)) }
}

/// The child's whole life. It writes a byte to `report` once the thread has stopped.
fn trace(thread: c_long, report: c_long) -> ! {
    let mut info = [0u64; 16];
    let info = (&raw mut info) as c_long;
    // Left unreaped, a stop that was for a signal still delivers that afterwards.
    let stops = (libc::WSTOPPED | libc::WEXITED | libc::WNOWAIT | libc::__WALL).into();
    // SAFETY: `info` is as large as a `siginfo_t`, and nothing else is a pointer.
    unsafe {
        call(SYS_prctl, [libc::PR_SET_PDEATHSIG.into(), libc::SIGKILL.into()]);
        if call(SYS_ptrace, [libc::PTRACE_SEIZE.into(), thread]) == 0
            && call(SYS_ptrace, [libc::PTRACE_INTERRUPT.into(), thread]) == 0
            && call(libc::SYS_waitid, [libc::P_PID.into(), thread, info, stops]) == 0
            && call(libc::SYS_write, [report, info, 1]) == 1
        {
            loop {
                call(libc::SYS_ppoll, []);
            }
        }
        loop {
            call(libc::SYS_exit_group, []);
        }
    }
}

impl Tracer {
    /// Returns once the thread has stopped, or `None` if ptrace is refused.
    pub fn stop(thread: i32) -> Option<Self> {
        // Under Yama, a child may trace its parent only if that has named it or an ancestor of it.
        // Naming replaces the choice that MPI makes for its own transfers, so it comes second.
        // SAFETY: the call takes no pointer.
        let name = |id: u32| unsafe { call(SYS_prctl, [libc::PR_SET_PTRACER.into(), id.into()]) };
        Self::start(thread).or_else(|| {
            let tracer = (name(std::process::id()) == 0).then(|| Self::start(thread))?;
            name(0);
            tracer
        })
    }

    fn start(thread: i32) -> Option<Self> {
        let (mut pipe, mut byte) = ([0i32; 2], 0u8);
        // SAFETY: the pointers are to those two. The child, which sends no signal as it ends, makes
        // only system calls, and has its own copy of the memory.
        unsafe {
            if call(libc::SYS_pipe2, [(&raw mut pipe) as c_long, libc::O_CLOEXEC.into()]) != 0 {
                return None;
            }
            let [ours, theirs] = pipe.map(c_long::from);
            let child = match call(libc::SYS_clone, []) {
                0 => trace(thread.into(), theirs),
                child => (child > 0).then(|| Self(child)),
            };
            call(SYS_close, [theirs]);
            let has_stopped = call(libc::SYS_read, [ours, (&raw mut byte) as c_long, 1]) == 1;
            call(SYS_close, [ours]);
            child.filter(|_| has_stopped)
        }
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        // SAFETY: the child is this value's own, and neither call is given a pointer.
        unsafe {
            call(libc::SYS_kill, [self.0, libc::SIGKILL.into()]);
            call(libc::SYS_wait4, [self.0, 0, libc::__WALL.into()]);
        }
    }
}
