//! PE 0's side of the watchdog: when to take a survey, and what it proves.
//!
//! A false alarm is worse than a hang, so a finding needs two surveys. The first shows that nobody
//! who could end a wait can act and that nothing of theirs is in flight. In the second, each waiter
//! has looked again since then, and nobody has moved.

use std::time::{Duration, Instant};

use symheap_base::{Limits};

use crate::findings::{self, Finding, STUCK_AFTER, Suspicion, answers};
use crate::report::report;
use crate::snapshot::{Question, State, Snapshot, Urgency};

/// A survey ends when no answer has come for this long. Whoever has not answered is *silent*.
const PATIENCE: Duration = Duration::from_millis(1500);
/// Surveys that find nothing grow apart, between these bounds.
const SHORTEST_REST: Duration = Duration::from_millis(200);
const LONGEST_REST: Duration = Duration::from_secs(4);
/// Asking a GPU whether it is idle can spoil a graph's capture, so a job that pauses is not asked.
const ASK_GPUS_AFTER: Duration = Duration::from_secs(1);

/// What the judge wants done.
#[derive(Debug)]
pub enum Ruling {
    Ask(Question),
    Warn(String),
    End {
        status: i32,
        report: String,
    },
    /// Every PE is exiting, and what cannot be delivered is of no use to anyone.
    Dismiss,
    /// A detailed survey, for whoever has inquired.
    Tell(Vec<Option<Snapshot>>),
}

struct Survey {
    question: Question,
    urgency: Option<Urgency>,
    has_inquirer: bool,
    snapshots: Vec<Option<Snapshot>>,
    missing: usize,
    deadline: Instant,
}

pub struct Judge {
    states: Vec<State>,
    /// By PE: the latest moment at which it was silent.
    silences: Vec<Option<Instant>>,
    survey: Option<Survey>,
    surveys: u64,
    suspicion: Option<(Suspicion, Instant)>,
    /// The latest finding that was only a warning, so that it is not repeated.
    warned: Option<Finding>,
    /// Whether `SYMHEAP_WARN_AFTER` allows any.
    gives_warnings: bool,
    stuck_after: Duration,
    /// As of the last survey.
    job_still_for: Duration,
    last_advance: Instant,
    /// Since when no PE has seemed able to act.
    waiting_since: Option<Instant>,
    /// What the next survey is wanted for, besides suspicion.
    urgency: Option<Urgency>,
    has_inquirer: bool,
    last_survey: Instant,
    rest: Duration,
}

impl Judge {
    pub fn new(npes: u32, limits: Limits, now: Instant) -> Self {
        Self {
            states: vec![State::default(); npes as usize],
            silences: vec![None; npes as usize],
            survey: None,
            surveys: 0,
            suspicion: None,
            warned: None,
            gives_warnings: limits.warn_after.is_some(),
            stuck_after: STUCK_AFTER.max(limits.outage.unwrap_or_default()),
            job_still_for: Duration::ZERO,
            last_advance: now,
            waiting_since: None,
            urgency: None,
            has_inquirer: false,
            last_survey: now,
            rest: Duration::ZERO,
        }
    }

    pub fn note_state(&mut self, pe: u32, state: State) {
        self.states[pe as usize] = state;
        self.rest = self.rest.min(SHORTEST_REST);
    }

    pub fn note_urgency(&mut self, urgency: Urgency) {
        // A survey that is under way will cover that PE too.
        if self.survey.as_ref().is_none_or(|survey| survey.urgency < Some(urgency)) {
            self.urgency = self.urgency.max(Some(urgency));
        }
    }

    pub fn note_inquirer(&mut self) {
        self.has_inquirer = true;
    }

    /// Returns whether that was the survey's last answer.
    pub fn note_answer(&mut self, pe: u32, number: u64, snapshot: Snapshot, now: Instant) -> bool {
        let Some(survey) = self.survey.as_mut().filter(|survey| survey.question.survey == number)
        else {
            return false;
        };
        survey.missing -= usize::from(survey.snapshots[pe as usize].replace(snapshot).is_none());
        survey.deadline = now + PATIENCE;
        survey.missing == 0
    }

    /// Ends the survey if it is due, and starts another if one is.
    pub fn advance(&mut self, now: Instant) -> Vec<Ruling> {
        // PE 0 was stopped, so nobody was heard meanwhile, and an open survey has had no time.
        if now - std::mem::replace(&mut self.last_advance, now) > PATIENCE {
            self.silences.fill(Some(now));
            self.survey.iter_mut().for_each(|survey| survey.deadline = now + PATIENCE);
        }
        let is_exiting = |pe: &State| pe.exit_status.is_some();
        let is_stuck = |pe: &State| pe.is_locked_up;
        if self.states.iter().all(is_exiting) && self.states.iter().any(is_stuck) {
            return vec![Ruling::Dismiss];
        }
        let has_left = self.states.iter().any(|pe| pe.has_left);
        let waits = |pe: &State| pe.is_blocked || has_left && pe.only_waits;
        let all_wait = self.states.iter().all(waits);
        self.waiting_since = all_wait.then(|| self.waiting_since.unwrap_or(now));
        let ended = self.survey.take_if(|survey| survey.missing == 0 || survey.deadline <= now);
        let mut rulings = ended.map_or(Vec::new(), |survey| self.conclude(survey, now));
        let is_over = rulings.iter().any(|ruling| matches!(ruling, Ruling::End { .. }));
        if !is_over && self.survey.is_none() {
            rulings.extend(self.begin(now).map(Ruling::Ask));
        }
        rulings
    }

