//! What init's gathers send up and down the tree. It has no socket, so tests count it at any size.
//!
//! Each PE merges its children's `Part`s with its own, and sends its parent one. PE 0 turns the
//! last into the `Whole`, of which each child is sent what the PEs below it need. So a gather costs
//! two messages for each PE. Only `All`, of values that differ, sends every PE something of every
//! other.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use symheap_base::Pattern;

/// Encoded values, by PE.
type Values = BTreeMap<u32, Vec<u8>>;

/// The values of a PE and of those below it.
#[derive(Debug, Serialize, Deserialize)]
pub enum Part {
    /// Every PE will get all of them.
    All(Values),
    /// By the first PE of a machine. A PE will get those of its own machine.
    ByMachine(BTreeMap<u32, Values>),
    /// Every PE will get the least.
    Least(u64),
}

/// The result of a gather.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Whole {
    /// Each value is in `distinct` once, in the order of the first PEs that have them.
    All {
        pattern: Pattern,
        distinct: Vec<Vec<u8>>,
    },
    ByMachine(BTreeMap<u32, Values>),
    Least(u64),
}

/// The PEs are in gathers of different kinds.
#[derive(Debug)]
pub struct Mismatch;

impl Part {
    pub fn for_all(pe: u32, value: Vec<u8>) -> Self {
        Self::All([(pe, value)].into())
    }

    pub fn for_machine(machine: u32, pe: u32, value: Vec<u8>) -> Self {
        Self::ByMachine([(machine, [(pe, value)].into())].into())
    }

    fn merge(&mut self, other: Self) -> Result<(), Mismatch> {
        match (self, other) {
            (Self::All(ours), Self::All(theirs)) => ours.extend(theirs),
            (Self::ByMachine(ours), Self::ByMachine(theirs)) => {
                for (machine, values) in theirs {
                    ours.entry(machine).or_default().extend(values);
                }
            }
            (Self::Least(ours), Self::Least(theirs)) => *ours = theirs.min(*ours),
            _ => return Err(Mismatch),
        }
        Ok(())
    }
}

impl From<Part> for Whole {
    fn from(part: Part) -> Self {
        match part {
            Part::All(values) => {
                let pattern = Pattern::of(values.values());
                let firsts = pattern.firsts().expect("the pattern was made here");
                let distinct = values.into_iter().filter(|(pe, _)| firsts[*pe as usize] == *pe);
                Self::All { pattern, distinct: distinct.map(|(_, value)| value).collect() }
            }
            Part::ByMachine(machines) => Self::ByMachine(machines),
            Part::Least(least) => Self::Least(least),
        }
    }
}

impl Whole {
    /// Every PE's value, by PE.
    pub fn of_all(&self) -> Option<Vec<&[u8]>> {
        let Self::All { pattern, distinct } = self else { return None };
        let (mut distinct, mut values) = (distinct.iter(), Vec::<&[u8]>::new());
        for first in pattern.firsts()? {
            values.push(match values.get(first as usize) {
                Some(earlier) => earlier,
                None => distinct.next()?,
            });
        }
        Some(values)
    }

    /// The values of one machine's PEs, in their order.
    pub fn of_machine(&self, machine: u32) -> Option<Vec<&[u8]>> {
        let Self::ByMachine(machines) = self else { return None };
        Some(machines.get(&machine)?.values().map(Vec::as_slice).collect())
    }

    pub fn least(&self) -> Option<u64> {
        if let Self::Least(least) = self { Some(*least) } else { None }
    }
}

/// One PE's state in the gather that is under way.
#[derive(Default)]
pub struct Gather {
    merged: Option<Part>,
    /// By each PE whose part has come: the machines that it named.
    senders: BTreeMap<u32, Vec<u32>>,
}

impl Gather {
    /// Takes in this PE's own part, or a child's. Returns their sum once all have come.
    pub fn add(&mut self, pe: u32, part: Part, children: usize) -> Result<Option<Part>, Mismatch> {
        let machines = match &part {
            Part::ByMachine(machines) => machines.keys().copied().collect(),
            _ => Vec::new(),
        };
        self.senders.insert(pe, machines);
        match &mut self.merged {
            Some(merged) => merged.merge(part)?,
            None => self.merged = Some(part),
        }
        Ok(self.merged.take_if(|_| self.senders.len() > children))
    }

    /// What a child and the PEs below it need of the result.
    pub fn for_child(&self, child: u32, whole: &Whole) -> Whole {
        let Whole::ByMachine(machines) = whole else { return whole.clone() };
        let named = self.senders.get(&child).into_iter().flatten();
        let needed = named.filter_map(|machine| Some((*machine, machines.get(machine)?.clone())));
        Whole::ByMachine(needed.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_of_different_gathers_do_not_merge() {
        let mut gather = Gather::default();
        assert!(matches!(gather.add(1, Part::Least(0), 1), Ok(None)));
        assert!(gather.add(0, Part::for_all(0, Vec::new()), 1).is_err());
    }
}
