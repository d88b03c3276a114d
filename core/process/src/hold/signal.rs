//! The signal that holds a thread, and its handler.
//!
//! glibc has every thread handle this signal when one calls `setuid`. So it keeps it out of every mask,
//! and refuses it in `sigaction`, which is why the kernel is called directly. The handler stays for
//! good, and passes glibc's own signals on.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::{io, mem, ptr};

use nix::errno::Errno;

use super::restart::{SystemCall, restart};

/// glibc's `SIGSETXID`.
pub const NUMBER: c_int = 33;
const SET_BYTES: usize = size_of::<u64>();

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// The kernel's `sigaction`.
#[repr(C)]
#[derive(Default)]
struct Action {
    handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

/// The kernel's `siginfo_t`, as `sigqueue` fills it in.
#[repr(C)]
struct Queued {
    number: c_int,
    error: c_int,
    code: c_int,
    /// Padding, and the process.
    sender: [c_int; 2],
    /// In the place of the user.
    ticket: Ticket,
    summons: *const Summons,
    rest: [u64; 12],
}

static GLIBCS_HANDLER: OnceLock<Handler> = OnceLock::new();

pub fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

fn action(signal: c_int) -> Action {
    let mut action = Action::default();
    // SAFETY: the call only fills in the action.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, 0usize, &raw mut action, SET_BYTES) };
    action
}

fn is_handled(signal: c_int) -> bool {
    action(signal).handler > libc::SIG_IGN
}

/// All signals but those that are dropped as they are sent. Blocked in one thread, such a signal
/// would be kept, and would interrupt another's system call.
fn mask() -> u64 {
    let harmless = [libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH];
    harmless.into_iter().filter(|signal| !is_handled(*signal)).fold(!0, |mask, one| mask ^ bit(one))
}

/// Keeps handlers from running on this thread until it is dropped.
pub struct Blocked(u64);

pub fn change_mask(how: c_int, mask: u64) -> u64 {
    let mut old = 0;
    // SAFETY: both sets have that size.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &mask, &raw mut old, SET_BYTES) };
    old
}

impl Blocked {
    pub fn new() -> Self {
        Self(change_mask(libc::SIG_BLOCK, mask()))
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        change_mask(libc::SIG_SETMASK, self.0);
    }
}

/// Returns false if libc has no handler to wrap, and so may not have reserved the signal.
pub fn install_handler() -> bool {
    let old = action(NUMBER);
    if old.handler <= libc::SIG_IGN {
        return false;
    }
    // SAFETY: glibc's handler takes those arguments.
    GLIBCS_HANDLER.get_or_init(|| unsafe { mem::transmute::<usize, Handler>(old.handler) });
    let flags = old.flags | (libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK) as u64;
    let new = Action { handler: handle as Handler as usize, flags, mask: mask(), ..old };
    // SAFETY: the handler is a function of this library, which is never unloaded.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, NUMBER, &new, 0usize, SET_BYTES) == 0 }
}

/// Tells one hold from the next. It is a multiple of 4, and a summons adds its stage.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Ticket(u32);

impl Ticket {
    pub fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Self(NEXT.fetch_add(4, Relaxed))
    }
}

/// What one thread is sent. Later holds use it again, so a late answer finds another ticket.
#[derive(Default)]
pub struct Summons {
    /// Each change is a release, which pairs with the other thread's acquire of the same word.
    stage: AtomicU32,
    /// What the thread was asleep in just before: the number and the registers, or zeros.
    call: (AtomicU64, [AtomicU64; 8]),
}

const SENT: u32 = 1;
const ANSWERED: u32 = 2;
const RELEASED: u32 = 3;

impl Summons {
    /// A thread that has ended is no error.
    pub fn send(
        &'static self,
        ticket: Ticket,
        thread: i32,
        call: Option<SystemCall>,
    ) -> io::Result<()> {
        let SystemCall { number, registers } = call.unwrap_or_default();
        self.call.0.store(number, Relaxed);
        self.call.1.iter().zip(registers).for_each(|(word, value)| word.store(value, Relaxed));
        self.stage.store(ticket.0 + SENT, Release);
        let (code, sender, rest) = (libc::SI_QUEUE, [0; 2], [0; 12]);
        let info = Queued { number: NUMBER, error: 0, code, sender, ticket, summons: self, rest };
        let process = std::process::id();
        // SAFETY: the call only reads the information.
        let sent =
            unsafe { libc::syscall(libc::SYS_rt_tgsigqueueinfo, process, thread, NUMBER, &info) };
        match Errno::result(sent) {
            Ok(_) | Err(Errno::ESRCH) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    pub fn is_answered(&self, ticket: Ticket) -> bool {
        self.stage.load(Acquire) == ticket.0 + ANSWERED
    }

    fn futex(&self, operation: c_int, value: u32) {
        let (word, operation) = (self.stage.as_ptr(), operation | libc::FUTEX_PRIVATE_FLAG);
        // SAFETY: the word lives for ever, and there is no time limit to read.
        unsafe { libc::syscall(libc::SYS_futex, word, operation, value, ptr::null::<u8>()) };
    }

    pub fn release(&self, Ticket(ticket): Ticket) {
        let release = |stage| (stage & !3 == ticket).then_some(ticket + RELEASED);
        let _ = self.stage.fetch_update(Release, Relaxed, release);
        self.futex(libc::FUTEX_WAKE, i32::MAX as u32);
    }

    /// Sleeps until the release. Returns the call that was seen, if that is still known.
    fn answer(&self, ticket: Ticket) -> Option<SystemCall> {
        // These are read first, since the next hold may overwrite them once this one has its answer.
        let stage = self.stage.load(Acquire);
        let registers = self.call.1.each_ref().map(|word| word.load(Relaxed));
        let call = SystemCall { number: self.call.0.load(Relaxed), registers };
        let _ = self.stage.compare_exchange(ticket.0 + SENT, ticket.0 + ANSWERED, AcqRel, Relaxed);
        while self.is_answered(ticket) {
            self.futex(libc::FUTEX_WAIT, ticket.0 + ANSWERED);
        }
        (stage & !3 == ticket.0).then_some(call)
    }
}

/// Whether one of the program's handlers will run when this one returns.
fn is_another_due(context: &libc::ucontext_t) -> bool {
    let mut pending = 0u64;
    // SAFETY: the set has that size, and a `sigset_t` starts with the kernel's.
    unsafe {
        libc::syscall(libc::SYS_rt_sigpending, &raw mut pending, SET_BYTES);
        pending &= !(&raw const context.uc_sigmask).cast::<u64>().read();
    }
    (1..=64).any(|signal| signal != NUMBER && pending & bit(signal) != 0 && is_handled(signal))
}

extern "C" fn handle(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes 128 bytes of information.
    let queued = unsafe { &*info.cast::<Queued>() };
    if queued.code != libc::SI_QUEUE || queued.sender[1] != 0 {
        return GLIBCS_HANDLER.get().map_or((), |handler| handler(number, info, context));
    }
    // SAFETY: only `send` queues this signal with no sender, and the context is the kernel's.
    let (summons, context) = unsafe { (&*queued.summons, &mut *context.cast()) };
    let errno = Errno::last_raw();
    let seen = summons.answer(queued.ticket);
    // The program's own signal must still interrupt the call.
    if !is_another_due(context) {
        restart(context, seen.as_ref());
    }
    Errno::set_raw(errno);
}
