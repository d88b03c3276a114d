//! Divides CPUs among a job's PEs. It only compares lists, so it is tested with made-up machines.

use symheap_job::settings::BindTo;

use super::layout::by_turns;
use crate::args::Level;

/// A hardware thread, and the parts of the machine that hold it. The fields sort neighbours
/// together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cpu {
    pub package: usize,
    pub numa_node: usize,
    pub l3_cache: usize,
    pub core: usize,
    /// Linux's number for it, as `taskset` takes it.
    pub number: usize,
}

/// One PE's CPUs, by number and sorted.
pub type Share = Vec<usize>;

/// How a machine's PEs are to be bound.
#[derive(Clone, Copy)]
pub struct Request {
    pub to: BindTo,
    /// How many cores or hardware threads each PE gets, if `to` names those.
    pub width: usize,
    /// The PEs are first dealt to the parts of this level.
    pub level: Level,
    /// How many each part takes. Otherwise they are dealt evenly.
    pub each: Option<usize>,
    /// Whether consecutive PEs are in different parts.
    pub alternates: bool,
    /// Whether PEs may share cores, if those are too few.
    pub may_overload: bool,
    pub if_supported: bool,
}

impl Request {
    /// Whether the job runs unbound if it cannot be bound.
    pub fn is_optional(self) -> bool {
        self.to == BindTo::Share || self.if_supported
    }

    /// What a launcher that knows no shares binds each PE to.
    pub fn target(self) -> Level {
        let otherwise = if self.to == BindTo::Share { self.level } else { Level::Machine };
        Level::of(self.to).unwrap_or(otherwise)
    }
}

/// Cuts sorted CPUs into the parts of one level.
fn parts(cpus: &[Cpu], level: Level) -> impl Iterator<Item = &[Cpu]> {
    cpus.chunk_by(move |one, other| match level {
        Level::Thread => false,
        Level::Core => one.core == other.core,
        Level::L3Cache => {
            (one.numa_node, one.l3_cache, one.package)
                == (other.numa_node, other.l3_cache, other.package)
        }
        Level::NumaNode => (one.package, one.numa_node) == (other.package, other.numa_node),
        Level::Package => one.package == other.package,
        Level::Machine => true,
    })
}

/// As many shares of `size` CPUs as fit, each within one part of `level`. No two use the same core,
/// so a share that needs only some of its last core's threads leaves the others idle.
fn pack(cpus: &[Cpu], level: Level, size: usize) -> Vec<&[Cpu]> {
    let mut shares = Vec::new();
    for part in parts(cpus, level) {
        let (mut start, mut end) = (0, 0);
        for core in parts(part, Level::Core) {
            end += core.len();
            if end - start >= size {
                shares.push(&part[start..start + size]);
                start = end;
            }
        }
    }
    shares
}

/// The largest equal shares of at least `least` CPUs, if there is one for each PE.
///
/// They are equal because programs size symmetric data, and loops of collective calls, by their
/// number of threads.
fn equal_shares(cpus: &[Cpu], pes: usize, least: usize) -> Option<Vec<&[Cpu]>> {
    let largest = |level| {
        let packings = (least..=cpus.len() / pes).rev().map(|size| pack(cpus, level, size));
        packings.into_iter().find(|shares| shares.len() >= pes)
    };
    let most = largest(Level::Machine)?[0].len();
    // A PE gives up at most a third of its CPUs to have them all near its memory.
    let levels = [Level::NumaNode, Level::Package, Level::Machine];
    levels.into_iter().filter_map(largest).find(|shares| 3 * shares[0].len() >= 2 * most)
}

/// Gives the PEs `parts` in order, spaced evenly. With more PEs than parts, neighbours share one.
fn spread(parts: Vec<&[Cpu]>, pes: usize) -> Vec<&[Cpu]> {
    (0..pes).map(|pe| parts[pe * parts.len() / pes]).collect()
}

/// How many parts of `level` the CPUs are in.
pub fn count(cpus: &[Cpu], level: Level) -> usize {
    let mut cpus = cpus.to_vec();
    cpus.sort_unstable();
    parts(&cpus, level).count()
}

/// The shares of the `pes` that are dealt to one part.
fn divide_part(
    cpus: &[Cpu],
    pes: usize,
    request: Request,
    threads: usize,
) -> Option<Vec<Vec<Cpu>>> {
    let owned = |shares: Vec<&[Cpu]>| shares.into_iter().map(<[Cpu]>::to_vec).collect();
    match Level::of(request.to) {
        None if pes == 1 => Some(vec![cpus.to_vec()]),
        None => Some(owned(spread(equal_shares(cpus, pes, threads.max(1))?, pes))),
        Some(level @ (Level::Thread | Level::Core)) => {
            let units = Vec::from_iter(parts(cpus, level));
            let shares = Vec::from_iter(units.chunks_exact(request.width).map(<[_]>::concat));
            let fits = shares.len() >= if request.may_overload { 1 } else { pes };
            fits.then(|| shares.into_iter().cycle().take(pes).collect())
        }
        Some(level) => Some(owned(spread(parts(cpus, level).collect(), pes))),
    }
}

