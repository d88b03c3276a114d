//! Keeps waiting PEs off each other's cores, without binding them.
//!
//! Linux tends to wake a task on its waker's core, and is slow to part two that keep yielding to
//! each other. Until it does, every round trip between them costs two whole spins. Binding would
//! prevent that, but would also confine the program's other threads.

use std::cell::Cell;
use std::time::{Duration, Instant};

use nix::sched::{sched_getaffinity, sched_getcpu, sched_setaffinity};

use super::{Placement, THIS_THREAD, members};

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

impl Placement {
    /// Notes how long a yield took, for a thread that should have a core to itself. Returns whether
    /// that made it move.
    pub fn note_yield(&self, now: Instant, away: Duration) -> bool {
        let Some(unbound) = self.unbound_cores else { return false };
        SLOW_YIELDS.set(if away < SLOW_YIELD { 0 } else { SLOW_YIELDS.get().saturating_add(1) });
        SLOW_YIELDS.get() >= STREAK
            && MOVED.get().is_none_or(|moved| now - moved > BETWEEN_MOVES)
            && {
                SLOW_YIELDS.set(0);
                MOVED.set(Some(now));
                move_away(unbound) == Ok(true)
            }
    }
}

/// A thread that may run on fewer than `unbound` cores has been bound, and stays where it is.
fn move_away(unbound: usize) -> nix::Result<bool> {
    let allowed = sched_getaffinity(THIS_THREAD)?;
    if members(&allowed).count() < unbound {
        return Ok(false);
    }
    let mut elsewhere = allowed;
    elsewhere.unset(sched_getcpu()?)?;
    sched_setaffinity(THIS_THREAD, &elsewhere)?;
    sched_setaffinity(THIS_THREAD, &allowed).map(|()| true)
}

#[cfg(test)]
mod tests {
    use super::super::allowed_cores;
    use super::*;

    /// How often a new thread moves in a streak of slow yields that lasts 25 ms.
    fn moves(unbound_cores: Option<usize>) -> usize {
        let placement = Placement { unbound_cores, ..Default::default() };
        let waiter = std::thread::spawn(move || {
            let (before, start) = (allowed_cores(), Instant::now());
            let times = (0..250).map(|yields| start + Duration::from_micros(100) * yields);
            let moves = times.filter(|now| placement.note_yield(*now, SLOW_YIELD)).count();
            assert_eq!(allowed_cores(), before);
            moves
        });
        waiter.join().unwrap()
    }

    #[test]
    fn only_an_unbound_thread_moves_and_its_affinity_stays_as_it_was() {
        let cores = allowed_cores().len();
        assert_eq!(moves(Some(cores)), if cores > 1 { 3 } else { 0 });
        assert_eq!(moves(Some(cores + 1)), 0, "bound to all cores but one");
        assert_eq!(moves(None), 0, "turned off");
    }
}
