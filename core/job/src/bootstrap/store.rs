//! A bootstrap channel through a launcher's key-value store, which `pmi` and `pmix` supply.
//!
//! Only PE 0 reads every PE's note, so the launcher's work grows with the job's size and not with
//! its square.

use symheap_base::Result;

use super::channel::Channel;

/// A launcher's key-value store.
pub trait Store {
    /// This PE's number, and the job's size.
    fn place(&self) -> (u32, u32);
    fn put(&mut self, key: &str, value: &str) -> Result<()>;
    /// Waits for every PE, and makes what they have put visible.
    fn fence(&mut self) -> Result<()>;
    fn get(&mut self, writer: u32, key: &str) -> Result<String>;
    /// Ends our use of the store. Until then, the launcher ends the job if this PE exits.
    fn release(self) -> Result<()>;
}

pub struct StoreChannel<S> {
    store: S,
    /// Counts the gathers and scatters. It is a part of each key, since a key can be put only once.
    round: u32,
}

impl<S> StoreChannel<S> {
    pub fn new(store: S) -> Self {
        Self { store, round: 0 }
    }

    fn key(&self, pe: u32) -> String {
        format!("symheap-{}-{pe}", self.round)
    }
}

impl<S: Store> Channel for StoreChannel<S> {
    fn place(&self) -> (u32, u32) {
        self.store.place()
    }

    fn gather(&mut self, note: &str) -> Result<Vec<String>> {
        let (me, npes) = self.place();
        self.round += 1;
        self.store.put(&self.key(me), note)?;
        self.store.fence()?;
        (0..if me == 0 { npes } else { 0 }).map(|pe| self.store.get(pe, &self.key(pe))).collect()
    }

    fn scatter(&mut self, answers: Vec<String>) -> Result<String> {
        self.round += 1;
        for (answer, pe) in answers.iter().zip(0..) {
            self.store.put(&self.key(pe), answer)?;
        }
        self.store.fence()?;
        self.store.get(0, &self.key(self.place().0))
    }

    fn finish(self: Box<Self>, outcome: Result<()>) -> Result<()> {
        outcome.and_then(|()| self.store.release())
    }
}
