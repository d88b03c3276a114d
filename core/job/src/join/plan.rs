//! PE 0's part in joining: decides the layout from every PE's note, and tells each PE where its
//! parent listens.

use std::collections::HashSet;

use symheap_base::{Layout, Result};

use crate::bootstrap::dial::garbled;

const LISTEN: &str = "listen";
const LISTEN_ON_LOOPBACK: &str = "listen-on-loopback";
const WAIT: &str = "wait";

pub struct Plan {
    pub layout: Layout,
    pub token: u64,
    /// The most static data that any PE has.
    pub static_bytes: usize,
    /// By PE: the name of its Unix socket.
    names: Vec<String>,
}

/// What one of PE 0's answers tells a PE to do.
pub enum Instruction {
    /// Connect to the parent. The answer is the token and then the parent's addresses, joined by
    /// commas.
    Connect,
    /// Open a TCP port and send its addresses, because other leaders will be this one's children.
    Listen { one_machine: bool },
    /// Send a blank note, while other PEs open their ports.
    Wait,
}

impl Instruction {
    pub fn of(answer: &str) -> Self {
        match answer {
            LISTEN => Self::Listen { one_machine: false },
            LISTEN_ON_LOOPBACK => Self::Listen { one_machine: true },
            WAIT => Self::Wait,
            _ => Self::Connect,
        }
    }
}

impl Plan {
    /// What each PE tells PE 0.
    pub fn note(machine: &str, name: &str, static_bytes: usize) -> String {
        format!("{machine},{name},{static_bytes}")
    }

    pub fn new(notes: &[String], pes_per_node: Option<u32>, token: u64) -> Result<Self> {
        let parts = notes.iter().map(|note| match note.split(',').collect::<Vec<_>>()[..] {
            [machine, name, bytes] => {
                Ok((machine, name.to_owned(), bytes.parse::<usize>().map_err(|_| garbled(note))?))
            }
            _ => Err(garbled(note)),
        });
        let (machines, names, sizes): (Vec<_>, Vec<_>, Vec<_>) = parts.collect::<Result<_>>()?;
        let static_bytes = sizes.into_iter().max().unwrap_or(0);
        Ok(Self { layout: Layout::new(&machines, pes_per_node), token, static_bytes, names })
    }

    /// By PE: the answer to send it next. `ports` has the TCP addresses that are known so far, by
    /// PE: at first only PE 0's.
    pub fn answers(&self, ports: &[String]) -> Vec<String> {
        let Self { layout, token, names, .. } = self;
        let parents = || (0..).zip(layout.parents());
        let is_leader = |pe| layout.leader(pe) == pe;
        let listeners: HashSet<u32> =
            parents().filter_map(|(pe, parent)| parent.filter(|_| is_leader(pe))).collect();
        if listeners.len() > ports.len() {
            let listen = if layout.is_one_machine() { LISTEN_ON_LOOPBACK } else { LISTEN };
            let instruction = |pe| if listeners.contains(&pe) { listen } else { WAIT };
            return (0..layout.npes()).map(|pe| instruction(pe).into()).collect();
        }
        let address =
            |pe, parent: u32| &(if is_leader(pe) { ports } else { names })[parent as usize];
        let addresses =
            parents().map(|(pe, parent)| parent.map_or("", |parent| address(pe, parent)));
        addresses.map(|address| format!("{token},{address}")).collect()
    }
}
