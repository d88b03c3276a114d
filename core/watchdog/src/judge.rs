//! The judge, which runs on PE 0: it decides when to take a job snapshot, and what it proves.
//!
//! A false alarm is worse than a hang, so a finding needs two job snapshots. The first shows that
//! nobody who could end a wait can act, and that nothing of theirs is in flight. The second shows
//! that each waiter has checked its condition again since then, and that nobody has moved.

use std::time::{Duration, Instant};

use symheap_base::Limits;

use crate::findings::{self, Finding, STUCK_AFTER, Suspicion, answers};
use crate::report::report;
use crate::snapshot::{Question, Snapshot, State, Urgency};

/// A job snapshot is closed once no answer has come for this long. A PE that has not answered by
/// then is *silent*.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(1500);
/// The pause between job snapshots doubles while nothing changes, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// How long every PE must seem blocked before the GPUs are asked whether they are idle. Asking can
/// spoil a graph's capture, so a job that only pauses is spared.
const ASK_GPUS_AFTER: Duration = Duration::from_secs(1);

/// What the judge asks its caller to do.
#[derive(Debug)]
pub enum Action {
    /// Send this question to every PE.
    Ask(Question),
    /// Print this report, and let the job go on.
    Warn(String),
    /// Print the report, and end every PE with the status.
    End { status: i32, report: String },
    /// Let every PE exit now. All are exiting, so what a locked-up PE cannot deliver is of no use
    /// to anyone.
    Dismiss,
    /// Send this detailed job snapshot to the clients of `symheap status` that wait for one.
    SendStatus(Vec<Option<Snapshot>>),
}

/// A job snapshot whose answers are still being collected.
struct PendingSnapshot {
    question: Question,
    urgency: Option<Urgency>,
    has_status_request: bool,
    snapshots: Vec<Option<Snapshot>>,
    missing: usize,
    deadline: Instant,
}

/// It is told what the PEs send through the `note_` methods, and acts in `advance`.
pub struct Judge {
    states: Vec<State>,
    /// By PE: the latest moment at which it was silent.
    silences: Vec<Option<Instant>>,
    pending: Option<PendingSnapshot>,
    questions: u64,
    /// What the latest job snapshots have shown, and since when.
    suspicion: Option<(Suspicion, Instant)>,
    /// The latest finding that was only a warning, so that it is not repeated.
    warned: Option<Finding>,
    /// Whether warnings are on, which `SYMHEAP_WARN_AFTER=never` turns off.
    gives_warnings: bool,
    stuck_after: Duration,
    /// The least `still_for` in the latest job snapshot.
    job_still_for: Duration,
    last_advance: Instant,
    /// Since when no PE has seemed able to act.
    waiting_since: Option<Instant>,
    /// The most urgent limit that a PE has reached since the latest question.
    urgency: Option<Urgency>,
    /// Whether `symheap status` has asked since the latest question.
    has_status_request: bool,
    last_snapshot: Instant,
    pause: Duration,
}

impl Judge {
    pub fn new(npes: u32, limits: Limits, now: Instant) -> Self {
        Self {
            states: vec![State::default(); npes as usize],
            silences: vec![None; npes as usize],
            pending: None,
            questions: 0,
            suspicion: None,
            warned: None,
            gives_warnings: limits.warn_after.is_some(),
            stuck_after: STUCK_AFTER.max(limits.outage.unwrap_or_default()),
            job_still_for: Duration::ZERO,
            last_advance: now,
            waiting_since: None,
            urgency: None,
            has_status_request: false,
            last_snapshot: now,
            pause: Duration::ZERO,
        }
    }

    pub fn note_state(&mut self, pe: u32, state: State) {
        self.states[pe as usize] = state;
        self.pause = self.pause.min(SHORTEST_PAUSE);
    }

