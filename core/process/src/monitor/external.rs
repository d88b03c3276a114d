//! What could end a wait other than the process's own threads: a signal handler, or a child
//! process. While either could, the watchdog cannot be sure of a deadlock.

use std::sync::OnceLock;
use std::{fs, mem, ptr};

use symheap_base::binding;

use super::libraries::{Libraries, Owner};

/// Nobody sends these to wake a process. A blocked one raises no fault, and a handler of SIGWINCH,
/// such as readline's, only notes the terminal's size.
const NEVER_WAKING: [i32; 10] = [
    libc::SIGABRT,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGPIPE,
    libc::SIGSEGV,
    libc::SIGSYS,
    libc::SIGTRAP,
    libc::SIGWINCH,
    libc::SIGXFSZ,
];

/// The id of a System V segment, which the kernel counts as attached once more for each forked copy
/// of this process.
static FORK_COUNTER: OnceLock<i32> = OnceLock::new();

/// The signals for which the program has a handler of its own. Python's do nothing while the main
/// thread is in the library, unless the binding runs them. Then only that of SIGINT, which every
/// Python has, is left out.
pub fn handled_signals(is_main_waiting: bool) -> Vec<i32> {
    let libraries = Libraries::read();
    let is_handled = |signal: &i32| {
        let runs_python =
            if binding::has_language() { *signal != libc::SIGINT } else { !is_main_waiting };
        let can_act = |owner| owner == Owner::Program || owner == Owner::Python && runs_python;
        // SAFETY: all zeros is a valid value, and the call only fills it in.
        let handler = unsafe {
            let mut action = mem::zeroed::<libc::sigaction>();
            libc::sigaction(*signal, ptr::null(), &mut action);
            action.sa_sigaction
        };
        handler > libc::SIG_IGN && libraries.owner(handler).is_none_or(can_act)
    };
    (1..=libc::SIGRTMAX())
        .filter(|signal| !NEVER_WAKING.contains(signal))
        .filter(is_handled)
        .collect()
}

/// Starts to count the forked copies of this process. They share the heap, and so can end a wait,
/// even after they have become daemons and closed every descriptor.
pub fn count_forks() {
    // SAFETY: a new mapping wherever the kernel likes disturbs nothing. The segment goes with its
    // last user, and if it could not be made the other calls just fail.
    FORK_COUNTER.get_or_init(|| unsafe {
        let segment = libc::shmget(libc::IPC_PRIVATE, 1, 0o600);
        libc::shmat(segment, ptr::null(), libc::SHM_RDONLY);
        libc::shmctl(segment, libc::IPC_RMID, ptr::null_mut());
        segment
    });
}

fn has_forked_copy() -> bool {
    // SAFETY: all zeros is a valid value, and the call only fills it in.
    FORK_COUNTER.get().is_some_and(|segment| unsafe {
        let mut status = mem::zeroed::<libc::shmid_ds>();
        libc::shmctl(*segment, libc::IPC_STAT, &mut status);
        status.shm_nattch > 1
    })
}

/// Whether a process still runs that one of these threads started, or that is a copy of this one.
pub fn has_descendant(threads: impl IntoIterator<Item = i32>) -> bool {
    let read = |path: String| fs::read_to_string(path).unwrap_or_default();
    let runs = |child| {
        let stat = read(format!("/proc/{child}/stat"));
        stat.rsplit_once(") ").is_some_and(|(_, rest)| !rest.starts_with('Z'))
    };
    let mut children =
        threads.into_iter().map(|thread| read(format!("/proc/self/task/{thread}/children")));
    has_forked_copy() || children.any(|list| list.split_whitespace().map(str::to_owned).any(runs))
}
