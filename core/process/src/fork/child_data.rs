//! Carries the copy of static data across a fork: the parent makes it, and the child installs it.
//!
//! Until the copy is installed, the child's static data is shared with its parent or not mapped at
//! all. So the state here is thread-local, and `install` uses no static.

use std::cell::Cell;
use std::io::{Cursor, Write};

use symheap_job::exit_now;
use symheap_memory::fork_copy::ForkCopy;
use symheap_memory::{Statics, syscall};

use crate::suspend::signal::Blocked;
use crate::suspend::with_running_threads_suspended;

struct ChildData {
    /// The parent's PE number, for a message.
    pe: u32,
    /// `None` if there was no memory for it.
    copy: Option<ForkCopy>,
}

thread_local! {
    /// It is there from `prepare` until `discard` in the parent, and until `install` in the child.
    static PENDING: Cell<Option<ChildData>> = const { Cell::new(None) };
    /// The process that last called `prepare` on this thread.
    static PARENT: Cell<libc::pid_t> = const { Cell::new(0) };
}

fn copy(statics: &Statics, blocked: &Blocked) -> Option<ForkCopy> {
    let mut copy = ForkCopy::new(statics)?;
    // If the threads cannot be suspended, it copies anyway: the child may only want to exec.
    let filled = with_running_threads_suspended(blocked, || copy.fill(statics))
        .unwrap_or_else(|| copy.fill(statics));
    if filled.is_err() {
        copy.discard();
        return None;
    }
    Some(copy)
}

/// Copies the static data for this thread's next child. Returns false if there is no memory for
/// that.
pub fn prepare(statics: &Statics, pe: u32, blocked: &Blocked) -> bool {
    let copy = copy(statics, blocked);
    let is_copied = copy.is_some();
    PARENT.set(syscall::process_id());
    PENDING.set(Some(ChildData { pe, copy }));
    is_copied
}

/// Frees the parent's mapping of the copy.
pub fn discard() {
    if let Some(copy) = PENDING.take().and_then(|data| data.copy) {
        copy.discard();
    }
}

/// As `install`, for a caller that does not know on which side of the fork it is.
pub fn install_if_child() -> bool {
    PARENT.get() != syscall::process_id() && install()
}

/// Puts the copy in place, or ends the process if it cannot. Returns false if there is none
/// pending. Only a child calls it.
pub fn install() -> bool {
    let Some(ChildData { pe, copy }) = PENDING.take() else { return false };
    // SAFETY: this is the child of the fork that followed `prepare` on this thread.
    if !copy.is_some_and(|copy| unsafe { copy.install() }) {
        let mut line = Cursor::new([0; 128]);
        let problem = "no memory for the child's static data; free some";
        let _ = writeln!(line, "symheap: PE {pe}: fork: {problem}");
        let _ = syscall::write(libc::STDERR_FILENO, &line.get_ref()[..line.position() as usize]);
        exit_now(1);
    }
    true
}