    fn is_suspicious(&self) -> bool {
        let any = |test: fn(&State) -> bool| self.states.iter().any(test);
        !any(|pe| !pe.is_blocked)
            || !any(|pe| !pe.is_finalizing && !pe.has_left) && any(|pe| pe.has_kernel_wait)
            || any(|pe| pe.has_left) && !any(|pe| !pe.is_waiting)
            || any(|pe| pe.has_left) && any(|pe| pe.in_collective || pe.in_finalize)
            || any(|pe| pe.has_finished) && any(|pe| pe.in_collective)
            || any(|pe| pe.has_stall || pe.has_doubtful_poll)
    }

    fn begin(&mut self, now: Instant) -> Option<Question> {
        let is_confirming = self
            .suspicion
            .as_ref()
            .is_some_and(|(suspicion, since)| now >= *since + suspicion.finding.notice());
        let is_detailed = is_confirming || self.urgency.is_some() || self.has_inquirer;
        let is_due =
            self.suspicion.is_none() && now >= self.last_survey + self.rest && self.is_suspicious();
        if !is_detailed && !is_due {
            return None;
        }
        self.surveys += 1;
        // An old survey says nothing of the job now.
        let is_recent = now < self.last_survey + 2 * LONGEST_REST;
        let question = Question {
            survey: self.surveys,
            is_detailed,
            is_warning: self.urgency.is_some(),
            asks_gpus: self.waiting_since.is_some_and(|since| now >= since + ASK_GPUS_AFTER),
            job_still_for: Some(if is_recent { self.job_still_for } else { Duration::ZERO }),
        };
        self.survey = Some(Survey {
            question,
            urgency: self.urgency.take(),
            has_inquirer: std::mem::take(&mut self.has_inquirer),
            snapshots: vec![None; self.states.len()],
            missing: self.states.len(),
            deadline: now + PATIENCE,
        });
        Some(question)
    }

    fn conclude(
        &mut self,
        Survey { question, urgency, has_inquirer, snapshots, .. }: Survey,
        now: Instant,
    ) -> Vec<Ruling> {
        (self.last_survey, self.rest) = (now, (self.rest * 2).clamp(SHORTEST_REST, LONGEST_REST));
        // A PE whose engine or GPU is held up cannot serve, which is no fault of the network's.
        let serves = |snapshot: &Snapshot| snapshot.stalls.iter().all(|stall| !stall.is_local);
        for (silence, snapshot) in self.silences.iter_mut().zip(&snapshots) {
            if !snapshot.as_ref().is_some_and(serves) {
                *silence = Some(now);
            }
        }
        self.job_still_for = answers(&snapshots).map(|(_, pe)| pe.still_for).min().unwrap_or_default();
        let found = self.stuck(&snapshots, now).or_else(|| findings::find(&snapshots));
        let held = self
            .suspicion
            .take()
            .and_then(|(before, since)| Some((found.as_ref()?.shared_with(before)?, since)));
        let is_confirmed = question.is_detailed && held.is_some();
        let is_news = |finding: Finding| {
            !finding.is_warning() || self.gives_warnings && self.warned != Some(finding)
        };
        self.suspicion =
            held.or(found.map(|found| (found, now))).filter(|(found, _)| is_news(found.finding));
        let proven = self.suspicion.as_ref().and_then(|(Suspicion { finding, .. }, since)| {
            (is_confirmed && now >= *since + finding.notice()).then_some(*finding)
        });

        let is_overdue = snapshots.iter().flatten().any(|snapshot| snapshot.is_overdue);
        let ruling = match (proven, urgency) {
            (Some(finding), None | Some(Urgency::Warning)) if finding.is_warning() => {
                (self.warned, self.suspicion) = (Some(finding), None);
                Some(Ruling::Warn(report(finding, &snapshots)))
            }
            (Some(finding), _) if !finding.is_warning() => {
                Some(Ruling::End { status: finding.status(), report: report(finding, &snapshots) })
            }
            (_, Some(Urgency::Timeout(limit))) => {
                Some(Ruling::End { status: 1, report: report(Finding::Timeout(limit), &snapshots) })
            }
            (_, Some(Urgency::Warning)) => {
                is_overdue.then(|| Ruling::Warn(report(Finding::Slow, &snapshots)))
            }
            (_, None) => None,
        };
        has_inquirer.then_some(Ruling::Tell(snapshots)).into_iter().chain(ruling).collect()
    }

    /// A transfer that has not moved, in all the time that both its ends have been answering.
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
