//! Restarts a system call that the suspending signal has made fail with EINTR.
//!
//! `SA_RESTART` leaves out sleeps, polls and calls with a time limit, and a program that has no
//! handlers may not expect those to fail. A relative time limit starts again from its full length.
//!
//! A read or write that the signal has cut short returns a count instead, and the rest of it is
//! done too.
//!
//! The result has replaced a register that the call needs, and each architecture has its own way to
//! get that back.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod architecture;

pub use architecture::restart;

/// A system call in which a thread sleeps, as /proc gives it.
#[derive(Clone, Copy, Default)]
pub struct SystemCall {
    pub number: u64,
    /// The six arguments, the stack pointer and the instruction pointer.
    pub registers: [u64; 8],
}

/// Whether a call has done nothing when it fails with EINTR.
fn is_repeatable(number: libc::c_long) -> bool {
    use libc::*;

    #[rustfmt::skip]
    const EVERYWHERE: &[c_long] = &[
        SYS_nanosleep, SYS_clock_nanosleep, SYS_rt_sigsuspend, SYS_rt_sigtimedwait, SYS_ppoll,
        SYS_pselect6, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_futex, SYS_msgrcv, SYS_msgsnd,
        SYS_semop, SYS_semtimedop, SYS_io_getevents, SYS_io_uring_enter, SYS_accept, SYS_accept4,
        SYS_read, SYS_readv, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg, SYS_write, SYS_writev,
        SYS_sendto, SYS_sendmsg, SYS_sendmmsg,
    ];
    #[cfg(target_arch = "x86_64")]
    if [SYS_pause, SYS_poll, SYS_select, SYS_epoll_wait].contains(&number) {
        return true;
    }
    EVERYWHERE.contains(&number)
}

/// Whether this call, but for the signal, would have gone on to the end of its buffer.
fn transfers_everything(number: libc::c_long, fd: libc::c_int, flags: libc::c_int) -> bool {
    use libc::*;

    // SAFETY: all zeros are a `stat`, and each call fills in no more than it is given.
    let (blocks, is_pipe, is_stream) = unsafe {
        let (mut file, mut kind, mut len) =
            (std::mem::zeroed::<stat>(), 0, size_of::<c_int>() as u32);
        syscall(SYS_fstat, fd, &raw mut file);
        syscall(SYS_getsockopt, fd, SOL_SOCKET, SO_TYPE, &raw mut kind, &raw mut len);
        let blocks = syscall(SYS_fcntl, fd, F_GETFL) & c_long::from(O_NONBLOCK) == 0;
        (blocks, matches!(file.st_mode & S_IFMT, S_IFIFO | S_IFCHR), kind == SOCK_STREAM)
    };
    blocks
        && match number {
            libc::SYS_write => is_pipe || is_stream,
            libc::SYS_sendto => is_stream && flags & !(MSG_NOSIGNAL | MSG_MORE) == 0,
            libc::SYS_recvfrom => is_stream && flags & !MSG_NOSIGNAL == MSG_WAITALL,
            _ => false,
        }
}
