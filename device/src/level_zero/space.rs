//! A node's copies of one space in GPU memory: the heap, or a created space. Each copy is one
//! allocation, which its PE makes whole and its neighbours open through an IPC handle.

use symheap_base::{Error, Result};
use symheap_memory::{Share, Slab};

use super::driver::{self, Copier, Gpu, Memory};
use super::mapping::Mapping;

pub struct SpaceCopies {
    gpu: Gpu,
    capacity: usize,
    own_index: usize,
    /// The CPU's view of this PE's own copy. It drops before the copies.
    mapping: Option<Mapping>,
    /// The copies, by each PE's index on the node.
    copies: Vec<Option<Memory>>,
    has_neighbour_atomics: bool,
}

impl SpaceCopies {
    pub fn new(gpu: Gpu, capacity: usize, own_index: usize, count: usize) -> Self {
        let copies = (0..count).map(|_| None).collect();
        Self { gpu, capacity, own_index, mapping: None, copies, has_neighbour_atomics: true }
    }

    /// Allocates this PE's whole copy, zeroes its first `zeroed` bytes, and shares it.
    pub fn create(&mut self, zeroed: usize, copier: &mut Copier) -> driver::Result<Share> {
        let own = Memory::on_device(self.gpu, self.capacity)?;
        let share = if self.copies.len() > 1 { own.export()? } else { Share::default() };
        let own = self.copies[self.own_index].insert(own);
        self.mapping = Mapping::new(own, copier);
        if zeroed > 0 {
            copier.zero(own, zeroed)?;
        }
        Ok(share)
    }

    /// Undoes `create`.
    pub fn abandon(&mut self) {
        self.mapping = None;
        self.copies[self.own_index] = None;
    }
}

// SAFETY: the addresses are those of copies that this owns, and unmaps only when it is dropped.
unsafe impl Slab for SpaceCopies {
    fn map(&mut self, neighbour: usize, share: Share) -> Result<()> {
        let (copy, has_atomics) =
            Memory::import(self.gpu, share, self.capacity).map_err(Error::Device)?;
        self.copies[neighbour] = Some(copy);
        self.has_neighbour_atomics &= has_atomics;
        Ok(())
    }

    fn address(&self, neighbour: usize) -> usize {
        self.copies[neighbour].as_ref().expect("the first piece is mapped").start()
    }

    fn has_neighbour_atomics(&self) -> bool {
        self.has_neighbour_atomics
    }
}
