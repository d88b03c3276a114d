//! Says which PEs have equal values, in a few bytes for any placement that launchers make.
//!
//! A table by PE that every PE is sent would cost the job the square of its size. But such tables
//! repeat themselves, machine after machine. So each PE is described by its *gap*, the distance
//! back to the last PE with an equal value, and gaps that repeat earlier ones are only counted.

use std::collections::HashMap;
use std::hash::Hash;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Run {
    /// One PE's gap, or 0 if no earlier PE has its value.
    Gap(u32),
    /// Each of `count` PEs has the gap of the PE that is `period` before it.
    Repeat { period: u32, count: u32 },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pattern(Vec<Run>);

/// For each key, the distance back to the last one that equals it, or 0.
fn gaps<K: Hash + Eq>(keys: impl IntoIterator<Item = K>) -> Vec<u32> {
    let mut last = HashMap::new();
    let gap = |(key, at): (K, u32)| last.insert(key, at).map_or(0, |earlier| at - earlier);
    keys.into_iter().zip(0..).map(gap).collect()
}

impl Pattern {
    pub fn of<K: Hash + Eq>(values: impl IntoIterator<Item = K>) -> Self {
        let gaps = gaps(values);
        // The only period that is tried is the distance to the last equal gap.
        let periods = self::gaps(&gaps);
        let (mut runs, mut at) = (Vec::new(), 0);
        while let Some(&period) = periods.get(at) {
            let pairs = gaps[at..].iter().zip(&gaps[at - period as usize..]);
            let count = pairs.take_while(|(gap, earlier)| period > 0 && gap == earlier).count();
            runs.push(match count {
                0 | 1 => Run::Gap(gaps[at]),
                _ => Run::Repeat { period, count: count as u32 },
            });
            at += count.max(1);
        }
        Self(runs)
    }

    /// By PE: the first PE that has its value. `None` if the pattern is garbled.
    pub fn firsts(&self) -> Option<Vec<u32>> {
        let mut gaps = Vec::new();
        for run in &self.0 {
            match *run {
                Run::Gap(gap) => gaps.push(gap),
                Run::Repeat { period, count } => {
                    for _ in 0..count {
                        gaps.push(*gaps.get(gaps.len().checked_sub(period as usize)?)?);
                    }
                }
            }
        }
        let mut firsts = Vec::with_capacity(gaps.len());
        for (gap, pe) in gaps.into_iter().zip(0u32..) {
            firsts.push(if gap == 0 { pe } else { firsts[pe.checked_sub(gap)? as usize] });
        }
        Some(firsts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks the pattern of `npes` values, and returns how many runs it has.
    fn runs(npes: u32, value: impl Fn(u32) -> u32) -> usize {
        let (pattern, mut first) = (Pattern::of((0..npes).map(&value)), HashMap::new());
        let expected = (0..npes).map(|pe| *first.entry(value(pe)).or_insert(pe));
        assert_eq!(pattern.firsts(), Some(expected.collect()));
        pattern.0.len()
    }

    #[test]
    fn a_launchers_placement_takes_a_few_runs_at_any_size() {
        for npes in [0, 1, 100, 20_000] {
            let machines = npes / 12 + 1;
            let placements: [&dyn Fn(u32) -> u32; 8] = [
                &|_| 0,
                &|pe| pe,
                &|pe| pe / 12,
                &|pe| pe % machines,
                &|pe| pe / 4 % machines,
                &|pe| if pe < npes / 2 { pe / 13 } else { npes + pe / 12 },
                &|pe| pe % 12 / 6,
                &|pe| u32::from(pe == 77),
            ];
            for (placement, index) in placements.into_iter().zip(0..) {
                assert!(runs(npes, placement) <= 12, "placement {index} of {npes}");
            }
        }
    }

    #[test]
    fn irregular_values_come_back_too() {
        for kinds in [2, 3, 50] {
            runs(3000, |pe| (pe * pe).wrapping_mul(2_654_435_761) / 1024 % kinds);
        }
    }

    #[test]
    fn a_run_that_reaches_before_the_start_is_refused() {
        let repeats = [0, 2].map(|period| Run::Repeat { period, count: 1 });
        for run in repeats.into_iter().chain([Run::Gap(2)]) {
            assert_eq!(Pattern(vec![Run::Gap(0), run]).firsts(), None);
        }
    }
}
