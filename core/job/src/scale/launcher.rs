//! A launcher that counts its requests, and the copies that a fence makes for each machine.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Barrier};

use parking_lot::Mutex;
use symheap_base::Result;

use super::job::{Shape, Traffic};
use crate::bootstrap::store::{Fence, Store};

/// The size of `pmix_proc_t`, by which a request names a rank.
const RANK_BYTES: usize = 260;

#[derive(Default)]
pub struct Launcher {
    pub traffic: Traffic,
    values: HashMap<(u32, String), String>,
    fences: HashMap<Option<Vec<u32>>, Arc<Barrier>>,
}

pub struct Client {
    launcher: Arc<Mutex<Launcher>>,
    shape: Shape,
    me: u32,
    /// Whether fences wait. They need not if the PEs run one after another, in their order.
    pub waits: bool,
    /// All that this PE has put. PMIx sends it again in each fence.
    put_bytes: usize,
}

impl Client {
    pub fn new(launcher: &Arc<Mutex<Launcher>>, shape: Shape, me: u32) -> Self {
        Self { launcher: launcher.clone(), shape, me, waits: true, put_bytes: 0 }
    }
}

impl Store for Client {
    fn place(&self) -> (u32, u32) {
        (self.me, self.shape.npes)
    }

    fn put(&mut self, key: &str, value: &str) -> Result<()> {
        assert!(!value.is_empty() && !value.contains([' ', ';']), "PMI cannot carry {value:?}");
        let (mut launcher, bytes) = (self.launcher.lock(), key.len() + value.len());
        assert_eq!(launcher.values.insert((self.me, key.into()), value.into()), None);
        launcher.traffic.add(bytes);
        self.put_bytes += bytes;
        Ok(())
    }

    fn fence(&mut self, Fence { ranks, carries_values }: Fence) -> Result<()> {
        assert_eq!(ranks.is_some(), self.shape.names_ranks);
        let machines = ranks.map_or(self.shape.machines() as usize, |ranks| {
            HashSet::<_>::from_iter(ranks.iter().map(|pe| self.shape.place(*pe).0)).len()
        });
        let mut launcher = self.launcher.lock();
        launcher.traffic.add(RANK_BYTES * ranks.map_or(1, <[_]>::len));
        if carries_values {
            launcher.traffic.bytes += self.put_bytes * machines;
        }
        let new = || Arc::new(Barrier::new(ranks.map_or(self.shape.npes as usize, <[_]>::len)));
        let fence = launcher.fences.entry(ranks.map(Vec::from)).or_insert_with(new).clone();
        drop(launcher);
        if self.waits {
            fence.wait();
        }
        Ok(())
    }

    fn get(&mut self, writer: u32, key: &str) -> Result<String> {
        let mut launcher = self.launcher.lock();
        let value = launcher.values[&(writer, key.into())].clone();
        launcher.traffic.add(RANK_BYTES + key.len() + value.len());
        Ok(value)
    }

    fn release(self) -> Result<()> {
        Ok(())
    }

    fn must_name_ranks(&self) -> bool {
        self.shape.names_ranks
    }
}