    pub fn note_urgency(&mut self, urgency: Urgency) {
        // A question that is already out, and as urgent, covers that PE too.
        if self.pending.as_ref().is_none_or(|pending| pending.urgency < Some(urgency)) {
            self.urgency = self.urgency.max(Some(urgency));
        }
    }

    pub fn note_status_request(&mut self) {
        self.has_status_request = true;
    }

    /// Takes a PE's answer to the question with this number. Returns whether all PEs have now
    /// answered.
    pub fn note_answer(&mut self, pe: u32, number: u64, snapshot: Snapshot, now: Instant) -> bool {
        let Some(pending) =
            self.pending.as_mut().filter(|pending| pending.question.number == number)
        else {
            return false;
        };
        pending.missing -= usize::from(pending.snapshots[pe as usize].replace(snapshot).is_none());
        pending.deadline = now + ANSWER_TIMEOUT;
        pending.missing == 0
    }

    /// Judges the pending job snapshot if it is complete or overdue, and asks for another if one is
    /// due.
    pub fn advance(&mut self, now: Instant) -> Vec<Action> {
        // After a long gap PE 0 itself was stopped. It heard nobody meanwhile, so every PE counts
        // as silent, and a pending job snapshot gets its time again.
        if now - std::mem::replace(&mut self.last_advance, now) > ANSWER_TIMEOUT {
            self.silences.fill(Some(now));
            self.pending.iter_mut().for_each(|pending| pending.deadline = now + ANSWER_TIMEOUT);
        }
        let is_exiting = |pe: &State| pe.exit_status.is_some();
        let is_stuck = |pe: &State| pe.is_locked_up;
        if self.states.iter().all(is_exiting) && self.states.iter().any(is_stuck) {
            return vec![Action::Dismiss];
        }
        let has_left = self.states.iter().any(|pe| pe.has_left);
        let waits = |pe: &State| pe.is_blocked || has_left && pe.only_waits;
        let all_wait = self.states.iter().all(waits);
        self.waiting_since = all_wait.then(|| self.waiting_since.unwrap_or(now));
        let ended = self.pending.take_if(|pending| pending.missing == 0 || pending.deadline <= now);
        let mut actions = ended.map_or(Vec::new(), |pending| self.conclude(pending, now));
        let is_over = actions.iter().any(|action| matches!(action, Action::End { .. }));
        if !is_over && self.pending.is_none() {
            actions.extend(self.begin(now).map(Action::Ask));
        }
        actions
    }

    /// Whether the PEs' states could belong to a hang, so that a job snapshot is worth taking.
    fn is_suspicious(&self) -> bool {
        let any = |test: fn(&State) -> bool| self.states.iter().any(test);
        !any(|pe| !pe.is_blocked)
            || !any(|pe| !pe.is_finalizing && !pe.has_left) && any(|pe| pe.has_kernel_wait)
            || any(|pe| pe.has_left) && !any(|pe| !pe.is_waiting)
            || any(|pe| pe.has_left) && any(|pe| pe.in_collective || pe.in_finalize)
            || any(|pe| pe.has_finished) && any(|pe| pe.in_collective)
            || any(|pe| pe.has_stall || pe.has_doubtful_poll)
    }

    /// Starts a job snapshot, if one is due.
    fn begin(&mut self, now: Instant) -> Option<Question> {
        let is_confirming = self
            .suspicion
            .as_ref()
            .is_some_and(|(suspicion, since)| now >= *since + suspicion.finding.hold_time());
        let is_detailed = is_confirming || self.urgency.is_some() || self.has_status_request;
        let is_due = self.suspicion.is_none()
            && now >= self.last_snapshot + self.pause
            && self.is_suspicious();
        if !is_detailed && !is_due {
            return None;
        }
        self.questions += 1;
        // An old job snapshot says nothing of how long the job has been still.
        let is_recent = now < self.last_snapshot + 2 * LONGEST_PAUSE;
        let question = Question {
            number: self.questions,
            is_detailed,
            is_warning: self.urgency.is_some(),
            asks_gpus: self.waiting_since.is_some_and(|since| now >= since + ASK_GPUS_AFTER),
            job_still_for: Some(if is_recent { self.job_still_for } else { Duration::ZERO }),
        };
        self.pending = Some(PendingSnapshot {
            question,
            urgency: self.urgency.take(),
            has_status_request: std::mem::take(&mut self.has_status_request),
            snapshots: vec![None; self.states.len()],
            missing: self.states.len(),
            deadline: now + ANSWER_TIMEOUT,
        });
        Some(question)
    }

