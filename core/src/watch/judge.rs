//! PE 0's side of the watchdog: when to take a survey, and what it proves.
//!
//! A false alarm is worse than a hang, so a finding needs two surveys. The first shows that nobody
//! who could end a wait can act and that nothing of theirs is in flight. In the second, each waiter
//! has looked again since then, and nobody has moved.

use std::time::{Duration, Instant};

use super::report::{Finding, report};
use super::state::{Need, Question, Standing, State, Urgency, Waiting};

/// A survey ends when no answer has come for this long. Whoever has not answered is *silent*.
const PATIENCE: Duration = Duration::from_millis(1500);
/// Surveys that find nothing grow apart, between these bounds.
const SHORTEST_REST: Duration = Duration::from_millis(200);
const LONGEST_REST: Duration = Duration::from_secs(4);
/// How long a deadlock must hold, in case something outside the job is about to act.
pub const DEADLOCK_AFTER: Duration = Duration::from_millis(1500);
/// How long a kernel's wait may hold up every PE's finalize.
pub const CANCEL_AFTER: Duration = Duration::from_secs(5);
/// How long a transfer may stall toward a peer that answers.
pub const STUCK_AFTER: Duration = Duration::from_secs(120);

/// What the judge wants done.
#[derive(Debug)]
pub enum Ruling {
    Ask(Question),
    Warn(String),
    End {
        status: i32,
        report: String,
    },
    /// A detailed survey, for whoever has inquired.
    Tell(Vec<Option<State>>),
}

struct Survey {
    question: Question,
    urgency: Option<Urgency>,
    has_inquirer: bool,
    states: Vec<Option<State>>,
    missing: usize,
    deadline: Instant,
}

/// A finding that one survey has shown, with the fingerprints that the next must match.
#[derive(PartialEq)]
struct Suspicion(Finding, Vec<u64>);

pub struct Judge {
    standings: Vec<Standing>,
    /// By PE: the latest moment at which it was silent.
    silences: Vec<Option<Instant>>,
    survey: Option<Survey>,
    surveys: u64,
    suspicion: Option<(Suspicion, Instant)>,
    /// What the next survey is wanted for, besides suspicion.
    urgency: Option<Urgency>,
    has_inquirer: bool,
    last_survey: Instant,
    rest: Duration,
}

impl Judge {
    pub fn new(npes: u32, now: Instant) -> Self {
        Self {
            standings: vec![Standing::default(); npes as usize],
            silences: vec![None; npes as usize],
            survey: None,
            surveys: 0,
            suspicion: None,
            urgency: None,
            has_inquirer: false,
            last_survey: now,
            rest: Duration::ZERO,
        }
    }

