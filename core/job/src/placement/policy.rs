//! What follows from a PE's cores: how its proxy runs, and whether its threads may be moved.

use std::fmt;
use std::time::{Duration, Instant};

use symheap_proxy::{Progress, ProxyOptions};

use super::cores::Cores;
use super::moves;
use crate::settings::Settings;

/// Where one PE's threads run.
#[derive(Clone, Copy)]
pub struct Placement {
    pub proxy: ProxyOptions,
    /// How many cores an unbound thread has. `None` if no thread may be moved.
    unbound_cores: Option<usize>,
    /// Which of those the PE starts on, if the machine has more PEs than that.
    first_core: Option<usize>,
}

impl Default for Placement {
    fn default() -> Self {
        let proxy =
            ProxyOptions { progress: Progress::Auto, cores: 1.0, core: None, may_move: false };
        Self { proxy, unbound_cores: None, first_core: None }
    }
}

impl Placement {
    /// The placement of the PE at `index` in `machine`, which has the cores of all its machine's
    /// PEs.
    pub fn new(settings: &Settings, machine: &[&Cores], index: usize) -> Self {
        let own = machine[index];
        let (progress, cores) = (settings.progress, own.share(machine));
        let may_move = settings.move_threads.0 && !own.is_bound();
        Self {
            proxy: ProxyOptions { progress, cores, core: own.proxy, may_move },
            unbound_cores: settings.move_threads.0.then_some(own.unbound),
            first_core: (may_move && machine.len() > own.unbound)
                .then(|| index * own.unbound / machine.len()),
        }
    }

    /// Spreads PEs that outnumber the cores evenly over them. Returns whether this thread has been
    /// placed.
    pub fn spread(&self) -> bool {
        self.unbound_cores
            .zip(self.first_core)
            .is_some_and(|(all, first)| moves::move_to(all, first))
    }

    /// Notes how long a yield took, for a thread that should have a core to itself. Returns whether
    /// the thread has moved to another core because of it.
    pub fn note_yield(&self, now: Instant, away: Duration) -> bool {
        self.unbound_cores.is_some_and(|unbound| moves::note_yield(unbound, now, away))
    }

    /// Whether the PE has less than a core.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.proxy.cores < 1.0
    }

    /// Whether the proxy must poll on a core that the program may want.
    pub fn polls_on_shared_core(&self) -> bool {
        self.proxy.progress == Progress::Poll && self.proxy.cores < 2.0
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:.2} cores", self.proxy.cores)?;
        self.proxy.core.map_or(Ok(()), |core| write!(formatter, ", proxy on core {core}"))
    }
}

#[cfg(test)]
mod tests {
    use super::super::affinity::allowed_cores;
    use super::*;

    /// How often a new thread moves in a streak of slow yields that lasts 25 ms.
    fn moves(unbound_cores: Option<usize>) -> usize {
        let placement = Placement { unbound_cores, ..Default::default() };
        let waiter = std::thread::spawn(move || {
            let (before, start) = (allowed_cores(), Instant::now());
            let times = (0..250).map(|yields| start + Duration::from_micros(100) * yields);
            let moves = times.filter(|now| placement.note_yield(*now, moves::SLOW_YIELD)).count();
            assert_eq!(allowed_cores(), before);
            moves
        });
        waiter.join().unwrap()
    }

    #[test]
    fn pes_start_evenly_spread_only_if_they_are_unbound_and_outnumber_the_cores() {
        let settings = Settings::usable();
        let unbound = Cores::of_this_pe(&settings, 0).unwrap();
        let (cores, before) = (unbound.unbound, allowed_cores());
        let placements = |pes| {
            Vec::from_iter((0..pes).map(|pe| Placement::new(&settings, &vec![&unbound; pes], pe)))
        };
        assert!(!placements(cores).iter().any(Placement::spread));
        let crowded = placements(3 * cores);
        for (pe, placement) in crowded.iter().enumerate() {
            assert_eq!(placement.first_core, (!unbound.is_bound()).then_some(pe / 3));
            assert_eq!(placement.spread(), !unbound.is_bound());
            assert_eq!(allowed_cores(), before);
        }
    }

    #[test]
    fn only_an_unbound_thread_moves_and_its_affinity_stays_as_it_was() {
        let cores = allowed_cores().len();
        assert_eq!(moves(Some(cores)), if cores > 1 { 3 } else { 0 });
        assert_eq!(moves(Some(cores + 1)), 0, "bound to all cores but one");
        assert_eq!(moves(None), 0, "turned off");
    }
}
