//! Finds the program's own polling loops, for the hang monitor: threads whose calls read the same
//! words again and again, and change nothing. Such a loop never enters the table of waits.
//!
//! The calls are too short to carry any bookkeeping, so they are sampled. At each of the hang
//! monitor's ticks, the next few reads and the next few writes are sent down the slow path, which
//! records them. Reads and writes each have their own budget of samples. Otherwise a loop that
//! polls a million times for each put would seem never to put.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};
use nix::unistd::gettid;
use parking_lot::Mutex;
use symheap_base::{Need, Pace, Polled, Routine, Stack, binding, threads};

use crate::slow_path::{Reason, SlowPath};

/// What the samples of one tick may cost, for reads and for writes. A read of a word costs 1.
const BUDGET: isize = 128;
const COST_OF_A_CHANGE: isize = 16;
/// A thread that reads more words than these is going through data.
const MOST_WORDS: usize = 4096;
const MOST_ADDRESSES_OF_GETS: usize = 32;
/// The ticks in which a thread must have been seen to poll, before it counts as waiting.
const LEAST_TICKS: u32 = 3;
/// A loop that does nothing else is back for its next poll within this.
const TIGHT: Duration = Duration::from_nanos(300);
/// No backoff takes this much CPU time between two polls.
const WORK: Duration = Duration::from_micros(200);
/// A thread that has not polled for this long, or for twice its usual pause, has stopped.
const STALE: Duration = Duration::from_secs(1);
/// A signal handler may have interrupted the thread that holds the lock.
const LOCK_PATIENCE: Duration = Duration::from_millis(50);

// Set while a call is being sampled or takes a lock, so that the calls within it are not sampled.
thread_local!(static IS_NESTED: Cell<bool> = const { Cell::new(false) });

/// What a call has read, if it changed nothing.
pub(crate) struct Reading {
    /// `None` for a call that takes no PE.
    pub pe: Option<u32>,
    pub address: usize,
    pub words: usize,
    /// The word, or a hash of the words.
    pub value: u64,
    pub is_get: bool,
    /// What a report would say.
    pub need: Need,
}

impl Reading {
    /// A call that only fetches a word, so that what the program wants of it is not known.
    pub fn of_word(pe: Option<u32>, address: usize, width: usize, value: u64) -> Self {
        let spare = 64 - 8 * width;
        let seen = Some((value << spare) as i64 >> spare);
        let need = Need::Change(Polled { pe, address, seen, object: String::new() });
        Self { pe, address, words: 1, value, is_get: false, need }
    }

    /// A call that has failed to take a lock.
    pub fn of_lock(address: usize) -> Self {
        let need = Need::Change(Polled { address, ..Polled::default() });
        Self { need, ..Self::of_word(None, address, 8, 0) }
    }
}

/// What one thread has done since it last read anything new, or changed anything.
#[derive(Default)]
struct Streak {
    id: u64,
    age: Duration,
    /// The ticks in which it has polled, and how many of them showed each pace.
    ticks: u32,
    paces: [u32; 4],
    call: Option<(Routine, Need, Stack)>,
}

/// One thread's samples since the last tick that had any.
#[derive(Default)]
struct Samples {
    count: u32,
    tight: u32,
    longest_call: Duration,
    longest_locking: Duration,
    /// The CPU time from that tick to the first sample. A random moment tends to fall in a long
    /// pause, so this sees the work between bursts of polls too.
    first_pause: Duration,
    last_return: Option<Instant>,
}

#[derive(Default)]
struct Poller {
    /// By PE and address.
    values: HashMap<(Option<u32>, usize), u64>,
    addresses_of_gets: Vec<usize>,
    streak: Streak,
    samples: Samples,
    /// The thread's CPU time and its count of sleeps, at the last tick that had samples.
    cpu_time: Duration,
    sleeps: u64,
    /// The time since that tick, and the time between it and the one before.
    unseen: Duration,
    pause: Duration,
}

