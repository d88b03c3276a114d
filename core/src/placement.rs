//! Keeps waiting PEs off each other's cores, without binding them.
//!
//! Linux tends to wake a task on its waker's core, and is slow to part two that keep yielding to
//! each other. Until it does, every round trip between them costs two whole spins. Binding would
//! prevent that, but would also confine the program's other threads.

use std::cell::Cell;
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

/// A yield that takes this long ran something else.
const SLOW_YIELD: Duration = Duration::from_micros(4);
/// So many of those in a row mean that the core is shared.
const STREAK: u32 = 8;
/// On a busy machine moving does not help, so it must cost little.
const BETWEEN_MOVES: Duration = Duration::from_millis(10);

thread_local! {
    static SLOW_YIELDS: Cell<u32> = const { Cell::new(0) };
    static MOVED: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Yields, on behalf of a thread that should have a core to itself.
pub fn yield_alone(now: Instant) {
    std::thread::yield_now();
    SLOW_YIELDS.set(if now.elapsed() < SLOW_YIELD {
        0
    } else {
        SLOW_YIELDS.get().saturating_add(1)
    });
    if SLOW_YIELDS.get() >= STREAK && MOVED.get().is_none_or(|moved| now - moved > BETWEEN_MOVES) {
        SLOW_YIELDS.set(0);
        MOVED.set(Some(now));
        // It fails if the thread is bound to this one core, which is then where it belongs.
        let _ = move_away();
    }
}

/// The cores that this thread may run on.
pub fn allowed_cores() -> Vec<usize> {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap_or_default();
    (0..CpuSet::count()).filter(|core| allowed.is_set(*core) == Ok(true)).collect()
}

fn move_away() -> nix::Result<()> {
    let this_thread = Pid::from_raw(0);
    let allowed = sched_getaffinity(this_thread)?;
    let mut elsewhere = allowed;
    elsewhere.unset(sched_getcpu()?)?;
    sched_setaffinity(this_thread, &elsewhere)?;
    sched_setaffinity(this_thread, &allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moving_leaves_the_affinity_as_it_was() {
        let before = sched_getaffinity(Pid::from_raw(0)).unwrap();
        let _ = move_away();
        assert_eq!(sched_getaffinity(Pid::from_raw(0)).unwrap(), before);
    }
}
