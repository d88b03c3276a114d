//! The watchdog's work on one PE's control thread: ticks, answers, and callers for its status.

use std::time::{Duration, Instant};

use super::control::Control;
use super::peer::{Peer, Up};
use super::say;
use super::status::{self, Inquiry, Running};
use crate::watch::{Finding, Observer, Question, State, Snapshot, TICK, Urgency, report};

/// How long PE 0 gets to take up an urgent matter, before a PE reports in its stead.
const ROOT_PATIENCE: Duration = Duration::from_secs(3);

pub struct Vigil<'a> {
    control: &'a Control,
    observer: Observer,
    pub next_tick: Instant,
    /// What PE 0 was last told.
    state: State,
    /// The limit that PE 0 has been told of and has not asked about, and since when.
    raised: Option<(Urgency, Instant)>,
    /// Callers that wait for PE 0's survey.
    inquirers: Vec<Peer>,
    /// Whether a timeout has been reported in PE 0's stead, so that this PE must end the job.
    pub has_timed_out: bool,
}

impl<'a> Vigil<'a> {
    pub fn new(control: &'a Control) -> Self {
        Self {
            control,
            observer: Observer::new(control.waits.clone(), control.limits),
            next_tick: Instant::now() + TICK,
            state: State::default(),
            raised: None,
            inquirers: Vec::new(),
            has_timed_out: false,
        }
    }

    fn snapshot(&mut self, question: Question) -> Snapshot {
        self.observer.answer(self.control.pe().as_deref(), question)
    }

    /// What to tell PE 0.
    pub fn tick(&mut self, now: Instant) -> Vec<Up> {
        self.next_tick = now + TICK;
        let (state, urgency) = self.observer.tick(self.control.pe().as_deref());
        let pe = self.control.membership.me;
        let mut news = Vec::new();
        if std::mem::replace(&mut self.state, state) != state {
            news.push(Up::State { pe, state });
        }
        match (urgency, self.raised) {
            (None, _) => self.raised = None,
            (Some(urgency), Some((raised, since))) if raised == urgency => {
                if now >= since + ROOT_PATIENCE {
                    self.stand_in(urgency, now >= since + 2 * ROOT_PATIENCE);
                }
            }
            (Some(urgency), _) => {
                self.raised = Some((urgency, now));
                news.push(Up::Urgent(urgency));
            }
        }
        news
    }

    /// One PE of each machine reports for all that it can reach there. The others let it, unless
    /// they have waited in vain for that too.
    fn stand_in(&mut self, urgency: Urgency, insists: bool) {
        let membership = self.control.membership;
        let voice = status::claim_voice(membership.token);
        if voice.is_none() && !insists {
            return;
        }
        let mut snapshots = vec![None; membership.layout.npes() as usize];
        snapshots[membership.me as usize] = Some(self.state_to_report(urgency));
        let _waiting =
            Running::around(membership).ask_missing(&mut snapshots, Inquiry::Report(urgency));
        let finding = match urgency {
            Urgency::Warning => Finding::Slow,
            Urgency::Timeout(limit) => Finding::Timeout(limit),
        };
        say(format_args!("{}", report(finding, &snapshots)));
    }

    fn state_to_report(&mut self, urgency: Urgency) -> Snapshot {
        self.has_timed_out |= urgency != Urgency::Warning;
        self.snapshot(Question { is_detailed: true, is_warning: true, ..Question::default() })
    }

    pub fn answer(&mut self, question: Question) -> Up {
        let snapshot = self.snapshot(question).into();
        // PE 0 is there, so it gets its time again.
        self.raised = self
            .raised
            .filter(|_| !question.is_warning)
            .map(|(urgency, _)| (urgency, Instant::now()));
        Up::Answer { pe: self.control.membership.me, survey: question.survey, snapshot }
    }

    /// Takes a caller. Returns whether it needs a survey.
    pub fn take_call(&mut self) -> bool {
        match self.control.membership.status.as_ref().and_then(status::accept) {
            Some((caller, Inquiry::Own)) => {
                let _ =
                    caller.send(&self.snapshot(Question { is_detailed: true, ..Question::default() }));
            }
            Some((caller, Inquiry::Report(urgency))) => {
                let _ = caller.send(&self.state_to_report(urgency));
                if self.has_timed_out {
                    // The caller hangs up once it has printed, and a launcher may kill it as soon
                    // as this PE exits.
                    caller.set_patience(ROOT_PATIENCE);
                    let _ = caller.receive::<()>();
                }
            }
            Some((caller, Inquiry::All)) if self.control.membership.me == 0 => {
                self.inquirers.push(caller);
                return true;
            }
            _ => {}
        }
        false
    }

    pub fn tell(&mut self, snapshots: &[Option<Snapshot>]) {
        self.inquirers.drain(..).for_each(|caller| _ = caller.send(&snapshots));
    }
}