    /// Compares a closed job snapshot with the earlier suspicion, and decides what to report.
    fn conclude(
        &mut self,
        PendingSnapshot { question, urgency, has_status_request, mut snapshots, .. }: PendingSnapshot,
        now: Instant,
    ) -> Vec<Action> {
        (self.last_snapshot, self.pause) =
            (now, (self.pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        // A PE whose engine or GPU is held up cannot serve, which is no fault of the network's.
        let serves = |snapshot: &Snapshot| snapshot.stalls.iter().all(|stall| !stall.is_local);
        for (silence, snapshot) in self.silences.iter_mut().zip(&snapshots) {
            if !snapshot.as_ref().is_some_and(serves) {
                *silence = Some(now);
            }
        }
        self.job_still_for =
            answers(&snapshots).map(|(_, pe)| pe.still_for).min().unwrap_or_default();
        findings::discount_lost_transfers(&mut snapshots);
        let found = self.stuck(&snapshots, now).or_else(|| findings::find(&snapshots));
        let held = self
            .suspicion
            .take()
            .and_then(|(before, since)| Some((found.as_ref()?.shared_with(before)?, since)));
        let is_confirmed = question.is_detailed && held.is_some();
        let is_new = |finding: Finding| {
            !finding.is_warning() || self.gives_warnings && self.warned != Some(finding)
        };
        self.suspicion =
            held.or(found.map(|found| (found, now))).filter(|(found, _)| is_new(found.finding));
        let proven = self.suspicion.as_ref().and_then(|(Suspicion { finding, .. }, since)| {
            (is_confirmed && now >= *since + finding.hold_time()).then_some(*finding)
        });

        let is_overdue = snapshots.iter().flatten().any(|snapshot| snapshot.is_overdue);
        let action = match (proven, urgency) {
            (Some(finding), None | Some(Urgency::Warning)) if finding.is_warning() => {
                (self.warned, self.suspicion) = (Some(finding), None);
                Some(Action::Warn(report(finding, &snapshots)))
            }
            (Some(finding), _) if !finding.is_warning() => {
                Some(Action::End { status: finding.status(), report: report(finding, &snapshots) })
            }
            (_, Some(Urgency::Timeout(limit))) => {
                Some(Action::End { status: 1, report: report(Finding::Timeout(limit), &snapshots) })
            }
            (_, Some(Urgency::Warning)) => {
                is_overdue.then(|| Action::Warn(report(Finding::Slow, &snapshots)))
            }
            (_, None) => None,
        };
        has_status_request
            .then_some(Action::SendStatus(snapshots))
            .into_iter()
            .chain(action)
            .collect()
    }

    /// Finds a transfer that has not moved for `stuck_after`, although both its ends have been
    /// answering all that time.
    fn stuck(&self, snapshots: &[Option<Snapshot>], now: Instant) -> Option<Suspicion> {
        let after = self.stuck_after;
        answers(snapshots).find_map(|(pe, snapshot)| {
            let mut peers = snapshot
                .stalls
                .iter()
                .filter(|stall| stall.age >= after)
                .filter_map(|stall| stall.peer);
            let has_answered =
                |pe: u32| self.silences[pe as usize].is_none_or(|silence| now - silence >= after);
            let peer = peers.find(|peer| has_answered(*peer) && has_answered(pe))?;
            Some(Suspicion::new(Finding::Stuck { pe, peer, after }, Vec::new()))
        })
    }
}
