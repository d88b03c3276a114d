//! Starts a job for real, with two threads for each PE, and counts what they receive.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use symheap_base::FAN_OUT;

use super::job::{Counts, Shape, Step, Traffic};
use super::launcher::{Client, Launcher};
use crate::bootstrap::delegates::Delegates;
use crate::control::{Control, Monitor, Verdict};
use crate::interfaces::Allowed;
use crate::join::tree;
use crate::settings::Settings;
use crate::socket::RECEIVED;

/// Counts what the thread that drops it has received. As a monitor it does nothing else.
#[derive(Clone, Default)]
struct Counter(Arc<Mutex<Traffic>>);

impl Drop for Counter {
    fn drop(&mut self) {
        RECEIVED.take().into_iter().for_each(|bytes| self.0.lock().add(bytes));
    }
}

impl Monitor for Counter {
    fn next_tick(&self) -> Instant {
        Instant::now() + Duration::from_secs(1)
    }

    fn observe(&mut self, _: bool) -> Vec<Vec<u8>> {
        Vec::new()
    }

    fn answer(&mut self, _: &[u8]) -> Vec<u8> {
        unreachable!("nobody asks")
    }

    fn has_timed_out(&self) -> bool {
        false
    }

    fn receive(&mut self, _: &[u8]) -> Option<Verdict> {
        unreachable!("nobody tells")
    }

    fn decide(&mut self) -> Option<Verdict> {
        None
    }
}

/// Joins, checks the result of each gather, and finalizes.
fn be_a_pe(shape: Shape, me: u32, store: Client, counter: Counter) {
    let settings = Settings { interface: Allowed::parse("lo").unwrap(), ..Settings::default() };
    let machine = shape.machine_name(me);
    let channel = Box::new(Delegates::connect(store, &machine, &settings).unwrap());
    let membership =
        Box::leak(Box::new(tree::connect(channel, Ok(machine), &settings, 0).unwrap()));
    let neighbours = || (0..shape.npes).filter(|pe| shape.place(*pe).0 == shape.place(me).0);
    assert!(membership.layout.node(me).eq(neighbours()));
    assert!(membership.children.len() < FAN_OUT + shape.per_machine as usize);

    let control = Control::start(membership, Arc::default(), Box::new(counter.clone())).unwrap();
    for (index, step) in shape.steps(me).into_iter().enumerate() {
        let value = |pe| match &shape.steps(pe)[index] {
            Step::All(value) | Step::OnMachine(value) => value.clone(),
            Step::Least(value) => value.to_be_bytes().to_vec(),
        };
        let everyone = (0..shape.npes).map(value);
        match step {
            Step::All(mine) => assert!(everyone.eq(control.all_gather(&mine).unwrap())),
            Step::OnMachine(mine) => {
                assert!(neighbours().map(value).eq(control.gather_on_machine(&mine).unwrap()));
            }
            Step::Least(mine) => {
                assert_eq!(everyone.min().unwrap(), control.least(mine).unwrap().to_be_bytes());
            }
        }
    }
    control.finish();
}

pub fn run(shape: Shape) -> Counts {
    let (launcher, counter) = (Arc::<Mutex<Launcher>>::default(), Counter::default());
    thread::scope(|scope| {
        for me in 0..shape.npes {
            let (store, counter) = (Client::new(&launcher, shape, me), counter.clone());
            scope.spawn(move || be_a_pe(shape, me, store, counter));
        }
    });
    Counts { launcher: launcher.lock().traffic, sockets: *counter.0.lock() }
}
