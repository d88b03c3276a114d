//! Which PEs share a node and which share a machine, and the tree of the control channel that
//! follows from that.

use std::collections::HashMap;
use std::hash::Hash;

use crate::pattern::Pattern;

/// The most node leaders that have the same parent on the control channel. A parent sends each
/// child data about every PE, so without this bound PE 0's work would grow with the square of the
/// job's size.
pub const FAN_OUT: usize = 32;

/// Where each PE runs. The PEs of a *node* share memory. A *machine* is one node, unless
/// `SYMHEAP_PES_PER_NODE` divides it into several. A node's lowest PE is its *leader*.
#[derive(Clone, Debug)]
pub struct Layout {
    /// By PE: the lowest PE of its node.
    nodes: Vec<u32>,
    /// By PE: the lowest PE of its machine.
    machines: Vec<u32>,
}

/// For each key, the position of the first key that equals it.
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

    /// The form in which a layout is sent.
    pub fn pack(&self) -> [Pattern; 2] {
        [&self.nodes, &self.machines].map(Pattern::of)
    }

    pub fn unpack([nodes, machines]: &[Pattern; 2]) -> Option<Self> {
        Some(Self { nodes: nodes.firsts()?, machines: machines.firsts()? })
    }

    #[inline]
    pub fn npes(&self) -> u32 {
        self.nodes.len() as u32
    }

    pub fn leader(&self, pe: u32) -> u32 {
        self.nodes[pe as usize]
    }

    /// The lowest PE of `pe`'s machine.
    pub fn first_on_machine(&self, pe: u32) -> u32 {
        self.machines[pe as usize]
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

    pub fn index_on_machine(&self, pe: u32) -> usize {
        self.machine(pe).take_while(|other| *other != pe).count()
    }

    pub fn is_one_node(&self) -> bool {
        self.nodes.iter().all(|node| *node == 0)
    }

    pub fn is_one_machine(&self) -> bool {
        self.machines.iter().all(|machine| *machine == 0)
    }

    pub fn share_machine(&self, one: u32, other: u32) -> bool {
        self.machines[one as usize] == self.machines[other as usize]
    }

    /// By PE: its parent on the control channel. That is its node's leader, or for a leader an
    /// earlier leader. PE 0 has none.
    pub fn parents(&self) -> Vec<Option<u32>> {
        let mut leaders = Vec::new();
        let parent = |pe| {
            if self.leader(pe) != pe {
                return Some(self.leader(pe));
            }
            let earlier = leaders.len().checked_sub(1).map(|last| leaders[last / FAN_OUT]);
            leaders.push(pe);
            earlier
        };
        (0..self.npes()).map(parent).collect()
    }

    /// The PEs that have the same index in their nodes as `pe` has in its own, itself included.
    pub fn counterparts(&self, pe: u32) -> Vec<u32> {
        let index = self.node(pe).take_while(|other| *other != pe).count();
        let mut passed = vec![0; self.nodes.len()];
        let has_index = |other: &u32| {
            let count = &mut passed[self.leader(*other) as usize];
            *count += 1;
            *count == index + 1
        };
        (0..self.npes()).filter(has_index).collect()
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
        assert_eq!(layout.parents(), [None, Some(0), Some(0), Some(1), Some(0), Some(0)]);
        assert_eq!([1, 2].map(|pe| layout.counterparts(pe)), [vec![0, 1, 4, 5], vec![2, 3]]);
    }

    #[test]
    fn a_large_job_is_a_shallow_tree_with_few_children_each() {
        const PER_NODE: usize = 4;
        let layout = Layout::new(&Vec::from_iter((0..100_000).map(|pe| pe / PER_NODE)), None);
        let (mut children, mut depths) = (vec![0; 100_000], vec![0]);
        for parent in layout.parents().into_iter().skip(1).map(|parent| parent.unwrap() as usize) {
            children[parent] += 1;
            depths.push(depths[parent] + 1);
        }
        assert_eq!(children.into_iter().max(), Some(FAN_OUT + PER_NODE - 1));
        assert_eq!(depths.into_iter().max(), Some(4));
    }
}
