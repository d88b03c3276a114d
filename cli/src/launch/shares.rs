//! Divides CPUs among a job's PEs. It only compares lists, so it is tested with made-up machines.

use symheap_job::settings::BindTo;

/// A hardware thread, and the parts of the machine that hold it. The fields sort neighbours
/// together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cpu {
    pub package: usize,
    pub numa_node: usize,
    pub core: usize,
    /// Linux's number for it, as `taskset` takes it.
    pub number: usize,
}

/// One PE's CPUs, by number and sorted.
pub type Share = Vec<usize>;

#[derive(Clone, Copy)]
enum Level {
    Thread,
    Core,
    NumaNode,
    Package,
    Machine,
}

/// Cuts sorted CPUs into the parts of one level.
fn parts(cpus: &[Cpu], level: Level) -> impl Iterator<Item = &[Cpu]> {
    cpus.chunk_by(move |one, other| match level {
        Level::Thread => false,
        Level::Core => one.core == other.core,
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

/// Each PE's share, or `None` if `cpus` are too few. `threads` is how many each PE is known to run.
pub fn divide(cpus: &[Cpu], pes: usize, to: BindTo, threads: usize) -> Option<Vec<Share>> {
    let mut cpus = cpus.to_vec();
    cpus.sort_unstable();
    let all = |level| Some(Vec::from_iter(parts(&cpus, level))).filter(|all| !all.is_empty());
    let first = |level| Some(all(level)?.get(..pes)?.to_vec());
    let shares = match to {
        BindTo::None => return None,
        BindTo::Share if pes == 1 => all(Level::Machine)?,
        BindTo::Share => spread(equal_shares(&cpus, pes, threads.max(1))?, pes),
        BindTo::HwThread => first(Level::Thread)?,
        BindTo::Core => first(Level::Core)?,
        BindTo::Numa => spread(all(Level::NumaNode)?, pes),
        BindTo::Package => spread(all(Level::Package)?, pes),
    };
    let numbers = |share: &[Cpu]| {
        let mut numbers = Vec::from_iter(share.iter().map(|cpu| cpu.number));
        numbers.sort_unstable();
        numbers
    };
    Some(shares.into_iter().map(numbers).collect())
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
            Cpu { package: numa_node / nodes_each, numa_node, core, number }
        };
        (0..cores * threads).map(cpu).collect()
    }

    fn shown(cpus: &[Cpu], pes: usize, to: BindTo, threads: usize) -> String {
        let Some(shares) = divide(cpus, pes, to, threads) else { return "unbound".into() };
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
        let cpu = |number| Cpu { package: number % 2, numa_node: number % 2, core: number, number };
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
        let cpu = |number| Cpu { package: 0, numa_node: 0, core: core(number), number };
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
                let shares = divide(&cpus, pes, BindTo::Share, 1).unwrap();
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
    }
}
