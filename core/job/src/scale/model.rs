//! Makes each message of a job's start on one thread, and measures it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use symheap_base::Layout;

use super::job::{Counts, Shape, Step, Traffic};
use super::launcher::{Client, Launcher};
use crate::bootstrap::delegates::{Batch, NO_PORT, PORT_KEY, TOKEN_KEY};
use crate::bootstrap::store::{barrier, broadcast};
use crate::control::gather::{Gather, Part, Whole};
use crate::control::messages::{Down, Up};
use crate::join::plan::{Instruction, Plan};
use crate::join::tree::Welcome;

const TOKEN: u64 = u64::MAX / 3;
const PORT: &str = "127.0.0.1:40000";

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).unwrap()
}

fn ask_launcher(shape: Shape) -> Traffic {
    let launcher = Arc::<Mutex<Launcher>>::default();
    let port = if shape.machines() > 1 { PORT } else { NO_PORT };
    for me in 0..shape.npes {
        let mut store = Client::new(&launcher, shape, me);
        store.waits = false;
        broadcast(&mut store, TOKEN_KEY, (me == 0).then(|| TOKEN.to_string())).unwrap();
        barrier(&mut store).unwrap();
        assert_eq!(broadcast(&mut store, PORT_KEY, (me == 0).then(|| port.into())).unwrap(), port);
    }
    launcher.lock().traffic
}

struct Job {
    shape: Shape,
    /// Each machine's PEs. The first is taken for its delegate.
    machines: BTreeMap<u32, Vec<u32>>,
    sockets: Traffic,
}

impl Job {
    fn send(&mut self, message: &impl Serialize) {
        self.sockets.add(encode(message).len());
    }

    /// Carries a string for each PE that has one, to PE 0 or from it.
    fn carry(&mut self, strings: &[String]) {
        let batch = |pes: &[u32]| {
            Batch::from_iter(
                pes.iter().filter_map(|pe| Some((*pe, strings.get(*pe as usize)?.clone()))),
            )
        };
        for pes in self.machines.clone().values() {
            pes[1..].iter().for_each(|pe| self.send(&batch(&[*pe])));
            if pes[0] != 0 {
                self.send(&batch(pes));
            }
        }
    }

    fn join(&mut self) -> Layout {
        let npes = self.shape.npes;
        for pes in self.machines.clone().values() {
            pes[1..].iter().for_each(|_| self.send(&pes[0]));
            if pes[0] != 0 {
                self.send(&0u32);
                self.send(&(pes.len() as u32));
            }
        }
        let note = |pe| Plan::note(&self.shape.machine_name(pe), &format!("symheap-{pe:016x}"), 0);
        let notes = Vec::from_iter((0..npes).map(note));
        self.carry(&notes);
        let plan = Plan::new(&notes, None, TOKEN).unwrap();
        let mut ports = vec![PORT.to_owned()];
        loop {
            let answers = plan.answers(&ports);
            self.carry(&answers);
            let reply = |answer: &String| match Instruction::of(answer) {
                Instruction::Connect => None,
                Instruction::Listen { .. } => Some(PORT.into()),
                Instruction::Wait => Some("-".into()),
            };
            let Some(replies) = answers.iter().map(reply).collect() else { break };
            ports = replies;
            self.carry(&ports);
        }
        let welcome: Welcome = (plan.layout.pack(), plan.static_bytes);
        (1..npes).for_each(|_| self.send(&welcome));
        self.carry(&vec![String::new(); npes as usize]);
        self.carry(&[]);
        plan.layout
    }

    /// A parent is a lower PE than its children, so parts go up in falling order.
    fn gather(&mut self, parents: &[Option<u32>], part: impl Fn(u32) -> Part) {
        let mut children = vec![0; parents.len()];
        parents.iter().flatten().for_each(|parent| children[*parent as usize] += 1);
        let mut gathers = Vec::from_iter(parents.iter().map(|_| Gather::default()));
        let mut add = |to: u32, from, part| {
            gathers[to as usize].add(from, part, children[to as usize]).unwrap()
        };
        for pe in (1..self.shape.npes).rev() {
            let message = Up::Share { part: add(pe, pe, part(pe)).unwrap(), last: false };
            self.send(&message);
            let Up::Share { part, .. } = message else { unreachable!() };
            assert!(add(parents[pe as usize].unwrap(), pe, part).is_none());
        }
        let mut wholes = vec![Whole::from(add(0, 0, part(0)).unwrap())];
        for (parent, pe) in parents.iter().flatten().map(|parent| *parent as usize).zip(1..) {
            let whole = gathers[parent].for_child(pe, &wholes[parent]);
            self.send(&Down::Gathered { whole: whole.clone(), last: false });
            wholes.push(whole);
        }
    }
}

pub fn run(shape: Shape) -> Counts {
    let mut job = Job { shape, machines: BTreeMap::new(), sockets: Traffic::default() };
    (0..shape.npes).for_each(|pe| job.machines.entry(shape.place(pe).0).or_default().push(pe));
    let layout = job.join();
    let parents = layout.parents();
    for index in 0..shape.steps(0).len() {
        job.gather(&parents, |pe| match &shape.steps(pe)[index] {
            Step::All(value) => Part::for_all(pe, encode(value)),
            Step::OnMachine(value) => {
                Part::for_machine(layout.first_on_machine(pe), pe, encode(value))
            }
            Step::Least(value) => Part::Least(*value),
        });
    }
    // Finalize.
    job.gather(&parents, |_| Part::Least(0));
    Counts { launcher: ask_launcher(shape), sockets: job.sockets }
}
