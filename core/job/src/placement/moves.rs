//! Keeps waiting PEs off each other's cores, without binding them.
//!
//! Linux tends to wake a task on its waker's core, and is slow to part two that keep yielding to
//! each other. Until it does, every round trip between them costs two whole spins. A launcher that
//! binds the PEs prevents that, and this is for the jobs that theirs has left unbound.
//!
//! For the same reason, more PEs than cores can stay unevenly spread for a whole run. So they start
//! evenly spread.

use std::cell::Cell;
use std::time::{Duration, Instant};

use nix::sched::{sched_getaffinity, sched_getcpu, sched_setaffinity};

use super::affinity::{THIS_THREAD, members};

/// A yield that takes this long has run another thread.
pub const SLOW_YIELD: Duration = Duration::from_micros(4);
/// This many slow yields in a row mean that the core is shared.
const STREAK: u32 = 8;
/// The least time between two moves. On a busy machine moving does not help, so it must cost
/// little.
const BETWEEN_MOVES: Duration = Duration::from_millis(10);

thread_local! {
    static SLOW_YIELDS: Cell<u32> = const { Cell::new(0) };
    static MOVED: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Moves this thread to another core after a streak of slow yields, and returns whether it did.
/// `away` is how long the latest yield took, and `unbound` how many cores an unbound thread has.
pub fn note_yield(unbound: usize, now: Instant, away: Duration) -> bool {
    SLOW_YIELDS.set(if away < SLOW_YIELD { 0 } else { SLOW_YIELDS.get().saturating_add(1) });
    SLOW_YIELDS.get() >= STREAK && MOVED.get().is_none_or(|moved| now - moved > BETWEEN_MOVES) && {
        SLOW_YIELDS.set(0);
        MOVED.set(Some(now));
        move_away(unbound) == Ok(true)
    }
}

fn move_away(unbound: usize) -> nix::Result<bool> {
    let here = sched_getcpu()?;
    move_among(unbound, |_, core| core != here)
}

/// Moves this thread to one of its `unbound` cores, counted from 0.
pub fn move_to(unbound: usize, place: usize) -> bool {
    move_among(unbound, |at, _| at == place) == Ok(true)
}

/// Makes Linux move this thread, by narrowing its affinity for a moment to the cores that are
/// `wanted`, by their places and numbers. A thread that may run on fewer than `unbound` cores has
/// been bound, and stays where it is.
fn move_among(unbound: usize, wanted: impl Fn(usize, usize) -> bool) -> nix::Result<bool> {
    let allowed = sched_getaffinity(THIS_THREAD)?;
    if members(&allowed).count() < unbound {
        return Ok(false);
    }
    let mut narrow = allowed;
    for (_, core) in members(&allowed).enumerate().filter(|(at, core)| !wanted(*at, *core)) {
        narrow.unset(core)?;
    }
    sched_setaffinity(THIS_THREAD, &narrow)?;
    sched_setaffinity(THIS_THREAD, &allowed).map(|()| true)
}
