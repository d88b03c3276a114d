//! The signal that suspends a thread, its handler, and this thread's signal mask.
//!
//! glibc has every thread handle this signal when one calls `setuid`. So glibc keeps it out of
//! every mask, and refuses it in `sigaction`, which is why the kernel is called directly. The
//! handler stays installed for good, and passes glibc's own uses of the signal on to glibc's
//! handler.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::{io, mem, ptr};

use nix::errno::Errno;
use symheap_memory::syscall::Futex;

use super::restart::{SystemCall, restart};

/// glibc's `SIGSETXID`.
pub const NUMBER: c_int = 33;
/// The size of the kernel's signal set.
const SET_BYTES: usize = size_of::<u64>();

/// A cancellation may unwind through `restart`.
type Handler = extern "C-unwind" fn(c_int, &mut Queued, &mut libc::ucontext_t);

/// The kernel's `sigaction`. The only one that is installed is the kernel's own report with
/// `handle` as its handler, which is sound because this library is never unloaded.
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
    /// Padding, and then the sender's process id, which `Request::send` leaves 0.
    sender: [c_int; 2],
    /// This takes the place of the sender's user id.
    generation: Generation,
    request: *const Request,
    rest: [u64; 12],
}

static GLIBCS_HANDLER: OnceLock<Handler> = OnceLock::new();

/// A signal's bit in the kernel's signal set.
pub fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// Installs `new` if there is one, and returns the action that was in force.
fn exchange_action(signal: c_int, new: Option<&Action>) -> Option<Action> {
    let (new, mut old) = (new.map_or(ptr::null(), ptr::from_ref), Action::default());
    // SAFETY: both have the kernel's layout, and `new` is sound to install: see `Action`.
    let result =
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, new, &raw mut old, SET_BYTES) };
    (result == 0).then_some(old)
}

fn action(signal: c_int) -> Action {
    exchange_action(signal, None).unwrap_or_default()
}

fn is_handled(signal: c_int) -> bool {
    action(signal).handler > libc::SIG_IGN
}

/// The signals to block: all except those that the kernel discards as they are sent. If one thread
/// blocked such a signal, it would be kept, and would interrupt another thread's system call.
fn mask() -> u64 {
    let harmless = [libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH];
    harmless.into_iter().filter(|signal| !is_handled(*signal)).fold(!0, |mask, one| mask ^ bit(one))
}

/// Keeps signal handlers from running on this thread until it is dropped. It holds the earlier
/// mask.
pub struct Blocked(u64);

/// Calls `sigprocmask` for this thread, and returns the earlier mask.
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

/// Puts `handle` in front of glibc's handler. Returns false if there is none, since libc may then
/// not have reserved the signal.
pub fn install_handler() -> bool {
    let old = action(NUMBER);
    if old.handler <= libc::SIG_IGN {
        return false;
    }
    // SAFETY: glibc's handler takes those arguments.
    GLIBCS_HANDLER.get_or_init(|| unsafe { mem::transmute::<usize, Handler>(old.handler) });
    let flags = old.flags | (libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK) as u64;
    let new = Action { handler: handle as Handler as usize, flags, mask: mask(), ..old };
    exchange_action(NUMBER, Some(&new)).is_some()
}

/// Tells one suspension from the next. It is a multiple of 4, to which a `Request` adds its stage.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Generation(u32);

impl Generation {
    pub fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Self(NEXT.fetch_add(4, Relaxed))
    }
}

/// Asks one thread to sleep in the handler. Later suspensions use the same memory, so a thread that
/// takes the signal late finds another generation there, and does not sleep.
#[derive(Default)]
pub struct Request {
    /// The generation plus `SENT`, `ANSWERED` or `RESUMED`. Each change is a release, which pairs
    /// with the other thread's acquire in `answer` or `is_answered`.
    stage: AtomicU32,
    /// The number and the registers of the system call in which the thread slept just before, or
    /// zeros.
    call: (AtomicU64, [AtomicU64; 8]),
}

const SENT: u32 = 1;
const ANSWERED: u32 = 2;
const RESUMED: u32 = 3;

impl Request {
    /// Signals a thread. It is no error if that has ended.
    pub fn send(
        &'static self,
        generation: Generation,
        thread: i32,
        call: Option<SystemCall>,
    ) -> io::Result<()> {
        let SystemCall { number, registers } = call.unwrap_or_default();
        self.call.0.store(number, Relaxed);
        self.call.1.iter().zip(registers).for_each(|(word, value)| word.store(value, Relaxed));
        self.stage.store(generation.0 + SENT, Release);
        let (code, sender, rest) = (libc::SI_QUEUE, [0; 2], [0; 12]);
        let info =
            Queued { number: NUMBER, error: 0, code, sender, generation, request: self, rest };
        let process = std::process::id();
        // SAFETY: the call only reads the information.
        let sent =
            unsafe { libc::syscall(libc::SYS_rt_tgsigqueueinfo, process, thread, NUMBER, &info) };
        match Errno::result(sent) {
            Ok(_) | Err(Errno::ESRCH) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Whether the thread is in the handler, and has not been resumed.
    pub fn is_answered(&self, generation: Generation) -> bool {
        self.stage.load(Acquire) == generation.0 + ANSWERED
    }

    pub fn resume(&self, Generation(generation): Generation) {
        let resume = |stage| (stage & !3 == generation).then_some(generation + RESUMED);
        let _ = self.stage.fetch_update(Release, Relaxed, resume);
        Futex::from(&self.stage).wake(i32::MAX as u32);
    }

    /// Sleeps until `resume`. Returns the system call that `send` recorded, unless a later
    /// suspension has replaced it.
    fn answer(&self, generation: Generation) -> Option<SystemCall> {
        // The call is read first, since the next suspension may overwrite it once this one has its
        // answer.
        let stage = self.stage.load(Acquire);
        let registers = self.call.1.each_ref().map(|word| word.load(Relaxed));
        let call = SystemCall { number: self.call.0.load(Relaxed), registers };
        let _ = self.stage.compare_exchange(
            generation.0 + SENT,
            generation.0 + ANSWERED,
            AcqRel,
            Relaxed,
        );
        while self.is_answered(generation) {
            Futex::from(&self.stage).wait(generation.0 + ANSWERED);
        }
        (stage & !3 == generation.0).then_some(call)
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

extern "C-unwind" fn handle(number: c_int, queued: &mut Queued, context: &mut libc::ucontext_t) {
    if queued.code != libc::SI_QUEUE || queued.sender[1] != 0 {
        return GLIBCS_HANDLER.get().map_or((), |handler| handler(number, queued, context));
    }
    // SAFETY: only `send` queues this signal with no sender, and its request is never freed.
    let request = unsafe { &*queued.request };
    let errno = Errno::last_raw();
    let seen = request.answer(queued.generation);
    // The program's own signal must still interrupt the call.
    if !is_another_due(context) {
        restart(context, seen.as_ref());
    }
    Errno::set_raw(errno);
}
