//! Which PEs share a node, and which share a machine.

use std::collections::HashMap;
use std::hash::Hash;

use serde::{Deserialize, Serialize};

/// PEs of one *node* share memory. A *machine* is one node, unless `SYMHEAP_PES_PER_NODE` cuts
/// it up. Each is named by its lowest PE, which for a node is its *leader*.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    nodes: Vec<u32>,
    machines: Vec<u32>,
}

/// For each key, the position of the first that equals it.
fn first_equal<K: Hash + Eq>(keys: impl Iterator<Item = K>) -> Vec<u32> {
    let mut first = HashMap::new();
    keys.zip(0..).map(|(key, position)| *first.entry(key).or_insert(position)).collect()
}

impl Layout {
    /// `machines` has a name for each PE's machine.
    pub fn new<M: Hash + Eq>(machines: &[M], pes_per_node: Option<u32>) -> Self {
        let group = |pe: u32| pes_per_node.map(|count| pe / count);
        Self {
            nodes: first_equal(machines.iter().zip((0..).map(group))),
            machines: first_equal(machines.iter()),
        }
    }

    pub fn npes(&self) -> u32 {
        self.nodes.len() as u32
    }

    pub fn leader(&self, pe: u32) -> u32 {
        self.nodes[pe as usize]
    }

    /// The PEs of `pe`'s node, itself included.
    pub fn node(&self, pe: u32) -> impl Iterator<Item = u32> {
        (0..self.npes()).filter(move |other| self.leader(*other) == self.leader(pe))
    }

    /// The PEs of `pe`'s machine, itself included.
    pub fn machine(&self, pe: u32) -> impl Iterator<Item = u32> {
        (0..self.npes())
            .filter(move |other| self.machines[*other as usize] == self.machines[pe as usize])
    }

    pub fn is_one_node(&self) -> bool {
        self.nodes.iter().all(|node| *node == 0)
    }

    pub fn is_one_machine(&self) -> bool {
        self.machines.iter().all(|machine| *machine == 0)
    }

    /// Whom `pe` reports to on the control channel: its leader, or for a leader PE 0.
    pub fn parent(&self, pe: u32) -> Option<u32> {
        (pe != 0).then(|| if self.leader(pe) == pe { 0 } else { self.leader(pe) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_never_span_machines() {
        let layout = Layout::new(&["a", "b", "a", "b", "a", "b"], Some(4));
        assert_eq!(layout.nodes, [0, 1, 0, 1, 4, 5]);
        assert_eq!(Vec::from_iter(layout.machine(3)), [1, 3, 5]);
        let parents = (0..6).map(|pe| layout.parent(pe));
        assert_eq!(Vec::from_iter(parents), [None, Some(0), Some(0), Some(1), Some(0), Some(0)]);
    }
}