    pub fn note_standing(&mut self, pe: u32, standing: Standing) {
        self.standings[pe as usize] = standing;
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
    pub fn note_answer(&mut self, pe: u32, number: u64, state: State, now: Instant) -> bool {
        let Some(survey) = self.survey.as_mut().filter(|survey| survey.question.survey == number)
        else {
            return false;
        };
        survey.missing -= usize::from(survey.states[pe as usize].replace(state).is_none());
        survey.deadline = now + PATIENCE;
        survey.missing == 0
    }

    /// Ends the survey if it is due, and starts another if one is.
    pub fn advance(&mut self, now: Instant) -> Vec<Ruling> {
        let ended = self.survey.take_if(|survey| survey.missing == 0 || survey.deadline <= now);
        let mut rulings = ended.map_or(Vec::new(), |survey| self.conclude(survey, now));
        let is_over = rulings.iter().any(|ruling| matches!(ruling, Ruling::End { .. }));
        if !is_over && self.survey.is_none() {
            rulings.extend(self.begin(now).map(Ruling::Ask));
        }
        rulings
    }

    fn is_suspicious(&self) -> bool {
        let any = |test: fn(&Standing) -> bool| self.standings.iter().any(test);
        !any(|pe| !pe.is_blocked)
            || !any(|pe| !pe.is_finalizing) && any(|pe| pe.has_kernel_wait)
            || any(|pe| pe.has_left) && any(|pe| pe.in_collective || pe.in_finalize)
            || any(|pe| pe.has_finished) && any(|pe| pe.in_collective)
            || any(|pe| pe.has_stall)
    }

    fn begin(&mut self, now: Instant) -> Option<Question> {
        let is_confirming = self
            .suspicion
            .as_ref()
            .is_some_and(|(Suspicion(finding, _), since)| now >= *since + finding.notice());
        let is_detailed = is_confirming || self.urgency.is_some() || self.has_inquirer;
        let is_due =
            self.suspicion.is_none() && now >= self.last_survey + self.rest && self.is_suspicious();
        if !is_detailed && !is_due {
            return None;
        }
        self.surveys += 1;
        let question =
            Question { survey: self.surveys, is_detailed, is_warning: self.urgency.is_some() };
        self.survey = Some(Survey {
            question,
            urgency: self.urgency.take(),
            has_inquirer: std::mem::take(&mut self.has_inquirer),
            states: vec![None; self.standings.len()],
            missing: self.standings.len(),
            deadline: now + PATIENCE,
        });
        Some(question)
    }

    fn conclude(
        &mut self,
        Survey { question, urgency, has_inquirer, states, .. }: Survey,
        now: Instant,
    ) -> Vec<Ruling> {
        (self.last_survey, self.rest) = (now, (self.rest * 2).clamp(SHORTEST_REST, LONGEST_REST));
        for (silence, _) in
            self.silences.iter_mut().zip(&states).filter(|(_, state)| state.is_none())
        {
            *silence = Some(now);
        }
        let found =
            self.stuck(&states, now).or_else(|| doomed(&states)).or_else(|| all_waiting(&states));
        let since = self
            .suspicion
            .take()
            .filter(|(before, _)| Some(before) == found.as_ref())
            .map(|(_, since)| since);
        let proven = found.as_ref().map(|Suspicion(finding, _)| *finding).filter(|finding| {
            question.is_detailed && since.is_some_and(|since| now >= since + finding.notice())
        });
        self.suspicion = found.map(|found| (found, since.unwrap_or(now)));

        let is_overdue = states.iter().flatten().any(|state| state.is_overdue);
        let ruling = match (proven, urgency) {
            (Some(finding), _) => {
                Some(Ruling::End { status: finding.status(), report: report(finding, &states) })
            }
            (None, Some(Urgency::Timeout(limit))) => {
                Some(Ruling::End { status: 1, report: report(Finding::Timeout(limit), &states) })
            }
            (None, Some(Urgency::Warning)) => {
                is_overdue.then(|| Ruling::Warn(report(Finding::Slow, &states)))
            }
            (None, None) => None,
        };
        has_inquirer.then_some(Ruling::Tell(states)).into_iter().chain(ruling).collect()
    }

    /// A transfer that has not moved, in all the time that its peer has been answering.
    fn stuck(&self, states: &[Option<State>], now: Instant) -> Option<Suspicion> {
        answers(states).find_map(|(pe, state)| {
            let mut peers = state
                .stalls
                .iter()
                .filter(|stall| stall.age >= STUCK_AFTER)
                .filter_map(|stall| stall.peer);
            let peer = peers.find(|peer| {
                self.silences[*peer as usize].is_none_or(|silence| now >= silence + STUCK_AFTER)
            })?;
            Some(Suspicion(Finding::Stuck { pe, peer }, Vec::new()))
        })
    }
}

pub fn answers(states: &[Option<State>]) -> impl Iterator<Item = (u32, &State)> + Clone {
    (0..).zip(states).filter_map(|(pe, state)| Some((pe, state.as_ref()?)))
}

/// The finding that a PE's exit without finalize leads to, if it has made one.
fn departure((pe, state): (u32, &State)) -> Option<Finding> {
    state.waits.iter().find_map(|wait| match wait.need {
        Need::Dismissal { status } if state.standing.has_left => Some(Finding::Left { pe, status }),
        _ => None,
    })
}

/// A collective that needs a PE which will never make another, whatever the rest may do.
fn doomed(states: &[Option<State>]) -> Option<Suspicion> {
    let first_gone = answers(states)
        .filter(|(_, state)| state.standing.has_left)
        .min_by_key(|(_, state)| state.world_step);
    let finding = |pe, wait: &Waiting| {
        let Need::Meeting(meeting) = &wait.need else { return None };
        let absent =
            first_gone.filter(|(_, gone)| meeting.is_world && gone.world_step < meeting.step);
        let awaited = Some(meeting.awaited).zip(states.get(meeting.awaited as usize)?.as_ref());
        absent.and_then(departure).or_else(|| awaited.and_then(departure)).or_else(|| {
            let (other, _) =
                awaited.filter(|(_, other)| other.standing.has_finished && !meeting.is_finalize)?;
            Some(Finding::Mismatch { pe, other })
        })
    };
    answers(states).find_map(|(pe, state)| {
        let mut confirmed = state.waits.iter().filter(|wait| wait.is_confirmed);
        confirmed.find_map(|wait| Some(Suspicion(finding(pe, wait)?, vec![wait.id])))
    })
}

/// A job in which no PE can do anything more.
fn all_waiting(states: &[Option<State>]) -> Option<Suspicion> {
    let all = |test: fn(&Standing) -> bool| {
        states.iter().all(|state| state.as_ref().is_some_and(|state| test(&state.standing)))
    };
    let finding = if all(|pe| pe.is_finalizing) && !all(|pe| !pe.has_kernel_wait) {
        Finding::Cancelled
    } else if all(|pe| pe.is_blocked) && !all(|pe| pe.has_left) {
        answers(states).find_map(departure).unwrap_or(Finding::Deadlock)
    } else {
        return None;
    };
    Some(Suspicion(finding, answers(states).map(|(_, state)| state.fingerprint).collect()))
}