/// A thread or a kernel that has polled for a while.
pub struct Poll {
    pub id: u64,
    pub age: Duration,
    pub pace: Pace,
    pub is_current: bool,
    pub routine: String,
    pub need: Need,
    /// `None` in a kernel.
    pub stack: Option<Stack>,
}

#[derive(Default)]
struct Table {
    pollers: HashMap<i32, Poller>,
    /// The samples that have changed something, or found it changed.
    moves: u64,
}

#[derive(Default)]
pub(crate) struct Polls {
    /// For reads, and for writes. Relaxed: a sample more or less does no harm.
    budgets: [AtomicIsize; 2],
    table: Mutex<Table>,
}

/// `None` once the thread has exited. The clock's id is as `pthread_getcpuclockid` makes it.
fn cpu_time(thread: i32) -> Option<Duration> {
    clock_gettime(ClockId::from_raw(!thread << 3 | 6)).ok().map(Into::into)
}

impl Poller {
    /// Records a reading. Returns whether the thread had read the same value there before.
    fn remember(&mut self, reading: &Reading) -> bool {
        if reading.is_get && !self.addresses_of_gets.contains(&reading.address) {
            if self.addresses_of_gets.len() == MOST_ADDRESSES_OF_GETS {
                self.addresses_of_gets.clear();
                self.values.clear();
            }
            self.addresses_of_gets.push(reading.address);
        }
        if self.values.len() == MOST_WORDS {
            self.values.clear();
        }
        self.values.insert((reading.pe, reading.address), reading.value) == Some(reading.value)
    }

    /// Closes the samples of a tick.
    fn tick(&mut self, thread: i32, elapsed: Duration) {
        self.unseen += elapsed;
        let Samples { count, tight, longest_call, longest_locking, first_pause, .. } =
            std::mem::take(&mut self.samples);
        if count == 0 {
            return;
        }
        self.pause = std::mem::take(&mut self.unseen);
        let sleeps = threads::sleeps(thread);
        let has_slept = std::mem::replace(&mut self.sleeps, sleeps) != sleeps;
        // The tick may have fallen in a call, whose rest is then part of the pause. So are the
        // release of a lock and its next taking.
        let pace = match first_pause.saturating_sub(longest_call + 2 * longest_locking) {
            pause if pause >= WORK => Pace::Working,
            _ if has_slept => Pace::Sleeping,
            _ if 2 * tight > count => Pace::Tight,
            _ => Pace::Busy,
        };
        if self.streak.ticks > 0 {
            self.streak.age += self.pause;
            self.streak.paces[pace as usize] += 1;
        }
        self.streak.ticks += 1;
    }

    /// The pace that most ticks showed. Interrupts and preemption spoil a few ticks of any loop.
    fn pace(&self) -> Pace {
        let Streak { paces, ticks, .. } = self.streak;
        let quarters = |pace: Pace| 4 * paces[pace as usize] / (ticks - 1);
        match () {
            () if quarters(Pace::Working) >= 1 => Pace::Working,
            () if quarters(Pace::Tight) >= 3 => Pace::Tight,
            () if quarters(Pace::Busy) >= 2 => Pace::Busy,
            () => Pace::Sleeping,
        }
    }
}

impl Polls {
    /// See `Call::sampled`.
    #[inline(always)]
    pub(crate) fn sampled<T: Copy + Default>(
        &self,
        slow_path: &SlowPath,
        (kind, routine): (Reason, Routine),
        call: impl Fn() -> T,
        describe: impl Fn(T) -> Option<Reading>,
    ) -> T {
        if !slow_path.has(kind) {
            return call();
        }
        let mut result = T::default();
        self.sample(slow_path, kind, routine, &mut || {
            result = call();
            describe(result)
        });
        result
    }

