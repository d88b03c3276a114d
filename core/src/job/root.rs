//! PE 0's decisions. Every message up the control channel ends here.

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, Instant};

use super::peer::{Down, Up};
use super::say;

/// How long the other PEs get to leave too, after one has left with a failure.
const GRACE: Duration = Duration::from_millis(500);

pub struct Root {
    npes: usize,
    shares: BTreeMap<u32, Vec<u8>>,
    /// The PEs that are exiting without finalize, in order, with their statuses.
    left: Vec<(u32, i32)>,
    stranded: BTreeMap<u32, String>,
    /// When to stop waiting for the others, once a PE has left with a failure.
    pub deadline: Option<Instant>,
}

impl Root {
    pub fn new(npes: u32) -> Self {
        let (shares, stranded) = Default::default();
        Self { npes: npes as usize, shares, left: Vec::new(), stranded, deadline: None }
    }

    /// What to tell everyone, if anything.
    pub fn decide(&mut self, message: Up) -> Option<Down> {
        match message {
            Up::Share { pe, bytes, last } => {
                self.shares.insert(pe, bytes);
                (self.shares.len() == self.npes).then(|| Down::Gathered {
                    shares: mem::take(&mut self.shares).into_values().collect(),
                    last,
                })
            }
            Up::End { status, report } => {
                report.inspect(|report| say(format_args!("{report}")));
                Some(Down::End { status })
            }
            Up::Left { pe, status } => {
                self.left.push((pe, status));
                if status != 0 {
                    self.deadline.get_or_insert_with(|| Instant::now() + GRACE);
                }
                // Its last act may have been to end a wait, so every waiter must look again.
                let had_waiters = !mem::take(&mut self.stranded).is_empty();
                match self.left.len() {
                    all if all == self.npes => Some(Down::Dismissed),
                    count => (count == 1 || had_waiters).then_some(Down::Departures(count as u32)),
                }
            }
            Up::Stranded { departures, .. } if departures as usize != self.left.len() => {
                Some(Down::Departures(self.left.len() as u32))
            }
            Up::Stranded { pe, routine, doomed, .. } => {
                self.stranded.insert(pe, routine);
                let is_stuck = self.left.len() + self.stranded.len() >= self.npes;
                (doomed || is_stuck).then(|| self.give_up())
            }
            Up::Resumed { pe } => {
                self.stranded.remove(&pe);
                None
            }
            Up::Flushed => None,
        }
    }

    /// Ends a job that a PE has left too early.
    pub fn give_up(&self) -> Down {
        let failed = self.left.iter().find(|(_, status)| *status != 0);
        let (pe, status) = *failed.or(self.left.first()).unwrap_or(&(0, 0));
        let waiter = self.stranded.first_key_value().map_or(String::new(), |(waiter, routine)| {
            format!(" while PE {waiter} waits in {routine}; call it on every PE, or end the job with shmem_global_exit")
        });
        say(format_args!(
            "symheap: PE {pe} exited with status {status} without shmem_finalize{waiter}"
        ));
        Down::End { status: if status == 0 { 1 } else { status } }
    }
}
