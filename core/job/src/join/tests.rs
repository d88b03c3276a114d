//! Jobs of many nodes join, with a thread for each PE.

use std::collections::HashMap;
use std::sync::Barrier;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use parking_lot::Mutex;
use symheap_base::{FAN_OUT, Result};

use super::tree::connect;
use crate::bootstrap::Channel;
use crate::bootstrap::rendezvous::{Client, ServerId, start};
use crate::bootstrap::store::{Store, StoreChannel};
use crate::membership::Membership;
use crate::settings::Settings;

struct FakeLauncher {
    values: Mutex<HashMap<String, String>>,
    fence: Barrier,
    /// By PE.
    requests: Vec<AtomicU32>,
}

struct FakeStore(&'static FakeLauncher, u32);

impl FakeStore {
    fn request(&self) -> &FakeLauncher {
        self.0.requests[self.1 as usize].fetch_add(1, Relaxed);
        self.0
    }
}

impl Store for FakeStore {
    fn place(&self) -> (u32, u32) {
        (self.1, self.0.requests.len() as u32)
    }

    fn put(&mut self, key: &str, value: &str) -> Result<()> {
        assert!(!value.is_empty() && !value.contains(' '), "PMI cannot carry {value:?}");
        assert_eq!(self.request().values.lock().insert(key.into(), value.into()), None);
        Ok(())
    }

    fn fence(&mut self) -> Result<()> {
        self.request().fence.wait();
        Ok(())
    }

    fn get(&mut self, _: u32, key: &str) -> Result<String> {
        Ok(self.request().values.lock()[key].clone())
    }

    fn release(self) -> Result<()> {
        Ok(())
    }
}

/// Joins with a node for each PE, and checks the tree that the sockets really make.
fn join_all(npes: u32, open: impl Fn(u32) -> Box<dyn Channel> + Sync) {
    let settings = Settings { pes_per_node: Some(1), ..Settings::default() };
    let pes: Vec<Membership> = thread::scope(|scope| {
        let (open, settings) = (&open, &settings);
        let join = |pe| scope.spawn(move || connect(open(pe), settings, pe as usize).unwrap());
        Vec::from_iter((0..npes).map(join)).into_iter().map(|pe| pe.join().unwrap()).collect()
    });
    for (pe, me) in pes.iter().zip(0..) {
        assert_eq!((pe.me, pe.token, pe.static_bytes), (me, pes[0].token, npes as usize - 1));
        assert!(pe.children.len() <= FAN_OUT);
        if let Some(parent) = &pe.parent {
            parent.send(&me).unwrap();
            let edge = pes[parent.pe as usize].children.iter().find(|child| child.pe == me);
            assert_eq!(edge.unwrap().receive::<u32>().unwrap(), me);
        }
    }
    assert_eq!(pes.iter().map(|pe| pe.children.len()).sum::<usize>(), npes as usize - 1);
}

#[test]
fn only_pe_0_asks_more_of_the_launcher_in_a_larger_job() {
    for (npes, rounds) in [(3, 1), (33, 1), (34, 2), (100, 2)] {
        let launcher = &*Box::leak(Box::new(FakeLauncher {
            values: Mutex::default(),
            fence: Barrier::new(npes as usize),
            requests: (0..npes).map(|_| AtomicU32::new(0)).collect(),
        }));
        join_all(npes, |pe| Box::new(StoreChannel::new(FakeStore(launcher, pe))));
        let requests = Vec::from_iter(launcher.requests.iter().map(|count| count.load(Relaxed)));
        assert_eq!(requests[0], rounds * (2 * npes + 4));
        assert!(requests[1..].iter().all(|count| *count == rounds * 4), "{requests:?}");
    }
}

#[test]
fn a_rendezvous_starts_one_job_of_many_nodes() {
    let id = start(true).unwrap().into_bytes();
    let settings = Settings::default();
    let connect_client =
        |pe: u32| Client::connect(&ServerId::from_bytes(&id)?, pe.into(), 40, &settings);
    join_all(40, |pe| Box::new(connect_client(pe).unwrap()));
    let refusal = connect_client(0).err().unwrap().to_string();
    assert!(refusal.contains("an ID starts only one job"), "{refusal}");
}

#[test]
fn an_id_keeps_the_first_addresses_that_fit() {
    let addresses = Vec::from_iter((1..=30).map(|last| ([127, 0, 0, last], u16::MAX).into()));
    let id = ServerId { token: u64::MAX, addresses: addresses.clone() }.into_bytes();
    let read = ServerId::from_bytes(&id).unwrap();
    assert_eq!((read.token, &read.addresses[..]), (u64::MAX, &addresses[..13]));
}