/// Each PE's share, or `None` if `cpus` are too few. `threads` is how many each PE is known to run.
pub fn divide(cpus: &[Cpu], pes: usize, request: Request, threads: usize) -> Option<Vec<Share>> {
    if cpus.is_empty() || request.to == BindTo::None {
        return None;
    }
    let mut cpus = cpus.to_vec();
    cpus.sort_unstable();
    // A PE of several cores does not fit in the core that it is mapped by.
    let is_too_narrow = request.width > 1 && request.level <= request.target();
    let places =
        Vec::from_iter(parts(&cpus, if is_too_narrow { Level::Machine } else { request.level }));
    let mut counts = vec![0; places.len()];
    (0..pes).for_each(|pe| counts[pe / request.each.unwrap_or(1) % places.len()] += 1);

    // Every part is divided as the fullest is, so that shares are equal.
    let divided = places.iter().zip(&counts).take_while(|(_, count)| **count > 0);
    let divided =
        divided.map(|(part, _)| Some(divide_part(part, counts[0], request, threads)?.into_iter()));
    let mut divided: Vec<_> = divided.collect::<Option<_>>()?;
    let mut order = Vec::from_iter(by_turns(&counts));
    if !request.alternates {
        order.sort_unstable();
    }
    let numbers = |mut share: Vec<Cpu>| {
        // A PE that is mapped by a core and bound to a package gets all of that package.
        if request.target() > request.level {
            share = parts(&cpus, request.target()).find(|part| part.contains(&share[0]))?.to_vec();
        }
        let mut numbers = Vec::from_iter(share.iter().map(|cpu| cpu.number));
        numbers.sort_unstable();
        Some(numbers)
    };
    order.into_iter().map(|place| numbers(divided[place].next()?)).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use symheap_job::core_list;

    use super::*;

    /// Numbers CPUs as Linux does on x86: every core's first thread, and then every second one.
    fn machine(packages: usize, nodes_each: usize, cores_each: usize, threads: usize) -> Vec<Cpu> {
        let cores = packages * nodes_each * cores_each;
        let cpu = |number| {
            let (core, numa_node) = (number % cores, number % cores / cores_each);
            Cpu { package: numa_node / nodes_each, numa_node, l3_cache: core / 2, core, number }
        };
        (0..cores * threads).map(cpu).collect()
    }

    fn shown(cpus: &[Cpu], pes: usize, to: BindTo, threads: usize) -> String {
        placed(cpus, pes, plain(to), threads)
    }

    fn plain(to: BindTo) -> Request {
        let (level, may_overload, if_supported) = (Level::Machine, false, false);
        Request { to, width: 1, level, each: None, alternates: true, may_overload, if_supported }
    }

    fn placed(cpus: &[Cpu], pes: usize, request: Request, threads: usize) -> String {
        let Some(shares) = divide(cpus, pes, request, threads) else { return "unbound".into() };
        Vec::from_iter(shares.iter().map(|share| core_list(share))).join(" ")
    }

    fn shares(cpus: &[Cpu], pes: usize) -> String {
        shown(cpus, pes, BindTo::Share, 1)
    }

    #[test]
    fn a_share_is_whole_cores_with_their_threads() {
        let cpus = machine(1, 1, 4, 2);
        assert_eq!(shares(&cpus, 1), "0-7");
        assert_eq!(shares(&cpus, 2), "0-1,4-5 2-3,6-7");
        assert_eq!(shares(&cpus, 3), "0,4 1,5 2,6");
        assert_eq!(shares(&cpus, 5), "unbound");
        assert_eq!(shares(&[], 1), "unbound");
    }

    #[test]
    fn a_share_straddles_only_where_that_gains_much() {
        assert_eq!(shares(&machine(2, 1, 8, 1), 3), "0-3 4-7 8-11");
        assert_eq!(shares(&machine(2, 2, 4, 1), 2), "0-7 8-15");
        assert_eq!(shares(&machine(2, 2, 4, 1), 3), "0-3 4-7 8-11");
        assert_eq!(shares(&machine(2, 1, 3, 1), 3), "0-1 2-3 4-5");
        assert_eq!(shares(&machine(2, 1, 6, 1), 8), "0 1 3 4 6 7 9 10");
    }

    #[test]
    fn packages_may_take_turns_in_the_numbering() {
        let cpu = |number| Cpu {
            package: number % 2,
            numa_node: number % 2,
            l3_cache: 0,
            core: number,
            number,
        };
        assert_eq!(shares(&Vec::from_iter((0..8).map(cpu)), 4), "0,2 4,6 1,3 5,7");
    }

    #[test]
    fn only_the_given_cpus_are_divided() {
        let mut cpus = machine(2, 1, 8, 2);
        cpus.retain(|cpu| (7..=15).contains(&cpu.number));
        assert_eq!(shares(&cpus, 1), "7-15");
        assert_eq!(shares(&cpus, 2), "8-11 12-15");
    }

    #[test]
    fn cores_of_two_kinds_give_equal_shares() {
        let core = |number| if number < 8 { number / 2 } else { number };
        let cpu =
            |number| Cpu { package: 0, numa_node: 0, l3_cache: 0, core: core(number), number };
        let cpus = Vec::from_iter((0..12).map(cpu));
        assert_eq!(shares(&cpus, 2), "0-5 6-11");
        assert_eq!(shares(&cpus, 8), "0 2 4 6 8 9 10 11");
    }

    #[test]
    fn a_share_has_room_for_the_pes_threads() {
        let cpus = machine(2, 1, 8, 1);
        assert_eq!(shown(&cpus, 3, BindTo::Share, 5), "0-4 5-9 10-14");
        assert_eq!(shown(&cpus, 3, BindTo::Share, 6), "unbound");
    }

    #[test]
    fn shares_are_equal_and_have_no_core_in_common() {
        for cpus in [machine(2, 2, 5, 2), machine(3, 1, 7, 1), machine(1, 4, 3, 4)] {
            let cores = BTreeSet::from_iter(cpus.iter().map(|cpu| cpu.core)).len();
            for pes in 1..=cores {
                let shares = divide(&cpus, pes, plain(BindTo::Share), 1).unwrap();
                assert_eq!(shares.len(), pes);
                let mut taken = BTreeSet::new();
                for share in &shares {
                    assert_eq!(share.len(), shares[0].len());
                    let own = BTreeSet::from_iter(share.iter().map(|number| cpus[*number].core));
                    assert!(own.into_iter().all(|core| taken.insert(core)), "{shares:?}");
                }
            }
            assert_eq!(shares(&cpus, cores + 1), "unbound");
        }
    }

    #[test]
    fn a_named_part_is_given_whole() {
        let cpus = machine(2, 2, 2, 2);
        assert_eq!(shown(&cpus, 3, BindTo::HwThread, 1), "0 8 1");
        assert_eq!(shown(&cpus, 2, BindTo::Core, 4), "0,8 1,9");
        assert_eq!(shown(&cpus, 9, BindTo::Core, 1), "unbound");
        assert_eq!(shown(&cpus, 2, BindTo::Numa, 1), "0-1,8-9 4-5,12-13");
        assert_eq!(shown(&cpus, 3, BindTo::Package, 1), "0-3,8-11 0-3,8-11 4-7,12-15");
        assert_eq!(shown(&cpus, 2, BindTo::None, 1), "unbound");
        assert_eq!(shown(&machine(1, 1, 4, 1), 2, BindTo::L3Cache, 1), "0-1 2-3");
    }

    #[test]
    fn a_pe_may_have_several_cores_or_share_one() {
        let (cpus, cores) = (machine(1, 1, 5, 2), plain(BindTo::Core));
        assert_eq!(placed(&cpus, 2, Request { width: 2, ..cores }, 1), "0-1,5-6 2-3,7-8");
        assert_eq!(placed(&cpus, 3, Request { width: 2, ..cores }, 1), "unbound");
        let overloaded = Request { width: 2, may_overload: true, ..cores };
        assert_eq!(placed(&cpus, 3, overloaded, 1), "0-1,5-6 2-3,7-8 0-1,5-6");
        assert_eq!(placed(&cpus, 1, Request { width: 6, ..overloaded }, 1), "unbound");
    }

    #[test]
    fn pes_are_dealt_to_the_parts_that_they_are_mapped_by() {
        let cpus = machine(2, 1, 4, 1);
        let sockets = Request { level: Level::Package, ..plain(BindTo::Core) };
        assert_eq!(placed(&cpus, 3, sockets, 1), "0 4 1");
        assert_eq!(
            placed(&cpus, 4, Request { to: BindTo::Share, ..sockets }, 1),
            "0-1 4-5 2-3 6-7"
        );
        let in_order = Request { alternates: false, ..sockets };
        assert_eq!(placed(&cpus, 4, in_order, 1), "0 1 4 5");
        assert_eq!(placed(&cpus, 4, Request { each: Some(3), ..in_order }, 1), "0 1 2 4");
        let cores = Request { level: Level::Core, ..sockets };
        assert_eq!(placed(&cpus, 2, Request { to: BindTo::Package, ..cores }, 1), "0-3 0-3");
        assert_eq!(placed(&cpus, 2, Request { width: 2, ..cores }, 1), "0-1 2-3");
    }

    #[test]
    fn pes_in_parts_get_equal_shares_too() {
        let sockets = Request { level: Level::Package, ..plain(BindTo::Share) };
        assert_eq!(placed(&machine(2, 1, 4, 1), 3, sockets, 1), "0-1 4-5 2-3");
    }
}
