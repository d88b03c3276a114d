//! PE 0's decisions. Every message up the control channel ends here.

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, Instant};

use super::peer::{Down, Up};
use super::say;
use crate::watch::{Judge, Limits, Ruling, State};

/// How long the other PEs get to leave too, after one has left with a failure.
const GRACE: Duration = Duration::from_millis(500);

pub struct Root {
    npes: usize,
    shares: BTreeMap<u32, Vec<u8>>,
    /// How many PEs are exiting without finalize.
    left: usize,
    /// The first of those to have a failure as its status, and when to stop waiting for the rest.
    failure: Option<(u32, i32, Instant)>,
    pub judge: Judge,
    /// A survey that callers for the status have yet to get.
    pub survey: Option<Vec<Option<State>>>,
}

impl Root {
    pub fn new(npes: u32, limits: Limits) -> Self {
        let judge = Judge::new(npes, limits, Instant::now());
        Self {
            npes: npes as usize,
            shares: BTreeMap::new(),
            left: 0,
            failure: None,
            judge,
            survey: None,
        }
    }

    /// What to tell everyone, if anything.
    pub fn decide(&mut self, message: Up) -> Option<Down> {
        match message {
            Up::Share { pe, bytes, last } => {
                self.shares.insert(pe, bytes);
                return (self.shares.len() == self.npes).then(|| Down::Gathered {
                    shares: mem::take(&mut self.shares).into_values().collect(),
                    last,
                });
            }
            Up::End { status, report } => return Some(end(status, report)),
            Up::Left { pe, status } => {
                self.left += 1;
                if status != 0 {
                    self.failure.get_or_insert((pe, status, Instant::now() + GRACE));
                }
                return (self.left == self.npes).then_some(Down::Dismissed);
            }
            Up::Standing { pe, standing } => self.judge.note_standing(pe, standing),
            Up::Urgent(urgency) => self.judge.note_urgency(urgency),
            Up::Answer { pe, survey, state } => {
                let now = Instant::now();
                return self
                    .judge
                    .note_answer(pe, survey, *state, now)
                    .then(|| self.advance(now))?;
            }
            Up::Flushed => {}
        }
        None
    }

    /// Acts on whatever has come due.
    pub fn advance(&mut self, now: Instant) -> Option<Down> {
        if let Some((pe, status, _)) = self.failure.filter(|(.., deadline)| *deadline <= now) {
            let report =
                format!("symheap: PE {pe} exited with status {status} without shmem_finalize");
            return Some(end(status, Some(report)));
        }
        let mut decision = None;
        for ruling in self.judge.advance(now) {
            match ruling {
                Ruling::Ask(question) => decision = Some(Down::Ask(question)),
                Ruling::Warn(report) => say(format_args!("{report}")),
                Ruling::End { status, report } => decision = Some(end(status, Some(report))),
                Ruling::Dismiss => decision = Some(Down::Dismissed),
                Ruling::Tell(states) => self.survey = Some(states),
            }
        }
        decision
    }
}

fn end(status: i32, report: Option<String>) -> Down {
    report.inspect(|report| say(format_args!("{report}")));
    Down::End { status }
}
