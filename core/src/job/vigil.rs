//! The watchdog's work on one PE's control thread: ticks, answers, and callers for its status.

use std::time::{Duration, Instant};

use super::control::Control;
use super::peer::{Peer, Up};
use super::say;
use super::status::{self, Inquiry};
use crate::watch::{Finding, Observer, Question, Standing, State, TICK, Urgency, report_alone};

/// How long PE 0 gets to take up an urgent matter, before this PE speaks for itself.
const ROOT_PATIENCE: Duration = Duration::from_secs(3);

pub struct Vigil<'a> {
    control: &'a Control,
    observer: Observer,
    pub next_tick: Instant,
    /// What PE 0 was last told.
    standing: Standing,
    /// The limit that PE 0 has been told of and has not asked about, and since when.
    raised: Option<(Urgency, Instant)>,
    /// Callers that wait for PE 0's survey.
    inquirers: Vec<Peer>,
}

impl<'a> Vigil<'a> {
    pub fn new(control: &'a Control) -> Self {
        Self {
            control,
            observer: Observer::new(control.waits.clone(), control.limits),
            next_tick: Instant::now() + TICK,
            standing: Standing::default(),
            raised: None,
            inquirers: Vec::new(),
        }
    }

    fn state(&mut self, question: Question) -> State {
        self.observer.answer(self.control.pe().as_deref(), question)
    }

    /// What to tell PE 0, or the report with which this PE must end the job by itself.
    pub fn tick(&mut self, now: Instant) -> Result<Vec<Up>, String> {
        self.next_tick = now + TICK;
        let (standing, urgency) = self.observer.tick(self.control.pe().as_deref());
        let pe = self.control.membership.me;
        let mut news = Vec::new();
        if std::mem::replace(&mut self.standing, standing) != standing {
            news.push(Up::Standing { pe, standing });
        }
        match (urgency, self.raised) {
            (None, _) => self.raised = None,
            (Some(urgency), Some((raised, since))) if raised == urgency => {
                if now >= since + ROOT_PATIENCE {
                    self.speak_alone(urgency)?;
                }
            }
            (Some(urgency), _) => {
                self.raised = Some((urgency, now));
                news.push(Up::Urgent(urgency));
            }
        }
        Ok(news)
    }

    fn speak_alone(&mut self, urgency: Urgency) -> Result<(), String> {
        let state = self.state(Question { survey: 0, is_detailed: true, is_warning: true });
        let report = |finding| report_alone(finding, self.control.membership.me, state);
        match urgency {
            Urgency::Warning => say(format_args!("{}", report(Finding::Slow))),
            Urgency::Timeout(limit) => return Err(report(Finding::Timeout(limit))),
        }
        Ok(())
    }

    pub fn answer(&mut self, question: Question) -> Up {
        let state = self.state(question).into();
        // PE 0 is there, so it gets its time again.
        self.raised = self
            .raised
            .filter(|_| !question.is_warning)
            .map(|(urgency, _)| (urgency, Instant::now()));
        Up::Answer { pe: self.control.membership.me, survey: question.survey, state }
    }

    /// Takes a caller. Returns whether it needs a survey.
    pub fn take_call(&mut self) -> bool {
        match self.control.membership.status.as_ref().and_then(status::accept) {
            Some((caller, Inquiry::Own)) => {
                let _ =
                    caller.send(&self.state(Question { is_detailed: true, ..Question::default() }));
            }
            Some((caller, Inquiry::All)) if self.control.membership.me == 0 => {
                self.inquirers.push(caller);
                return true;
            }
            _ => {}
        }
        false
    }

    pub fn tell(&mut self, states: &[Option<State>]) {
        self.inquirers.drain(..).for_each(|caller| _ = caller.send(&states));
    }
}
