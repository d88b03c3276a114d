//! The hang monitor as the control thread drives it. It has the `Observer` take snapshots at each
//! tick, for PE 0's questions and for clients of the status socket. On PE 0 it feeds the watchdog's
//! `Judge`, and carries out what that decides.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use symheap_base::{Level, Limits, TICK, Waits, log};
use symheap_job::status::{self, Running};
use symheap_job::{Connection, Membership, Monitor, Verdict};
use symheap_runtime::Pe;
use symheap_runtime::collective::check_earlier_calls;
use symheap_watchdog::{Action, Finding, Judge, Question, Snapshot, State, Urgency, report};

use super::observer::Observer;
use super::status::{Request, ask_missing};

/// How long PE 0 gets to take up a wait that is past a limit, before a PE reports it instead.
const ROOT_TIMEOUT: Duration = Duration::from_secs(3);

/// The PE to observe. The control thread starts before there is one.
static OBSERVED: Mutex<Weak<Pe>> = Mutex::new(Weak::new());

/// Gives the monitor the PE that init has made.
pub fn observe(pe: &Arc<Pe>) {
    *OBSERVED.lock() = Arc::downgrade(pe);
}

fn observed() -> Option<Arc<Pe>> {
    OBSERVED.lock().upgrade()
}

/// What any PE's monitor sends to PE 0's.
#[derive(Serialize, Deserialize)]
enum Message {
    State {
        pe: u32,
        state: State,
    },
    Urgent(Urgency),
    /// The report of an error, which ends the job.
    Failure(String),
    Answer {
        pe: u32,
        question: u64,
        snapshot: Box<Snapshot>,
    },
}

fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(message).expect("plain data can be serialized")
}

pub struct HangMonitor {
    membership: &'static Membership,
    observer: Observer,
    next_tick: Instant,
    /// The state that PE 0 was last told.
    state: State,
    /// The passed limit that PE 0 has been told of and has not acted on, and since when.
    raised: Option<(Urgency, Instant)>,
    /// Whether a timeout has been reported without PE 0, so that this PE must end the job.
    has_timed_out: bool,
    /// Only PE 0 has a judge.
    judge: Option<Judge>,
    /// Whether a tick or a client has come since the judge last ran.
    is_judge_due: bool,
    /// The clients that wait for PE 0's next job snapshot.
    clients: Vec<Connection>,
}

impl HangMonitor {
    pub fn new(membership: &'static Membership, waits: Arc<Waits>, limits: Limits) -> Self {
        // The program may still hold the PE of an earlier init.
        *OBSERVED.lock() = Weak::new();
        let now = Instant::now();
        Self {
            membership,
            observer: Observer::new(waits, limits),
            next_tick: now + TICK,
            state: State::default(),
            raised: None,
            has_timed_out: false,
            judge: (membership.me == 0).then(|| Judge::new(membership.layout.npes(), limits, now)),
            is_judge_due: false,
            clients: Vec::new(),
        }
    }

    fn snapshot(&mut self, question: Question) -> Snapshot {
        self.observer.answer(observed().as_deref(), question)
    }

    /// Returns what to tell PE 0.
    fn tick(&mut self, now: Instant) -> Vec<Message> {
        self.next_tick = now + TICK;
        let (state, urgency) = self.observer.tick(observed().as_deref());
        let mismatch = observed().and_then(|pe| check_earlier_calls(&pe.transport, false).err());
        let describe = |error| symheap_base::report(self.membership.me, "a broadcast", error);
        let mut messages = Vec::from_iter(mismatch.map(describe).map(Message::Failure));
        if std::mem::replace(&mut self.state, state) != state {
            messages.push(Message::State { pe: self.membership.me, state });
        }
        match (urgency, self.raised) {
            (None, _) => self.raised = None,
            (Some(urgency), Some((raised, since))) if raised == urgency => {
                if now >= since + ROOT_TIMEOUT {
                    self.report_without_root(urgency, now >= since + 2 * ROOT_TIMEOUT);
                }
            }
            (Some(urgency), _) => {
                self.raised = Some((urgency, now));
                messages.push(Message::Urgent(urgency));
            }
        }
        messages
    }