    #[cold]
    #[inline(never)]
    fn sample(
        &self,
        slow_path: &SlowPath,
        kind: Reason,
        routine: Routine,
        call: &mut dyn FnMut() -> Option<Reading>,
    ) {
        if IS_NESTED.replace(true) {
            return drop(call());
        }
        let (start, thread) = (Instant::now(), gettid().as_raw());
        let cpu_time = cpu_time(thread).unwrap_or_default();
        let reading = call();
        IS_NESTED.set(false);

        let cost = reading.as_ref().map_or(COST_OF_A_CHANGE, |read| 1 + read.words as isize / 64);
        self.spend(slow_path, kind, cost);
        let Some(mut table) = self.table.try_lock_for(LOCK_PATIENCE) else { return };
        let Table { pollers, moves } = &mut *table;
        let poller = pollers.entry(thread).or_default();
        let Some(reading) = reading.filter(|reading| poller.remember(reading)) else {
            *moves += 1;
            poller.streak = Streak { id: *moves, ..Streak::default() };
            return poller.samples = Samples::default();
        };
        let Poller { streak, samples, .. } = poller;
        if streak.call.is_none() && streak.ticks >= LEAST_TICKS - 1 {
            let routine = binding::routine().unwrap_or(routine);
            streak.call = Some((routine, reading.need, Stack::here()));
        }
        match samples.last_return {
            Some(last) => samples.tight += u32::from(start - last < TIGHT),
            None => samples.first_pause = cpu_time.saturating_sub(poller.cpu_time),
        }
        samples.count += 1;
        samples.longest_call = samples.longest_call.max(start.elapsed());
        samples.last_return = Some(Instant::now());
    }

    fn spend(&self, slow_path: &SlowPath, kind: Reason, cost: isize) {
        let budget = &self.budgets[usize::from(kind == Reason::SampleWrites)];
        if budget.fetch_sub(cost, Relaxed) <= cost {
            slow_path.remove(kind);
        }
    }

    /// Runs `call`, which takes or releases a distributed lock, without sampling it. A loop may
    /// lock around each poll, and that must count neither as progress nor as the program's work.
    #[inline]
    pub(crate) fn locking<T>(&self, slow_path: &SlowPath, call: impl FnOnce() -> T) -> T {
        let start = slow_path.has(Reason::SampleWrites).then(Instant::now);
        let was_nested = IS_NESTED.replace(true);
        let result = call();
        IS_NESTED.set(was_nested);
        start.inspect(|start| self.note_locking(slow_path, start.elapsed()));
        result
    }

    #[cold]
    fn note_locking(&self, slow_path: &SlowPath, time: Duration) {
        self.spend(slow_path, Reason::SampleWrites, 1);
        let Some(mut table) = self.table.try_lock_for(LOCK_PATIENCE) else { return };
        if let Some(Poller { samples, .. }) = table.pollers.get_mut(&gettid().as_raw()) {
            samples.longest_locking = samples.longest_locking.max(time);
        }
    }

    /// Closes a tick that has lasted `elapsed`, and renews the budgets for the next.
    pub(crate) fn resample(&self, slow_path: &SlowPath, elapsed: Duration) {
        let Some(mut table) = self.table.try_lock_for(LOCK_PATIENCE) else { return };
        table.pollers.iter_mut().for_each(|(thread, poller)| poller.tick(*thread, elapsed));
        self.budgets.iter().for_each(|budget| budget.store(BUDGET, Relaxed));
        slow_path.add(Reason::SampleReads);
        slow_path.add(Reason::SampleWrites);
        table.pollers.retain(|thread, poller| {
            let Some(now) = cpu_time(*thread) else { return false };
            if poller.unseen.is_zero() {
                poller.cpu_time = now;
            }
            true
        });
    }

    /// The threads that poll or have polled, and a count that grows whenever this PE moves.
    pub(crate) fn look(&self) -> Option<(Vec<Poll>, u64)> {
        let table = self.table.try_lock_for(LOCK_PATIENCE)?;
        let describe = |poller: &Poller| {
            let Streak { id, age, ticks, ref call, .. } = poller.streak;
            let (routine, need, stack) = call.clone().filter(|_| ticks >= LEAST_TICKS)?;
            let is_current = poller.unseen <= STALE.max(2 * poller.pause);
            let (routine, stack) = (routine.to_string(), Some(stack));
            Some(Poll { id, age, pace: poller.pace(), is_current, routine, need, stack })
        };
        Some((table.pollers.values().filter_map(describe).collect(), table.moves))
    }
}
