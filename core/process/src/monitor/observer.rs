//! Takes one PE's snapshots: its waits, its polling loops, its stalled work and its threads.
//!
//! It runs on the control thread, at each tick and for each question from PE 0. Only for a question
//! does it take the costly measures, such as having each wait confirm that it is still blocked. A
//! tick also does the PE's other periodic work: it releases idle memory, and renews the sampling of
//! polling loops.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use symheap_base::{LASTING, Limits, Need, Pace, Stack, Waits};
use symheap_proxy::{LinkState, Outstanding, RingState};
use symheap_runtime::collective::untaken_broadcast;
use symheap_runtime::{KernelWait, Pe, Poll};
use symheap_watchdog::{Facts, Question, Snapshot, Stall, State, Urgency, Waiting, state};

use super::ages::{Ages, Record, Subject};
use super::threads::{self, ThreadCounts};
use super::words::{add_details, armed_counters, issue_due_triggers, seen};
use super::{external, stalls};

/// A longer gap between snapshots means that the process was stopped, which must not age its waits.
const LONGEST_TICK: Duration = Duration::from_secs(1);
/// The age at which outstanding work counts as stalled.
const STALLED: Duration = Duration::from_secs(1);
/// If PE 0 does not say for this long whether the job makes progress, it is taken to make none.
const ROOT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Observer {
    waits: Arc<Waits>,
    limits: Limits,
    last_snapshot: Instant,
    last_tick: Instant,
    ages: Ages,
    /// A count that grows as this PE makes progress.
    moves: u64,
    /// How long that count has stayed the same.
    still_for: Duration,
    /// How long the job had made no progress, as PE 0 last said.
    job_still_for: Duration,
    /// How long a doubtful poll has gone on since PE 0 said that.
    unasked_for: Duration,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn time_since(last: &mut Instant) -> Duration {
    std::mem::replace(last, Instant::now()).elapsed().min(LONGEST_TICK)
}

impl Observer {
    pub fn new(waits: Arc<Waits>, limits: Limits) -> Self {
        let (moves, still_for, job_still_for, unasked_for) = Default::default();
        let (ages, now) = (Ages::new(waits.clone()), Instant::now());
        let (last_snapshot, last_tick) = (now, now);
        Self {
            waits,
            limits,
            last_snapshot,
            last_tick,
            ages,
            moves,
            still_for,
            job_still_for,
            unasked_for,
        }
    }

    /// Returns the PE's state, and the time limit that a wait or a stall has passed, if any.
    pub fn tick(&mut self, pe: Option<&Pe>) -> (State, Option<Urgency>) {
        pe.inspect(|pe| pe.transport.release_idle_memory());
        let elapsed = time_since(&mut self.last_tick);
        let snapshot = self.take_snapshot(pe, None, Question::default());
        pe.inspect(|pe| pe.transport.resample(elapsed));
        let records = self.ages.records.values().filter(|record| record.can_time_out);
        let oldest = records.map(|record| record.age).max();
        let timeout = self.limits.timeout.filter(|limit| oldest >= Some(*limit));
        (
            snapshot.state,
            timeout.map(Urgency::Timeout).or(snapshot.is_overdue.then_some(Urgency::Warning)),
        )
    }

    /// Takes a snapshot for PE 0, or for a client of the status socket.
    pub fn answer(&mut self, pe: Option<&Pe>, question: Question) -> Snapshot {
        if let Some(still_for) = question.job_still_for {
            (self.job_still_for, self.unasked_for) = (still_for, Duration::ZERO);
        }
        let query = self.waits.confirm();
        let snapshot = self.take_snapshot(pe, Some(query), question);
        if question.is_warning {
            self.ages.records.values_mut().for_each(|record| record.is_reported = true);
        }
        snapshot
    }

    /// The waits of host threads, and the ids of the threads that are blocked in them.
    fn host_waits(
        &mut self,
        query: Option<u64>,
        is_detailed: bool,
    ) -> (Vec<Waiting>, BTreeSet<i32>) {
        let (mut waits, mut blocked) = (Vec::new(), BTreeSet::new());
        for (id, entry) in self.waits.entries() {
            let Some(need) = entry.need else { continue };
            let is_confirmed = query.is_none_or(|query| entry.answered >= query);
            if is_confirmed && !need.is_external() {
                blocked.insert(entry.thread);
            }
            let age = self.ages.track(Subject::Wait(id), LASTING).age;
            let source = is_detailed.then(|| entry.stack.describe()).flatten();
            let wait = Waiting::new(id, entry.routine.to_string(), need, age);
            waits.push(Waiting { is_confirmed, source, ..wait });
        }
        (waits, blocked)
    }

    /// The kernels' waits, and their loops that poll.
    fn kernel_waits(&mut self, pe: &Pe) -> (Vec<Waiting>, Vec<Poll>) {
        let (mut waits, mut polls) = (Vec::new(), Vec::new());
        // Only on a host thread can a kernel be seen to do no work between its polls.
        let pace =
            if pe.transport.engine().has_host_kernels() { Pace::Sleeping } else { Pace::Busy };
        for wait in pe.platforms.waits(&pe.transport) {
            let KernelWait { key, routine, need, is_poll } = wait;
            let record = self.ages.track(Subject::KernelWait(key), LASTING);
            let Record { id, age, .. } = *record;
            if is_poll {
                // The limits apply to the record that `polls` keeps for the loop, and not to this
                // one.
                (record.is_reported, record.can_time_out) = (true, false);
                polls.push(Poll { id, age, pace, is_current: true, routine, need, stack: None });
            } else {
                waits.push(Waiting { in_kernel: true, ..Waiting::new(id, routine, need, age) });
            }
        }
        (waits, polls)
    }

    /// The loops that poll now, and whether one is *doubtful*: it is overdue if the whole job has
    /// made no progress, which only PE 0 can tell.
    fn polls(&mut self, polls: Vec<Poll>, is_detailed: bool) -> (Vec<Waiting>, bool) {
        let job_still_for = self.job_still_for + self.unasked_for.saturating_sub(ROOT_TIMEOUT);
        let (mut waits, mut is_doubtful) = (Vec::new(), false);
        for Poll { id, age, pace, is_current, routine, need, stack } in polls {
            let record = self.ages.track(Subject::Poll(id, stack.is_none()), age);
            record.can_time_out = pace != Pace::Working;
            record.age = match pace {
                _ if !is_current => Duration::ZERO,
                Pace::Tight => age,
                _ => age.min(job_still_for).min(self.still_for),
            };
            if is_current {
                let warn_after = self.limits.warn_after.filter(|_| !record.is_reported);
                let timeout = self.limits.timeout.filter(|_| record.can_time_out);
                let mut limits = warn_after.into_iter().chain(timeout);
                is_doubtful |=
                    limits.any(|limit| record.age < limit && limit <= age.min(self.still_for));
                let source = stack.as_ref().filter(|_| is_detailed).and_then(Stack::describe);
                let wait = Waiting::new(record.id, routine, need, age);
                waits.push(Waiting {
                    in_kernel: stack.is_none(),
                    pace: Some(pace),
                    source,
                    ..wait
                });
            }
        }
        if is_doubtful {
            self.unasked_for += self.ages.elapsed;
        } else if waits.is_empty() {
            (self.job_still_for, self.unasked_for) = Default::default();
        }
        (waits, is_doubtful)
    }

    /// The engine's work that has stalled, and whether the engine itself is stuck.
    fn stalls(&mut self, outstanding: Outstanding) -> (Vec<Stall>, bool) {
        let Outstanding { links, rings, gpu, pass, has_held_lock, .. } = outstanding;
        let mut aged = |(subject, stall)| {
            let age = self.ages.track(subject, Duration::ZERO).age;
            (age >= STALLED).then_some(Stall { age, ..stall })
        };
        // A GPU's driver can hold up a pass too, and that has its own line.
        let locks = pass.map(Subject::Pass).filter(|_| gpu.is_none()).into_iter();
        let locks = locks.chain(has_held_lock.then_some(Subject::HeldLock));
        let lock = locks.filter_map(|subject| aged((subject, stalls::lock()))).last();
        let links = links.into_iter().map(|link @ LinkState { lane, pe, completed, .. }| {
            (Subject::Link { lane, pe, completed }, stalls::link(link))
        });
        let rings = rings.into_iter().map(|state @ RingState { ring, completed, .. }| {
            (Subject::Ring { ring, completed }, stalls::ring(state))
        });
        let gpu =
            gpu.map(|state| (Subject::Gpu { completed: state.completed }, stalls::gpu(state)));
        let is_locked_up = lock.is_some();
        (links.chain(rings).chain(gpu).filter_map(aged).chain(lock).collect(), is_locked_up)
    }

    /// The wait to report for an exit that is blocked. An exit from a signal handler may block on
    /// any lock that the interrupted call holds, and so never get as far as a wait of its own.
    fn blocked_exit(&mut self, blocked: &BTreeSet<i32>, is_locked_up: bool) -> Option<Waiting> {
        let (thread, status) = self.waits.exit()?;
        let is_parked = !blocked.contains(&thread) && threads::is_parked(thread);
        let record = (is_parked || is_locked_up).then(|| self.ages.track(Subject::Exit, LASTING));
        let Record { id, age, .. } =
            *record.filter(|record| is_locked_up || record.age >= STALLED)?;
        Some(Waiting::new(id, "exit".into(), Need::Dismissal { status }, age))
    }

    /// `query` is there for an answer to a question. Only the waits that have confirmed it then
    /// count as blocked.
    fn take_snapshot(
        &mut self,
        pe: Option<&Pe>,
        query: Option<u64>,
        question: Question,
    ) -> Snapshot {
        let Question { is_detailed, asks_gpus, .. } = question;
        let (elapsed, is_answer) = (time_since(&mut self.last_snapshot), query.is_some());
        self.ages.start_snapshot(elapsed);
        let (mut waits, blocked) = self.host_waits(query, is_detailed);
        let (kernel_waits, kernel_polls) = pe.map(|pe| self.kernel_waits(pe)).unwrap_or_default();
        // One thread may poll many words, so all the polls in kernels count as one thread.
        let in_kernels = kernel_waits.len() + kernel_polls.len().min(1);

        let (mut polls, moves) =
            pe.and_then(|pe| pe.transport.polling_threads()).unwrap_or_default();
        polls.extend(kernel_polls);
        // The rings' activity counts as progress, unless a kernel waits or polls, which uses them
        // too.
        let entries =
            pe.filter(|_| in_kernels == 0).map(|pe| pe.transport.engine().activity_off_lanes());
        let moves = moves + entries.unwrap_or(0);
        let has_moved = std::mem::replace(&mut self.moves, moves) != moves;
        self.still_for = if has_moved { Duration::ZERO } else { self.still_for + elapsed };
        let (polls, has_doubtful_poll) = self.polls(polls, is_detailed);

        // A trigger that can fire does so now, and shows as activity.
        let is_settled =
            pe.filter(|_| is_answer).is_none_or(|pe| issue_due_triggers(pe.transport.engine()));
        pe.inspect(|pe| pe.transport.engine().ask_for_acknowledgements());
        let outstanding = pe.map(|pe| pe.transport.engine().outstanding()).unwrap_or_default();
        let Outstanding { links, rings, has_held_lock, activity, .. } = &outstanding;
        let (links, has_only_links) =
            (links.len(), is_settled && rings.is_empty() && !has_held_lock);
        let is_idle = has_only_links && links == 0;
        let activity = polls.is_empty().then_some(*activity);
        let (stalls, has_held_lock) = self.stalls(outstanding);

        let host_polls = polls.iter().filter(|wait| !wait.in_kernel);
        // A loop that does more than poll may be about to end by itself.
        let is_idling = |wait: &&Waiting| wait.pace == Some(Pace::Tight);
        let on_host = pe.is_some_and(|pe| pe.transport.engine().has_host_kernels());
        let in_host_kernels = if on_host { kernel_waits.len() } else { 0 };
        let waiting_threads = host_polls.clone().filter(is_idling).count() + in_host_kernels;
        let exit_status = self.waits.exit().map(|(_, status)| status);
        let counts_all = is_answer || has_held_lock || exit_status.is_some();
        let is_counted = counts_all || !blocked.is_empty() || waiting_threads > 0;
        let counts = if is_counted || threads::is_main_idle() {
            let enough = if counts_all { usize::MAX } else { waiting_threads + 1 };
            ThreadCounts::count(&blocked, pe.is_some_and(|pe| pe.platforms.knows_gpu()), enough)
        } else {
            ThreadCounts::assume_running()
        };
        // A proxy that is awake may only be slow, or starved.
        let exit = self.blocked_exit(&blocked, has_held_lock && !counts.is_proxy_awake);
        let is_locked_up = (has_held_lock || exit.is_some()) && !counts.is_proxy_awake;
        waits.extend(exit);

        let free_threads = counts.free.saturating_sub(host_polls.count());
        waits.extend(kernel_waits.into_iter().chain(polls));
        if let Some(pe) = pe.filter(|_| is_answer) {
            waits.iter_mut().for_each(|wait| {
                add_details(&pe.transport, &pe.blocks, &mut wait.need, is_detailed)
            });
        }
        let facts = Facts { is_idle, free_threads: counts.free, waiting_threads, is_locked_up };
        let is_gpu_idle = |pe: &Pe| match is_answer {
            true if asks_gpus => pe.platforms.are_gpus_idle(&pe.transport),
            true => pe.platforms.may_gpus_be_idle(&pe.transport) && !pe.platforms.knows_gpu(),
            false => pe.platforms.may_gpus_be_idle(&pe.transport),
        };
        let state_with = |stalls, facts| State {
            has_doubtful_poll,
            exit_status,
            ..state(&waits, stalls, facts, || pe.is_some_and(is_gpu_idle))
        };
        let stalled_links = stalls.iter().filter(|stall| stall.peer.is_some()).count();
        let state_without_stalls = (has_only_links && links != 0 && links == stalled_links)
            .then(|| state_with(&[], Facts { is_idle: true, ..facts }));
        let seen = Vec::from_iter(waits.iter().map(|wait| (wait.id, seen(&wait.need))));
        let is_overdue = |record: &Record| {
            !record.is_reported && self.limits.warn_after.is_some_and(|limit| record.age >= limit)
        };
        let is_main_waiting = blocked.contains(&(std::process::id() as i32));
        Snapshot {
            pid: std::process::id(),
            state: state_with(&stalls, facts),
            state_without_stalls,
            untaken_broadcast: pe
                .filter(|_| is_detailed)
                .and_then(|pe| untaken_broadcast(&pe.transport)),
            fingerprint: hash((activity, moves, seen)),
            wakeups: counts.wakeups,
            triggers: pe
                .filter(|_| is_detailed && !has_held_lock)
                .map_or(Vec::new(), |pe| armed_counters(&pe.transport, &pe.blocks)),
            waits,
            stalls,
            free_threads,
            parked_threads: counts.parked,
            signals: if is_answer {
                external::handled_signals(is_main_waiting)
            } else {
                Vec::new()
            },
            still_for: self.still_for,
            world_exchanges: pe.map_or(0, |pe| pe.teams.world().exchanges()),
            is_overdue: self.ages.records.values().any(is_overdue),
        }
    }
}
