//! Jobs of many nodes join, with a thread for each PE.

use std::thread;

use symheap_base::FAN_OUT;

use super::tree::connect;
use crate::bootstrap::Channel;
use crate::bootstrap::rendezvous::{Client, ServerId, start};
use crate::membership::Membership;
use crate::settings::Settings;
use crate::socket::machine_name;

/// Joins with a node for each PE, and checks the tree that the sockets really make.
fn join_all(npes: u32, open: impl Fn(u32) -> Box<dyn Channel> + Sync) {
    let settings = Settings { pes_per_node: Some(1), ..Settings::default() };
    let pes: Vec<Membership> = thread::scope(|scope| {
        let (open, settings) = (&open, &settings);
        let join = |pe| {
            scope.spawn(move || connect(open(pe), machine_name(), settings, pe as usize).unwrap())
        };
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