    /// PE 0 has not answered, so one PE of each machine reports for all that it can reach there.
    /// The others leave it to that PE, unless they have waited in vain for it too and so `insist`.
    fn report_without_root(&mut self, urgency: Urgency, insist: bool) {
        let Membership { me, layout, token, .. } = self.membership;
        let claim = status::claim_reporter(*token);
        if claim.is_none() && !insist {
            return;
        }
        let mut snapshots = vec![None; layout.npes() as usize];
        snapshots[*me as usize] = Some(self.snapshot_to_report(urgency));
        // The PEs that have answered stay alive for as long as these are open.
        let _connections = ask_missing(
            &Running::around(self.membership),
            &mut snapshots,
            Request::Report(urgency),
        );
        match urgency {
            Urgency::Warning => log(Level::Warn, report(Finding::Slow, &snapshots)),
            Urgency::Timeout(limit) => {
                log(Level::Error, report(Finding::Timeout(limit), &snapshots))
            }
        }
    }

    fn snapshot_to_report(&mut self, urgency: Urgency) -> Snapshot {
        self.has_timed_out |= urgency != Urgency::Warning;
        self.snapshot(Question { is_detailed: true, is_warning: true, ..Question::default() })
    }

    /// Accepts one connection to the status socket.
    fn serve_client(&mut self) {
        match status::accept(self.membership) {
            Some((client, Request::Own)) => {
                let _ = client
                    .send(&self.snapshot(Question { is_detailed: true, ..Question::default() }));
            }
            Some((client, Request::Report(urgency))) => {
                let _ = client.send(&self.snapshot_to_report(urgency));
                if self.has_timed_out {
                    // The client hangs up once it has printed, and a launcher may kill it as soon
                    // as this PE exits.
                    client.set_receive_timeout(ROOT_TIMEOUT);
                    let _ = client.receive::<()>();
                }
            }
            Some((client, Request::All)) => {
                if let Some(judge) = &mut self.judge {
                    judge.note_status_request();
                    self.clients.push(client);
                    self.is_judge_due = true;
                }
            }
            None => {}
        }
    }

    fn run_judge(&mut self) -> Option<Verdict> {
        let mut verdict = None;
        for action in self.judge.as_mut()?.advance(Instant::now()) {
            match action {
                Action::Ask(question) => verdict = Some(Verdict::Ask(encode(&question))),
                Action::Warn(report) => log(Level::Warn, report),
                Action::End { status, report } => verdict = Some(Verdict::End { status, report }),
                Action::Dismiss => verdict = Some(Verdict::Dismiss),
                Action::SendStatus(snapshots) => {
                    self.clients.drain(..).for_each(|client| _ = client.send(&snapshots));
                }
            }
        }
        verdict
    }
}

impl Monitor for HangMonitor {
    fn next_tick(&self) -> Instant {
        self.next_tick
    }

    fn observe(&mut self, has_client: bool) -> Vec<Vec<u8>> {
        let now = Instant::now();
        if has_client {
            self.serve_client();
        }
        if now < self.next_tick || self.has_timed_out {
            return Vec::new();
        }
        self.is_judge_due = true;
        self.tick(now).iter().map(encode).collect()
    }

    fn answer(&mut self, question: &[u8]) -> Vec<u8> {
        let question: Question = postcard::from_bytes(question).unwrap_or_default();
        let snapshot = self.snapshot(question).into();
        // PE 0 is alive, so its time to act on a passed limit starts again.
        let raised = self.raised.filter(|_| !question.is_warning);
        self.raised = raised.map(|(urgency, _)| (urgency, Instant::now()));
        encode(&Message::Answer { pe: self.membership.me, question: question.number, snapshot })
    }

    fn has_timed_out(&self) -> bool {
        self.has_timed_out
    }

    fn receive(&mut self, message: &[u8]) -> Option<Verdict> {
        let judge = self.judge.as_mut()?;
        match postcard::from_bytes(message).ok()? {
            Message::State { pe, state } => judge.note_state(pe, state),
            Message::Failure(report) => return Some(Verdict::End { status: 1, report }),
            Message::Urgent(urgency) => judge.note_urgency(urgency),
            Message::Answer { pe, question, snapshot } => {
                let is_last = judge.note_answer(pe, question, *snapshot, Instant::now());
                return is_last.then(|| self.run_judge())?;
            }
        }
        None
    }

    fn decide(&mut self) -> Option<Verdict> {
        std::mem::take(&mut self.is_judge_due).then(|| self.run_judge())?
    }
}
