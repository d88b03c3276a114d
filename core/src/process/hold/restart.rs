//! Starts a system call again that the signal has made fail with EINTR.
//!
//! `SA_RESTART` leaves out sleeps, polls and calls with a time limit, and a program that has no
//! handlers may not expect those to fail. A limit that is relative starts again too.

/// A system call in which a thread sleeps, as /proc gives it.
#[derive(Clone, Copy)]
pub struct SystemCall {
    pub number: u64,
    /// The six arguments, the stack pointer and the instruction pointer.
    pub registers: [u64; 8],
}

#[cfg(not(target_arch = "x86_64"))]
pub fn restart(_: &mut libc::ucontext_t, _: Option<&SystemCall>) {}

/// `seen` is the call that the thread was in just before it was signalled.
#[cfg(target_arch = "x86_64")]
pub fn restart(context: &mut libc::ucontext_t, seen: Option<&SystemCall>) {
    use libc::*;

    /// These have done nothing when they fail with EINTR.
    #[rustfmt::skip]
    const REPEATABLE: &[c_long] = &[
        SYS_nanosleep, SYS_clock_nanosleep, SYS_pause, SYS_rt_sigsuspend, SYS_rt_sigtimedwait,
        SYS_poll, SYS_ppoll, SYS_select, SYS_pselect6, SYS_epoll_wait, SYS_epoll_pwait,
        SYS_epoll_pwait2, SYS_futex, SYS_msgrcv, SYS_msgsnd, SYS_semop, SYS_semtimedop,
        SYS_io_getevents, SYS_io_uring_enter, SYS_accept, SYS_accept4, SYS_read, SYS_readv,
        SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg, SYS_write, SYS_writev, SYS_sendto, SYS_sendmsg,
        SYS_sendmmsg,
    ];
    const SEEN: [c_int; 8] = [REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9, REG_RSP, REG_RIP];

    let registers = &mut context.uc_mcontext.gregs;
    let get = |register: c_int| registers[register as usize];
    // The `syscall` instruction leaves its return address in rcx.
    if get(REG_RAX) != -i64::from(EINTR) || get(REG_RCX) != get(REG_RIP) {
        return;
    }
    // The result has replaced the call's number. If the thread entered the call after it was seen,
    // the number is usually in the instruction before: `mov eax, NUMBER`, with no prefix.
    // SAFETY: these bytes are code that the thread has just run.
    let decode = || match unsafe { ((get(REG_RIP) - 8) as *const [u8; 8]).read() } {
        [..0x40 | 0x50.., 0xb8, low, high, 0, 0, 0x0f, 0x05] => {
            Some(u16::from_le_bytes([low, high]))
        }
        _ => None,
    };
    let seen = seen.filter(|call| {
        SEEN.iter().zip(&call.registers).all(|(register, value)| get(*register) as u64 == *value)
    });
    let number = seen.map(|call| call.number as c_long).or_else(|| decode().map(c_long::from));
    if let Some(number) = number.filter(|number| REPEATABLE.contains(number)) {
        registers[REG_RAX as usize] = number;
        registers[REG_RIP as usize] -= 2;
    }
}
